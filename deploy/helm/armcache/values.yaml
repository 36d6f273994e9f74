image:
  # Build the Dockerfile, and name the repository that you pushed it to, as REGISTRY/armcache.
  # A name with no "/" is never pulled, whatever pullPolicy says: it must be on the node.
  repository: armcache
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs `redis`.
replicas: 1

# The config file, as YAML. The chart sets the listeners and the certificate itself.
config:
  cloud: public
  cache:
    # Sizes the memory limit.
    max_size: 512 MiB
  limits:
    # Sizes the grace period.
    drain_timeout: 100s
  log:
    format: json

# The Secret with the URL of the Valkey or Redis server that replicas share.
redis:
  secretName: ""
  key: url

# The Secret with the token that lets callers beyond loopback list and purge entries.
adminToken:
  secretName: ""
  key: token

# Give either a Secret or an issuer.
tls:
  # A Secret of type kubernetes.io/tls.
  secretName: ""
  certManager:
    # Such as {name: private-ca, kind: ClusterIssuer}.
    issuerRef: {}
    # Beside loopback and the Service's names and clusterIP.
    dnsNames: []
    ipAddresses: []

# Answer as ARM's own host: opens the CONNECT listener, and adds that host to cert-manager's certificate.
sameName: false

# On the host network, these are the node's ports.
bindAddress: 0.0.0.0
ports:
  https: 8443
  admin: 9464
  connect: 3128

service:
  # A fixed address, for clients that have no cluster DNS.
  clusterIP: ""
  port: 443
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# How long a pod goes on serving after it was told to stop, while the Service forgets it.
preStopSeconds: 5

# Unless given, the memory limit and request follow config.cache.max_size and config.inventory.max_size:
# see Memory in docs/deployment.md.
resources:
  requests:
    cpu: 100m

# The controller manager needs the proxy before it can set up routes. So the proxy
# does without the pod network, cluster DNS and an initialised node.
hostNetwork: true
dnsPolicy: Default
priorityClassName: system-cluster-critical
tolerations:
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
nodeSelector:
  kubernetes.io/os: linux
nodeAffinity: {}

podAnnotations: {}
podLabels: {}
# Such as HTTPS_PROXY or SSL_CERT_FILE. Settings go in `config`.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
