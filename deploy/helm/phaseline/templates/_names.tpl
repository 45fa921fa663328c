{{/* Names and labels. A template that takes more than the chart's context takes it as `root`. */}}

{{/* It leaves room for "-coordinator" in 63 characters. */}}
{{- define "phaseline.name" -}}
{{- $name := contains "phaseline" .Release.Name | ternary .Release.Name (printf "%s-phaseline" .Release.Name) }}
{{- le (len $name) 51 | ternary $name (printf "%s-%s" (trunc 42 $name) (sha256sum $name | trunc 8)) }}

{{- end }}

{{/* What workers call, and what the certificate must name. */}}
{{- define "phaseline.host" -}}
{{ include "phaseline.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The label `job`, as the Prometheus operator gives it to the PodMonitor's series. */}}
{{- define "phaseline.job" -}}
{{ .Release.Namespace }}/{{ include "phaseline.name" . }}
{{- end }}

{{/* A pool's name may hold what an object's may not, and KEDA takes 54 characters. A digest keeps such names apart. */}}
{{- define "phaseline.workerName" -}}
{{- $name := printf "%s-worker-%s" (include "phaseline.name" .root) .pool }}
{{- if regexMatch "^[a-z0-9-]{0,53}[a-z0-9]$" $name }}
{{- $name }}
{{- else }}
{{- $name | lower | replace "_" "-" | trunc 45 }}-{{ sha256sum $name | trunc 8 }}
{{- end }}
{{- end }}

{{- define "phaseline.queuePrefix" -}}
{{- $own := printf "%s_%s" .Release.Namespace .Release.Name }}
{{- if gt (len $own) 64 }}
{{- $own = printf "%s_%s" (trunc 55 $own) (sha256sum $own | trunc 8) }}
{{- end }}
{{- .Values.broker.queuePrefix | default $own }}
{{- end }}

{{/* Takes `root`, and perhaps `role` and `pool`. */}}
{{- define "phaseline.selector" -}}
app.kubernetes.io/name: phaseline
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- if .pool }}
phaseline/pool: {{ include "phaseline.workerName" . }}
{{- end }}
{{- end }}

{{- define "phaseline.labels" -}}
{{ include "phaseline.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* Also takes `name`, if that is not the release's, and further `labels`. */}}
{{- define "phaseline.metadata" -}}
metadata:
  name: {{ .name | default (include "phaseline.name" .root) }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "phaseline.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}
