{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "armcache.metadata" . | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  # job="armcache" whatever the release is called, which the alert rules rely on.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "armcache.selector" . | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
