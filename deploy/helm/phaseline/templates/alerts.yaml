{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $without := .without | default list }}
{{- $job := include "phaseline.job" $ -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "phaseline.metadata" (dict "root" $ "labels" .labels) }}
spec:
  groups:
    - name: phaseline
      rules:
        {{- range $name, $alert := $.Files.Get "files/alerts.yaml" | replace "$job" $job | fromYaml }}
        {{- if not (has $name $without) }}
        - alert: {{ $name }}
          expr: {{ quote $alert.expr }}
          {{- with $alert.for }}
          for: {{ . }}
          {{- end }}
          labels: {severity: {{ $alert.severity }}, namespace: {{ quote $.Release.Namespace }}, job: {{ quote $job }}}
          annotations: {summary: {{ quote $alert.summary }}}
        {{- end }}
        {{- end }}
{{- end }}
{{- end }}
