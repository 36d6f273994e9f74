{{/* Adds up an amount such as "1m 30s" or "1.5 GiB". Takes (list place amount units); rounds up. */}}
{{- define "armcache.amount" -}}
{{- $place := index . 0 }}{{ $amount := index . 1 }}{{ $units := index . 2 -}}
{{- $text := kindIs "string" $amount | ternary $amount (toString (int64 $amount)) -}}
{{- $term := "([0-9]+\\.?[0-9]*|\\.[0-9]+) *[A-Za-z]*" -}}
{{- if not (regexMatch (printf "^( *%s)+ *$" $term) $text) -}}
  {{- fail (printf "%s: %q is not a number with a unit" $place $text) -}}
{{- end -}}
{{- $sum := 0.0 -}}
{{- range regexFindAll $term $text -1 -}}
  {{- $unit := regexFind "[A-Za-z]+" . -}}
  {{- if not (hasKey $units $unit) -}}
    {{- fail (printf "%s: the chart knows no unit %q, only %s" $place $unit (keys $units | compact | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- $sum = addf $sum (mulf (regexFind "[0-9.]+" .) (get $units $unit)) -}}
{{- end -}}
{{- ceil $sum | int64 -}}
{{- end -}}

{{/* Takes (list place size), in the config's units or in Kubernetes's. */}}
{{- define "armcache.bytes" -}}
{{- $units := dict "" 1 "B" 1 "k" 1e3 "kB" 1e3 "KB" 1e3 "M" 1e6 "MB" 1e6 "G" 1e9 "GB" 1e9 -}}
{{- $_ := merge $units (dict "Ki" 1024 "KiB" 1024 "Mi" 1048576 "MiB" 1048576 "Gi" 1073741824 "GiB" 1073741824) -}}
{{- /* The binary takes a unit in any case. Kubernetes does not: its "m" is a thousandth. */ -}}
{{- if hasPrefix "config." (first .) -}}
  {{- $unit := regexFind "[A-Za-z]*$" (last . | toString | trim) -}}
  {{- range $known, $bytes := deepCopy $units -}}
    {{- if eq (lower $known) (lower $unit) }}{{ $_ := set $units $unit $bytes }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- include "armcache.amount" (append . $units) -}}
{{- end -}}

{{/* The pause, the drain, and a little time to exit. */}}
{{- define "armcache.gracePeriod" -}}
{{- $units := dict "ms" 0.001 "s" 1 "sec" 1 "m" 60 "min" 60 "h" 3600 -}}
{{- add .Values.preStopSeconds (include "armcache.amount" (list "config.limits.drain_timeout" .Values.config.limits.drain_timeout $units)) 5 -}}
{{- end -}}

{{- define "armcache.resources" -}}
{{- $cache := include "armcache.bytes" (list "config.cache.max_size" .Values.config.cache.max_size) -}}
{{- $inventory := include "armcache.bytes" (list "config.inventory.max_size" ((.Values.config.inventory).max_size | default 0)) -}}
{{- /* The least has room for the inventory's default of 64 MiB. Only callers of its API fill it, so more is not required. */ -}}
{{- $least := divf $cache 1048576 | mulf 1.5 | ceil | add 128 -}}
{{- $mebibytes := sub (divf $inventory 1048576 | ceil) 64 | max 0 | add $least -}}
{{- $resources := merge (deepCopy (.Values.resources | default dict)) (dict "limits" (dict "memory" (printf "%dMi" $mebibytes))) -}}
{{- $limit := $resources.limits.memory -}}
{{- if lt (include "armcache.bytes" (list "resources.limits.memory" $limit) | int64) (mul $least 1048576) -}}
  {{- fail (printf "resources.limits.memory: config.cache.max_size needs at least %dMi" $least) -}}
{{- end -}}
{{- merge $resources (dict "requests" (dict "memory" $limit)) | toYaml -}}
{{- end -}}
