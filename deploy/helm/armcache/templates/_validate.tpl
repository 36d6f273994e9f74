{{/* Refuses values that are unsafe or cannot work, where the schema cannot say why. */}}
{{- define "armcache.validate" -}}
{{- if and (gt (int .Values.replicas) 1) (not .Values.redis.secretName) -}}
  {{- fail "replicas: more than one needs redis.secretName, or one would serve what a write through another has changed" -}}
{{- end -}}
{{- if and .Values.config.shadow .Values.redis.secretName -}}
  {{- fail "config.shadow: cannot be used with redis.secretName" -}}
{{- end -}}
{{- if eq (empty .Values.tls.secretName) (empty .Values.tls.certManager.issuerRef) -}}
  {{- fail "tls: give either tls.secretName or tls.certManager.issuerRef" -}}
{{- end -}}
{{- if ne (values .Values.ports | toStrings | uniq | len) (len .Values.ports) -}}
  {{- fail "ports: each must differ from the others" -}}
{{- end -}}
{{- $instead := dict "redis" "redis.secretName" "admin_token" "adminToken.secretName" "listen" "ports.https" "admin_listen" "ports.admin" "connect_listen" "sameName" -}}
{{- range list "tls_cert" "tls_key" "tls_names" "state_dir" "plain_http" }}{{ $_ := set $instead . "tls" }}{{ end -}}
{{- range $key, $value := $instead -}}
  {{- if hasKey $.Values.config $key -}}
    {{- fail (printf "config.%s: use the chart's %s instead" $key $value) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.extraEnv -}}
  {{- if hasPrefix "ARMCACHE_" .name -}}
    {{- fail (printf "extraEnv: %s belongs in config, where the chart can see it" .name) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
