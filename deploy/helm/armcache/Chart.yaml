apiVersion: v2
name: armcache
description: A caching proxy for Azure Resource Manager that keeps read-your-writes
type: application
version: 0.1.0
appVersion: 0.1.0
# For the pre-stop sleep action: the image has no shell.
kubeVersion: ">=1.30.0-0"
