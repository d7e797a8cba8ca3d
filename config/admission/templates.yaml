# The rules of pods.yaml for pod templates, so that a mistake fails kubectl apply
# and not a CronJob's next run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-templates
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets]
        operations: [CREATE, UPDATE]
  variables:
    - name: path
      expression: "request.kind.kind == 'CronJob' ? 'spec.jobTemplate.spec.template' : 'spec.template'"
    # Each of these lists has the new object's value, then on an update the old one's.
    - name: templates
      expression: >-
        (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,
          request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
    - name: locks
      expression: variables.templates.map(t, t.?metadata.?labels[?'dblock.dev/lock'])
    - name: gates
      expression: variables.templates.map(t, t.?spec.?schedulingGates.orValue([]).exists(g, g.name == 'dblock.dev/lock'))
    # An object older than this policy must stay free to be scaled, stopped and deleted.
    - name: checked
      expression: >-
        oldObject == null || variables.locks[0] != variables.locks[1] || variables.gates[0] != variables.gates[1]
  validations:
    - expression: "!variables.checked || variables.locks[0] != optional.of('')"
      message: the label dblock.dev/lock is empty. Set it to the name of a DBLock in this namespace
    - expression: "!variables.checked || !variables.locks[0].hasValue() || variables.gates[0]"
      messageExpression: >-
        'the pod template has the label dblock.dev/lock but not the gate, so its pods would run without the lock. ' +
        'Add under ' + variables.path + '.spec: schedulingGates: [{name: dblock.dev/lock}]'
    - expression: "!variables.checked || !variables.gates[0] || variables.locks[0].hasValue()"
      messageExpression: >-
        'the pod template has the gate dblock.dev/lock but not the label, so its pods would wait for ever. ' +
        'Remove the gate, or add under ' + variables.path + '.metadata: labels: {dblock.dev/lock: NAME-OF-A-DBLOCK}'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-templates
spec:
  policyName: dblock-templates
  validationActions: [Deny]
