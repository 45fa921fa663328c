{{/*
What coordinators and workers share: a Deployment and its disruption budget.

root, role, pool, name   as for phaseline.metadata
settings                 `coordinator`, or a pool's values
scaled                   whether an autoscaler owns the number of replicas
ports, probePort         container ports by name, and the name of the one with /healthz
probeScheme, graceSeconds
env, secrets, files      variables by name; variables by their entry in `secrets`; see phaseline.files
scratch                  a volume's source, for /tmp
*/}}
{{- define "phaseline.deployment" -}}
{{- $values := .root.Values }}
{{- $settings := .settings }}
{{- $selector := include "phaseline.selector" . | fromYaml }}
{{- $files := include "phaseline.files" .root | fromYaml | dig .role dict }}
{{- $env := set .env "PHASELINE_NAMESPACE" (include "phaseline.queuePrefix" .root) }}
{{- range $folder, $source := $files }}
{{- range $variable, $key := $source.variables }}
{{- $_ := set $env $variable (printf "/etc/phaseline/%s/%s" $folder $key) }}
{{- end }}
{{- end }}
{{- $secrets := include "phaseline.secrets" .root | fromYaml | dig .role dict }}
{{- range $settings.env }}
{{- if or (hasKey $env .name) (hasKey $secrets .name) }}
{{- fail (printf "%s is in the `env` of %s, but the chart sets it: use the chart's value for it" .name $.name) }}
{{- end }}
{{- end }}
{{- range include "phaseline.aboveLimit" ($settings.resources | default dict) | fromJsonArray }}
{{- fail (printf "resources.requests.%s of %s is above resources.limits.%s: lower the request, or raise the limit" . $.name .) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "phaseline.metadata" . }}
spec:
  {{- if not .scaled }}
  replicas: {{ int $settings.replicas }}
  {{- end }}
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- merge (include "phaseline.labels" . | fromYaml) ($settings.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $settings.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $settings.serviceAccountName | default (include "phaseline.name" .root) | quote }}
      automountServiceAccountToken: false
      # A Service named phaseline would otherwise add variables that start with PHASELINE_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .graceSeconds }}
      {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{ mergeOverwrite $restricted ($values.podSecurityContext | default dict) | toJson }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $settings "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $settings.topologySpreadConstraints }}
        - {{ merge (deepCopy .) (hasKey . "labelSelector" | ternary dict (dict "labelSelector" (dict "matchLabels" $selector))) | toJson }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
        {{- end }}
      containers:
        - name: {{ .role }}
          {{- with $values.image }}
          {{- if .digest }}
          image: {{ printf "%s@%s" .repository .digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" .repository (.tag | default $.root.Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args: [{{ .role }}]
          env:
            {{- range $name, $value := $env }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- range $name, $source := $secrets }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {{ toJson $source }}
            {{- end }}
            {{- range $settings.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            {{- range $name, $port := .ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .probePort }}, scheme: {{ .probeScheme }}}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          # /healthz answers while a role starts and during outages, so only a stuck process fails this.
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .probePort }}, scheme: {{ .probeScheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            # It cannot drain either.
            terminationGracePeriodSeconds: 30
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $settings.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if .scratch }}
            - {name: scratch, mountPath: /tmp}
            {{- end }}
            {{- range $folder, $_ := $files }}
            - {name: {{ $folder }}, mountPath: /etc/phaseline/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- range $settings.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- with .scratch }}
        - {{ set . "name" "scratch" | toJson }}
        {{- end }}
        {{- range $folder, $source := $files }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $source.secret }}
            defaultMode: 288 # 0440
            {{- with $source.variables }}
            items:
              {{- range . }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
            {{- end }}
        {{- end }}
        {{- range $settings.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "phaseline.metadata" . }}
spec:
  maxUnavailable: 1
  # Otherwise an outage of the database or the broker would block every drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}

{{- define "phaseline.anyAddress" -}}
{{ .Values.ipv6 | default false | ternary "[::]" "0.0.0.0" }}
{{- end }}
