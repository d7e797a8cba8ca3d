# An Argo Workflow with one turn for all its steps. Use kubectl create.
# Its spec works unchanged in a WorkflowTemplate.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: deploy-
spec:
  podMetadata:
    annotations: {dblock.dev/hold-for: Workflow}
  entrypoint: main
  onExit: notify
  templates:
    - name: main
      steps:
        - [{name: migrate, template: work}]
        - [{name: ship, template: work}]
    # Each template whose pods need the lock has the label and the gate.
    - name: work
      metadata:
        labels: {dblock.dev/lock: orders}
      podSpecPatch: '{"schedulingGates": [{"name": "dblock.dev/lock"}]}'
      container: {image: "busybox:1.37", command: [sh, -c, "echo begin; sleep 2; echo end"]}
    # The exit handler has neither, so that it runs even if dblock has turned the Workflow away.
    - name: notify
      container: {image: "busybox:1.37", command: [echo, "the deploy ended: {{workflow.status}}"]}
