# Puts armcache beside the cloud controller manager, whose pod is on the host network:
#
#   kubectl -n kube-system patch deployment cloud-controller-manager --patch-file deploy/sidecar.yaml
#
# Then give the controller the settings that this prints. Outside the public cloud, add --cloud to it
# and to `args`.
#
#   armcache connect cloud-provider-azure --plain-http --listen 127.0.0.1:7788
spec:
  template:
    spec:
      # The controller's own 30 s, and then limits.drain_timeout.
      terminationGracePeriodSeconds: 135
      initContainers:
        - name: armcache
          # A bare name would resolve to a public registry, where anyone might own it. Load the image
          # on the nodes, or change these to REGISTRY/armcache:0.1.0 and IfNotPresent.
          image: armcache:0.1.0
          imagePullPolicy: Never
          # Starts before the controller, which reads ARM as it starts, and stops after it.
          restartPolicy: Always
          args: [serve, --plain-http, "--listen=127.0.0.1:7788", "--admin-listen=0.0.0.0:9464"]
          env:
            - name: ARMCACHE_CACHE__MAX_SIZE
              value: 256 MiB
          ports:
            - name: armcache-admin
              containerPort: 9464
          # By loopback, since a node that is not initialised may have no address yet.
          # In a pod that is not on the host network, leave out `host`.
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9464, path: /readyz}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9464, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
