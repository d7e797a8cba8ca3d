# An Argo Workflow with one turn for all its steps. Use kubectl create.
# Its spec works unchanged in a WorkflowTemplate. It needs the lock in exit-handlers.yaml too.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: deploy-
spec:
  templateDefaults:
    metadata:
      labels: {dblock.dev/lock: orders}
      annotations: {dblock.dev/hold-for: Workflow}
  podSpecPatch: '{"schedulingGates": [{"name": "dblock.dev/lock"}]}'
  entrypoint: main
  onExit: notify
  templates:
    - name: main
      steps:
        - [{name: migrate, template: work}]
        - [{name: ship, template: work}]
    - name: work
      container: {image: "busybox:1.37", command: [sh, -c, "echo begin; sleep 2; echo end"]}
    # The exit handler takes a turn of its own on a lock that keeps nobody waiting.
    - name: notify
      metadata:
        labels: {dblock.dev/lock: exit-handlers}
        annotations: {dblock.dev/hold-for: Pod}
      container: {image: "busybox:1.37", command: [echo, "the deploy ended: {{workflow.status}}"]}
