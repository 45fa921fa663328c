{{/* What each role gets from the operator's Secrets. */}}

{{/* By role and variable: a Secret's name and key. */}}
{{- define "phaseline.secrets" -}}
{{- $both := dict "AMQP_URL" "amqpUrl" "DATA_URL" "dataUrl" "WORKER_TOKEN" "workerToken" }}
{{- $coordinator := dict "DATABASE_URL" "databaseUrl" "SECRET_KEY" "secretKey" "ADMIN_TOKEN" "adminToken" }}
{{- range $role, $entries := dict "coordinator" (merge $coordinator $both) "worker" $both }}
{{ $role }}:
  {{- range $variable, $entry := $entries }}
  {{- $source := get $.Values.secrets $entry }}
  PHASELINE_{{ $variable }}: {{ dict "name" ($source.name | default $.Values.secrets.name) "key" $source.key | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{/* By role and folder under /etc/phaseline: a Secret, and the keys that variables point to. Only those are mounted. */}}
{{- define "phaseline.files" -}}
{{- $tls := .Values.tls }}
{{- $authority := $tls.caSecretName | default $tls.secretName }}
coordinator:
  {{- with $tls.secretName }}
  server: {secret: {{ quote . }}, variables: {PHASELINE_TLS_CERT: tls.crt, PHASELINE_TLS_KEY: tls.key}}
  {{- end }}
  {{- if $tls.clientSecretName }}
  authority: {secret: {{ quote $authority }}, variables: {PHASELINE_TLS_CLIENT_CA: ca.crt}}
  {{- end }}
  {{- with .Values.database.tlsSecretName }}
  database: {secret: {{ quote . }}}
  {{- end }}
  {{- include "phaseline.brokerFiles" . }}
worker:
  {{- with $authority }}
  authority: {secret: {{ quote . }}, variables: {PHASELINE_TLS_CA: ca.crt}}
  {{- end }}
  {{- with $tls.clientSecretName }}
  client: {secret: {{ quote . }}, variables: {PHASELINE_TLS_CLIENT_CERT: tls.crt, PHASELINE_TLS_CLIENT_KEY: tls.key}}
  {{- end }}
  {{- include "phaseline.brokerFiles" . }}
{{- end }}

{{- define "phaseline.brokerFiles" }}
  {{- with .Values.broker.caSecretName }}
  broker-authority: {secret: {{ quote . }}, variables: {PHASELINE_AMQP_CA: ca.crt}}
  {{- end }}
  {{- with .Values.broker.clientSecretName }}
  broker-client: {secret: {{ quote . }}, variables: {PHASELINE_AMQP_CERT: tls.crt, PHASELINE_AMQP_KEY: tls.key}}
  {{- end }}
{{- end }}

{{/* By Secret: the keys that it must hold. */}}
{{- define "phaseline.neededKeys" -}}
{{- $needed := dict }}
{{- range include "phaseline.secrets" . | fromYaml }}
{{- range . }}
{{- if .name }}
{{- $_ := set $needed .name (append (dig .name list $needed) .key) }}
{{- end }}
{{- end }}
{{- end }}
{{- range include "phaseline.files" . | fromYaml }}
{{- range . }}
{{- $_ := set $needed .secret (concat (dig .secret list $needed) (values (.variables | default dict))) }}
{{- end }}
{{- end }}
{{- toYaml $needed }}
{{- end }}
