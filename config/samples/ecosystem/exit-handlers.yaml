# For the exit handler in workflow.yaml. Any number of pods can hold this lock at once.
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: exit-handlers
spec:
  mutexes: [{name: exit-handlers, mode: Shared}]
