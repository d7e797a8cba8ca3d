# Two Jobs that run together under one request, as a pipeline's would. Others
# wait until both have stopped, and the request is deleted:
#
#   kubectl dblock release deploy-42
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: production
---
# What kubectl dblock acquire production --name deploy-42 --holder ci-run-42 makes.
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: deploy-42
spec:
  lockRef: {name: production}
  holder: {name: ci-run-42}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  template:
    metadata:
      labels: {dblock.dev/lock: deploy-42} # the request, not the lock
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, 'echo begin; sleep 3; echo end']
          env:
            # PostgreSQL then ends the statement of a pod that is killed.
            - {name: PGOPTIONS, value: -c client_connection_check_interval=100ms}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: reindex
spec:
  template:
    metadata:
      labels: {dblock.dev/lock: deploy-42}
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, 'echo begin; sleep 3; echo end']
