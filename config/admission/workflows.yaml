# A template of steps or of a DAG makes no pod, and Argo does not pass its labels on to those that it calls.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-workflows
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [argoproj.io]
        apiVersions: ["*"]
        resources: [workflows]
        operations: [CREATE]
      - apiGroups: [argoproj.io]
        apiVersions: ["*"]
        resources: [workflowtemplates, clusterworkflowtemplates, cronworkflows]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-changed
      expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
  variables:
    - name: templates
      expression: dyn(object).?spec.?templates.or(dyn(object).?spec.?workflowSpec.?templates).orValue(null)
  validations:
    - expression: >-
        variables.templates == null || !dyn(variables.templates).exists(t,
          (has(t.steps) || has(t.dag)) && t.?metadata.?labels[?'dblock.dev/lock'].hasValue())
      message: >-
        the label dblock.dev/lock does nothing on a template of steps or of a DAG, so its pods would run without the lock.
        Move it to the workflow's templateDefaults.metadata.labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-workflows
spec:
  policyName: dblock-workflows
  validationActions: [Deny]
