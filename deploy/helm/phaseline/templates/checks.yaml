{{- /* Makes nothing. It refuses, in one message, what the schema cannot explain well. */}}
{{- $faults := list }}
{{- $tls := .Values.tls }}
{{- $monitoring := .Values.monitoring }}

{{- if not .Values.image.repository }}
{{- $faults = append $faults "image.repository is required: no image is published, so build deploy/Dockerfile and push it to a registry of yours" }}
{{- else if regexMatch "[:@][^/]*$" .Values.image.repository }}
{{- $faults = append $faults "image.repository holds a tag or digest: put that in image.tag or image.digest" }}
{{- end }}

{{- $unnamed := list }}
{{- range omit .Values.secrets "name" }}
{{- if not (or .name $.Values.secrets.name) }}
{{- $unnamed = append $unnamed .key }}
{{- end }}
{{- end }}
{{- with $unnamed }}
{{- $faults = append $faults (printf "secrets.name is required: the name of a Secret with the keys %s" (join ", " .)) }}
{{- end }}

{{- /* One that is absent may be on its way from a controller, and `helm template` sees none. */}}
{{- range $name, $keys := include "phaseline.neededKeys" . | fromYaml }}
{{- with lookup "v1" "Secret" $.Release.Namespace $name }}
{{- $held := .data | default dict }}
{{- range uniq $keys }}
{{- if not (hasKey $held .) }}
{{- $faults = append $faults (printf "the Secret %s has no key %s: add it, or name another Secret" $name .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if not (or $tls.secretName $tls.allowPlaintext) }}
{{- $faults = append $faults (printf "tls.secretName is required: the name of a Secret with tls.crt, tls.key and ca.crt for %s. To send tokens and database passwords unencrypted, set tls.allowPlaintext=true" (include "phaseline.host" .)) }}
{{- else if and $tls.allowPlaintext (or $tls.secretName $tls.caSecretName $tls.clientSecretName) }}
{{- $faults = append $faults "tls.allowPlaintext is set together with a Secret under tls: choose one" }}
{{- end }}

{{- if not (regexMatch "^[a-z][a-z0-9-]*$" .Release.Name) }}
{{- $faults = append $faults "the release's name becomes a Service's: start it with a letter, and use no dot" }}
{{- end }}

{{- range $pool, $settings := include "phaseline.pools" . | fromYaml }}
{{- if not (regexMatch "^[A-Za-z0-9_-]{1,64}$" $pool) }}
{{- $faults = append $faults (printf "pools.%s: a pool's name is up to 64 letters, digits, - and _" $pool) }}
{{- end }}
{{- with $settings.autoscaling }}
{{- if and .enabled (not (and $monitoring.podMonitor.enabled $monitoring.prometheus.url)) }}
{{- $faults = append $faults (printf "pools.%s: autoscaling reads the backlog from Prometheus, so set monitoring.podMonitor.enabled=true and monitoring.prometheus.url" $pool) }}
{{- end }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- $faults = append $faults (printf "pools.%s: autoscaling.minReplicas is above maxReplicas" $pool) }}
{{- end }}
{{- end }}
{{- end }}

{{- $blocks := list }}
{{- range .Values.networkPolicy.clients }}
{{- $blocks = append $blocks .ipBlock }}
{{- end }}
{{- if and (ne .Values.service.type "ClusterIP") .Values.networkPolicy.enabled (not (compact $blocks)) }}
{{- $faults = append $faults (printf "service.type is %s, but the network policy lets no caller in from outside: add their addresses, and the nodes' or balancer's where those stand in for them, to networkPolicy.clients, for example [{podSelector: {}}, {ipBlock: {cidr: 10.0.0.0/16}}]" .Values.service.type) }}
{{- end }}

{{- if and (or $monitoring.alerts.enabled $monitoring.dashboard.enabled) (not $monitoring.podMonitor.enabled) }}
{{- $faults = append $faults "the alerts and the dashboard read the PodMonitor's series: set monitoring.podMonitor.enabled=true" }}
{{- end }}
{{- if and $monitoring.podMonitor.enabled .Values.networkPolicy.enabled (not .Values.networkPolicy.prometheus) }}
{{- $faults = append $faults "networkPolicy.prometheus is required with the PodMonitor, or no scrape gets through: for example [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]" }}
{{- end }}
{{- if ne (empty $monitoring.prometheus.triggerAuthentication) (empty $monitoring.prometheus.authModes) }}
{{- $faults = append $faults "monitoring.prometheus.triggerAuthentication and authModes go together: set both" }}
{{- end }}
{{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $monitoring.alerts.without }}
{{- if not (hasKey $alerts .) }}
{{- $faults = append $faults (printf "monitoring.alerts.without: %s is none of %s" . (keys $alerts | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}

{{- with $faults }}
{{- fail (printf "\n- %s" (join "\n- " .)) }}
{{- end }}
