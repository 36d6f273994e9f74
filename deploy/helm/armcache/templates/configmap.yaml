apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "armcache.metadata" . | nindent 2 }}
data:
  config.toml: |
    {{- include "armcache.config" . | trim | nindent 4 }}
