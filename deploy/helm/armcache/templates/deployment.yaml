{{- include "armcache.validate" . }}
{{- $isShared := not (empty .Values.redis.secretName) }}
{{- $store := dict "app.kubernetes.io/component" (ternary "shared" "single" $isShared) }}
{{- /* A node that is not initialised may have no address yet. */}}
{{- $probe := merge (dict "port" "admin") (ternary (dict "host" "127.0.0.1") dict .Values.hostNetwork) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- /* Under its own name, so that turning Redis on or off replaces the Deployment and never rolls it. */}}
  name: {{ include "armcache.name" . }}{{ if $isShared }}-shared{{ end }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "armcache.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $isShared }}
    type: RollingUpdate
    {{- /* On the host network, a further pod would need a further node. */}}
    rollingUpdate:
      maxSurge: {{ ternary 0 1 .Values.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- merge (include "armcache.selector" . | fromYaml) $store | toYaml | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "armcache.labels" . | fromYaml) $store .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "armcache.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      hostNetwork: {{ .Values.hostNetwork }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "armcache.gracePeriod" . }}
      {{- range $key, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations }}
      {{- if $value }}
      {{ $key }}:
        {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          {{- if $isShared }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "armcache.selector" . | nindent 20 }}
          {{- else }}
          {{- /*
          Recreate covers rollouts only. All Linux nodes are one domain of this key, so no second pod is
          scheduled while this one exists: not after an eviction, `kubectl scale` or a switch to Redis.
          */}}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/os
              labelSelector:
                matchLabels:
                  {{- include "armcache.selector" . | nindent 18 }}
          {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: armcache
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- /* A bare name would resolve to a public registry, where anyone might own it. */}}
          imagePullPolicy: {{ contains "/" .Values.image.repository | ternary .Values.image.pullPolicy "Never" }}
          args: [serve, --config=/etc/armcache/config.toml]
          {{- $env := .Values.extraEnv | default list }}
          {{- range $name, $secret := dict "ARMCACHE_REDIS" .Values.redis "ARMCACHE_ADMIN_TOKEN" .Values.adminToken }}
          {{- if $secret.secretName }}
          {{- $env = append $env (dict "name" $name "valueFrom" (dict "secretKeyRef" (dict "name" $secret.secretName "key" $secret.key))) }}
          {{- end }}
          {{- end }}
          env:
            {{- toYaml $env | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ .Values.ports.https }}}
            - {name: admin, containerPort: {{ .Values.ports.admin }}}
            {{- if .Values.sameName }}
            - {name: connect, containerPort: {{ .Values.ports.connect }}}
            {{- end }}
          startupProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {{ merge (dict "path" "/readyz") $probe | toJson }}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.preStopSeconds }}}
          resources:
            {{- include "armcache.resources" . | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/armcache, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap:
                  name: {{ include "armcache.name" . }}
              - secret:
                  name: {{ include "armcache.tlsSecret" . | quote }}
                  items:
                    - {key: tls.crt, path: tls/tls.crt}
                    - {key: tls.key, path: tls/tls.key}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
