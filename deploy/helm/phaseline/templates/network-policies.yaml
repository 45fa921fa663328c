{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $peers := dict }}
{{- range list "coordinator" "worker" }}
{{- $labels := include "phaseline.selector" (dict "root" $ "role" .) | fromYaml }}
{{- $_ := set $peers . (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}
{{- range $role, $peer := $peers }}
{{- $egress := get $policy (printf "%sEgress" $role) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "phaseline.metadata" (dict "root" $ "role" $role "name" (printf "%s-%s" (include "phaseline.name" $) $role)) }}
spec:
  podSelector: {{ toJson $peer.podSelector }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would let everyone in, so it is left out.
  ingress:
    {{- if eq $role "coordinator" }}
    - from: [{{ toJson $peers.worker }}]
      ports: [{port: 7450}]
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 7450}, {port: 7451}]
    {{- end }}
    {{- end }}
    {{- with $policy.prometheus }}
    - from: {{ toJson . }}
      ports: [{port: 7451}]
    {{- end }}
  egress:
    {{- range $egress }}
    - {{ toJson . }}
    {{- end }}
    {{- if not $egress }}
    - {}
    {{- else }}
    # A policy sees the port of the DNS pods, which on OpenShift is 5353.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
    {{- if eq $role "worker" }}
    - to: [{{ toJson $peers.coordinator }}]
      ports: [{port: 7450}]
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
