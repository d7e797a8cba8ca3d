# Three Jobs that run one at a time. The label names the lock, and the gate keeps
# the pod off every node until its turn. Reading the token is optional.
apiVersion: dblock.dev/v1alpha1
kind: DBLock
metadata:
  name: orders
---
apiVersion: batch/v1
kind: Job
metadata:
  name: backup
spec:
  template:
    metadata:
      labels: {dblock.dev/lock: orders}
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, 'echo begin token=$TOKEN; sleep 3; echo end']
          env:
            - name: TOKEN
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['dblock.dev/token']"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  template:
    metadata:
      labels: {dblock.dev/lock: orders}
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, 'echo begin token=$TOKEN; sleep 3; echo end']
          env:
            # PostgreSQL then ends the statement of a pod that is killed.
            - {name: PGOPTIONS, value: -c client_connection_check_interval=100ms}
            - name: TOKEN
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['dblock.dev/token']"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: reindex
spec:
  template:
    metadata:
      labels: {dblock.dev/lock: orders}
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, 'echo begin token=$TOKEN; sleep 3; echo end']
          env:
            - name: TOKEN
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['dblock.dev/token']"}
