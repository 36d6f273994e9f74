{{- if .Values.tls.certManager.issuerRef }}
{{- $names := list }}
{{- $addresses := list }}
{{- range include "armcache.hosts" . | fromJsonArray }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "armcache.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "armcache.tlsSecret" . }}
  issuerRef:
    {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, server auth]
  dnsNames:
    {{- toYaml $names | nindent 4 }}
  ipAddresses:
    {{- toYaml $addresses | nindent 4 }}
{{- end }}
