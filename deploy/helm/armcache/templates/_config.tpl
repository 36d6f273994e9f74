{{/* The config file: `config`, and what follows from the other values. */}}
{{- define "armcache.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $listeners := dict "listen" .Values.ports.https "admin_listen" .Values.ports.admin -}}
{{- if .Values.sameName -}}
  {{- $_ := set $listeners "connect_listen" .Values.ports.connect -}}
{{- end -}}
{{- range $key, $port := $listeners -}}
  {{- $_ := set $config $key (printf "%s:%d" $.Values.bindAddress (int $port)) -}}
{{- end -}}
{{- $_ := merge $config (dict "tls_cert" "tls/tls.crt" "tls_key" "tls/tls.key") -}}
{{- if .Values.redis.secretName -}}
  {{- $_ := merge $config (dict "quota" (dict "replicas" (max 1 .Values.replicas))) -}}
{{- end -}}
{{- include "armcache.restoreIntegers" $config -}}
{{- toToml $config -}}
{{- end -}}

{{/* Helm reads each number as a float, and TOML's 3.0 is no integer. Changes the map in place. */}}
{{- define "armcache.restoreIntegers" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "map" $value -}}
    {{- include "armcache.restoreIntegers" $value -}}
  {{- else if kindIs "slice" $value -}}
    {{- range $value }}{{ if kindIs "map" . }}{{ include "armcache.restoreIntegers" . }}{{ end }}{{ end -}}
  {{- else if and (kindIs "float64" $value) (eq (floor $value) $value) -}}
    {{- $_ := set $ $key (int64 $value) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
