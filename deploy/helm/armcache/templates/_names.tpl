{{/* Short enough for the suffixes that the templates add. */}}
{{- define "armcache.name" -}}
{{- ternary .Release.Name (printf "%s-armcache" .Release.Name) (contains "armcache" .Release.Name) | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "armcache.selector" -}}
app.kubernetes.io/name: armcache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "armcache.labels" -}}
{{ include "armcache.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "armcache.metadata" -}}
name: {{ include "armcache.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "armcache.labels" . | nindent 2 }}
{{- end -}}

{{- define "armcache.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "armcache.name" .)) -}}
{{- end -}}

{{/* What clients may call the proxy, as a JSON list of host names and addresses. */}}
{{- define "armcache.hosts" -}}
{{- $name := include "armcache.name" . -}}
{{- $inNamespace := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list $name $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.svc.cluster.local" $inNamespace) -}}
{{- $hosts = concat $hosts (list "localhost" "127.0.0.1" .Values.service.clusterIP) -}}
{{- $urls := list .Values.config.public_url -}}
{{- if .Values.sameName -}}
  {{- $arm := dict "public" "management.azure.com" "usgov" "management.usgovcloudapi.net" "china" "management.chinacloudapi.cn" -}}
  {{- $hosts = append $hosts (get $arm .Values.config.cloud) -}}
  {{- $urls = append $urls .Values.config.upstream -}}
{{- end -}}
{{- range compact $urls -}}
  {{- $hosts = append $hosts (urlParse .).hostname -}}
{{- end -}}
{{- concat $hosts .Values.tls.certManager.dnsNames .Values.tls.certManager.ipAddresses | compact | uniq | toJson -}}
{{- end -}}
