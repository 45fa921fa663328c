{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
{{- $job := include "phaseline.job" $ }}
{{- $uid := printf "phaseline-%s" (sha256sum $job | trunc 8) }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := $.Files.Get "files/panels.yaml" | replace "$job" $job | fromYamlArray }}
{{- $targets := list }}
{{- range $legend, $expr := $panel.series }}
{{- $targets = append $targets (dict "refId" (printf "%c" (add 65 (len $targets))) "expr" $expr "legendFormat" $legend) }}
{{- end }}
{{- $panels = append $panels (dict
  "id" (add1 $index) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
  "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)))
  "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0) "overrides" list)) }}
{{- end }}
{{- $variable := dict "name" "datasource" "label" "Prometheus" "type" "datasource" "query" "prometheus" -}}
apiVersion: v1
kind: ConfigMap
{{ include "phaseline.metadata" (dict "root" $ "labels" .labels "name" (printf "%s-dashboard" (include "phaseline.name" $))) }}
data:
  {{ $uid }}.json: |
    {{- dict
      "uid" $uid "title" (printf "Phaseline (%s)" $job) "tags" (list "phaseline") "schemaVersion" 39
      "time" (dict "from" "now-6h" "to" "now") "refresh" "30s" "graphTooltip" 1
      "templating" (dict "list" (list $variable)) "panels" $panels | toPrettyJson | nindent 4 }}
{{- end }}
{{- end }}
