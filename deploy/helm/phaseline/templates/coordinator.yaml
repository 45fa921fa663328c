{{- $settings := .Values.coordinator }}
{{- $address := include "phaseline.anyAddress" . }}
{{- $env := dict
  "PHASELINE_LISTEN" (printf "%s:7450" $address)
  "PHASELINE_HTTP_LISTEN" (printf "%s:7451" $address)
  "PHASELINE_SHUTDOWN_DELAY" (printf "%ds" (int $settings.shutdownDelaySeconds)) }}
{{- if .Values.tls.allowPlaintext }}
{{- $_ := set $env "PHASELINE_ALLOW_PLAINTEXT" "true" }}
{{- end }}
{{- /* After the delay, open calls and then its own loops get 5 seconds each. */}}
{{- $grace := add $settings.shutdownDelaySeconds 20 }}
{{- include "phaseline.deployment" (dict
  "root" . "role" "coordinator" "name" (printf "%s-coordinator" (include "phaseline.name" .))
  "settings" $settings "env" $env "graceSeconds" $grace
  "ports" (dict "grpc" 7450 "http" 7451)
  "probePort" "http" "probeScheme" (empty .Values.tls.secretName | ternary "HTTP" "HTTPS")) }}
