{{- with .Values.monitoring.podMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "phaseline.metadata" (dict "root" $ "labels" .labels) }}
spec:
  selector:
    matchLabels:
      {{- include "phaseline.selector" (dict "root" $) | nindent 6 }}
  # The operator adds the labels `job`, `pod` and `container`, which is the role.
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      {{- with $.Values.tls }}
      {{- if .secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "phaseline.host" $ }}
        ca:
          secret: {name: {{ .caSecretName | default .secretName | quote }}, key: ca.crt}
      {{- end }}
      {{- end }}
    - port: metrics
      path: /metrics
      interval: 15s
{{- end }}
{{- end }}
