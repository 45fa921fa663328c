apiVersion: v1
kind: Service
{{ include "phaseline.metadata" (dict "root" . "role" "coordinator") }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "phaseline.selector" (dict "root" . "role" "coordinator") | nindent 4 }}
  # Meshes and gateways take the protocol from these names.
  ports:
    {{- if .Values.tls.secretName }}
    - {name: tls-grpc, port: 7450, targetPort: grpc}
    - {name: https, port: 7451, targetPort: http}
    {{- else }}
    - {name: grpc, port: 7450, targetPort: grpc}
    - {name: http, port: 7451, targetPort: http}
    {{- end }}
