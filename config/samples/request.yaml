# One request, for work that runs outside the cluster, such as a CI pipeline:
#
#   kubectl wait --for=condition=Acquired dblock/deploy-42 --timeout=10m
#   ./deploy && kubectl annotate dblock deploy-42 dblock.dev/outcome=Succeeded
#   kubectl delete dblock deploy-42
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: production
---
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: deploy-42
spec:
  lockRef: {name: production}
  holder: {name: ci-run-42}
