{{- range $pool, $settings := include "phaseline.pools" . | fromYaml }}
{{- $env := dict
  "PHASELINE_URL" (printf "%s://%s:7450" (empty $.Values.tls.secretName | ternary "http" "https") (include "phaseline.host" $))
  "PHASELINE_HTTP_LISTEN" (printf "%s:7451" (include "phaseline.anyAddress" $))
  "PHASELINE_POOL" $pool
  "PHASELINE_SLOTS" (int $settings.slots) }}
{{- $size := $settings.scratch.size }}
{{- $scratch := dict "emptyDir" (dict "sizeLimit" $size) }}
{{- with $settings.scratch.storageClassName }}
{{- $claim := dict "storageClassName" . "accessModes" (list "ReadWriteOnce") "resources" (dict "requests" (dict "storage" $size)) }}
{{- $scratch = dict "ephemeral" (dict "volumeClaimTemplate" (dict "spec" $claim)) }}
{{- else }}
{{- /* So that the scheduler picks a node with that much room. */}}
{{- $_ := merge $settings.resources (dict "requests" (dict "ephemeral-storage" $size)) }}
{{- end }}
---
{{ include "phaseline.deployment" (dict
  "root" $ "role" "worker" "pool" $pool "name" (include "phaseline.workerName" (dict "root" $ "pool" $pool))
  "settings" $settings "env" $env "graceSeconds" $settings.drainSeconds
  "scaled" $settings.autoscaling.enabled "scratch" $scratch
  "ports" (dict "metrics" 7451) "probePort" "metrics" "probeScheme" "HTTP") }}
{{- end }}
