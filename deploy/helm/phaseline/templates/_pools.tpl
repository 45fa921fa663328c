{{/* Each pool's settings, over those of `worker`. */}}
{{- define "phaseline.pools" -}}
{{- $pools := dict }}
{{- range $pool, $own := .Values.pools }}
{{- $settings := mergeOverwrite (deepCopy $.Values.worker) (deepCopy $own) }}

{{- /* The order stays, since a variable may refer to an earlier one. */}}
{{- $added := dict }}
{{- range $own.env }}
{{- $_ := set $added .name . }}
{{- end }}
{{- $env := list }}
{{- range concat ($.Values.worker.env | default list) ($own.env | default list) }}
{{- $env = append $env (get $added .name | default .) }}
{{- end }}
{{- $_ := set $settings "env" (uniq $env) }}

{{- /* Of a request and a limit that do not fit, the one that the pool did not set gives way. */}}
{{- $resources := $settings.resources }}
{{- range include "phaseline.aboveLimit" $resources | fromJsonArray }}
{{- $request := dig "resources" "requests" . "" $own }}
{{- $limit := dig "resources" "limits" . "" $own }}
{{- if and $request (not $limit) }}
{{- $_ := set $resources.limits . $request }}
{{- else if and $limit (not $request) }}
{{- $_ := set $resources.requests . $limit }}
{{- end }}
{{- end }}

{{- $_ := set $pools $pool $settings }}
{{- end }}
{{- toYaml $pools }}
{{- end }}

{{/* Takes a container's resources, and lists those whose request is above their limit. */}}
{{- define "phaseline.aboveLimit" -}}
{{- $names := list }}
{{- range $name, $limit := .limits }}
{{- $request := get ($.requests | default dict) $name }}
{{- if and $limit (gt (include "phaseline.quantity" $request | float64) (include "phaseline.quantity" $limit | float64)) }}
{{- $names = append $names $name }}
{{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* A quantity such as 500m or 4Gi, as a plain number. */}}
{{- define "phaseline.quantity" -}}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 }}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) }}
{{- mulf (toString . | trimSuffix $unit | float64) (get $units $unit | default 1) }}
{{- end }}
