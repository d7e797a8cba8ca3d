apiVersion: batch/v1
kind: Job
metadata:
  # A new name each time. Helm deletes an earlier hook of the same name, even one that is running.
  name: migrate-{{ .Release.Revision }}-{{ randAlphaNum 5 | lower }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # The Job stops waiting before Helm does, so it can't start after Helm has timed out and rolled back.
    dblock.dev/wait-timeout-seconds: {{ .Values.waitSeconds | int | quote }}
spec:
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {dblock.dev/lock: orders}
    spec:
      schedulingGates: [{name: dblock.dev/lock}]
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sh, -c, {{ quote .Values.script }}]
          env:
            # PostgreSQL then ends the statement of a pod that is killed.
            - {name: PGOPTIONS, value: -c client_connection_check_interval=100ms}
            - {name: VERSION, value: {{ quote .Values.version }}}
