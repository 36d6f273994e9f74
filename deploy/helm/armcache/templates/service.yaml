apiVersion: v1
kind: Service
metadata:
  {{- include "armcache.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "armcache.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
    - {name: admin, port: {{ .Values.ports.admin }}, targetPort: admin}
    {{- if .Values.sameName }}
    - {name: connect, port: {{ .Values.ports.connect }}, targetPort: connect}
    {{- end }}
