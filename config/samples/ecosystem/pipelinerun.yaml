# A Tekton PipelineRun of three tasks, with one turn for all. Tekton has no field for
# scheduling gates, so this needs dblock's mutating policy. Use kubectl create.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: deploy-
  labels: {dblock.dev/lock: orders}
  annotations:
    dblock.dev/hold-for: PipelineRun
    dblock.dev/wait-timeout-seconds: "3600"
spec:
  # Tekton's timeouts also run at the gate, and could end a migration just after its grant.
  # So they are off, here and on each task. The annotation bounds the wait, and the lock's maxHoldSeconds can bound the work.
  timeouts: {pipeline: "0"}
  pipelineSpec:
    tasks:
      - name: build
        timeout: "0"
        taskSpec:
          steps: [{image: "busybox:1.37", command: [sh, -c, "echo begin; sleep 2; echo end"]}]
      - name: migrate
        runAfter: [build]
        timeout: "0"
        taskSpec:
          steps: [{image: "busybox:1.37", command: [sh, -c, "echo begin; sleep 2; echo end"]}]
      - name: ship
        runAfter: [migrate]
        timeout: "0"
        taskSpec:
          steps: [{image: "busybox:1.37", command: [sh, -c, "echo begin; sleep 2; echo end"]}]
