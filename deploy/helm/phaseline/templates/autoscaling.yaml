{{- $job := printf "job=%q" (include "phaseline.job" .) }}
{{- range $pool, $settings := include "phaseline.pools" . | fromYaml }}
{{- with $settings.autoscaling }}
{{- if .enabled }}
{{- $name := include "phaseline.workerName" (dict "root" $ "pool" $pool) }}
{{- $series := printf "{%s, pool=%q}" $job $pool }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "phaseline.metadata" (dict "root" $ "role" "worker" "pool" $pool "name" $name) }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  {{- if not .minReplicas }}
  pollingInterval: 15
  cooldownPeriod: {{ int .scaleInDelaySeconds }}
  {{- end }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int .scaleInDelaySeconds }}
          policies: [{type: Percent, value: 25, periodSeconds: 60}]
  triggers:
    # A slot for each step that runs or could run. A pool that has had no job has no series, and needs none.
    # While the backlog is unknown there is no result, which is an error, and the pool keeps its size.
    - name: demand
      metricType: AverageValue
      {{- include "phaseline.trigger" $ | nindent 6 }}
        threshold: {{ int $settings.slots | quote }}
        query: >-
          max(phaseline_backlog_steps{{ $series }} + phaseline_pool_busy_slots{{ $series }})
          or 0 * max(phaseline_backlog_known{ {{- $job -}} } == 1)
    # Kubernetes removes pods without asking which are busy. This is 1 while a worker may be in a long step, and a
    # Value at its threshold asks for the present size.
    - name: long-step
      metricType: Value
      {{- include "phaseline.trigger" $ | nindent 6 }}
        threshold: "1"
        query: >-
          max(min_over_time(phaseline_worker_busy_slots{{ $series }}[1m])) > bool 0 or vector(0)
{{- end }}
{{- end }}
{{- end }}

{{- /* Ends inside `metadata`. */}}
{{- define "phaseline.trigger" -}}
{{- with .Values.monitoring.prometheus -}}
type: prometheus
{{- with .triggerAuthentication }}
authenticationRef: {name: {{ quote . }}}
{{- end }}
metadata:
  serverAddress: {{ .url | trimSuffix "/" | quote }}
  {{- with .authModes }}
  authModes: {{ quote . }}
  {{- end }}
  ignoreNullValues: "false"
{{- end }}
{{- end }}
