# Pipelines that deploy this chart take turns on this lock. It is no part of the
# release, because a first install needs it already.
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: deploy-shop
