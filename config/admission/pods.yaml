# A labelled pod with no gate would run without its lock, and a gated pod with
# no label would wait for ever.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE, UPDATE]
  variables:
    - name: lock
      expression: object.metadata.?labels[?'dblock.dev/lock']
    - name: oldLock
      expression: oldObject.metadata.?labels[?'dblock.dev/lock']
    - name: gated
      expression: object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'dblock.dev/lock')
    # An update that leaves the label alone skips the checks of the label and the gate: that is how the
    # controller opens the gate, and how a pod older than this policy is deleted.
    - name: checked
      expression: oldObject == null || variables.lock != variables.oldLock
    # A Job's pod has a generated name, and no owner once it is orphaned.
    - name: jobPod
      expression: has(object.metadata.generateName) && object.metadata.?ownerReferences.orValue([]).all(o, o.kind == 'Job')
    - name: held
      expression: "'dblock.dev/held' in object.metadata.?finalizers.orValue([])"
    - name: underRequest
      expression: variables.held && !variables.oldLock.hasValue() && !object.metadata.?labels[?'dblock.dev/elect'].hasValue()
    - name: joined
      expression: (variables.held || variables.gated) && object.metadata.?annotations[?'dblock.dev/part-of'].hasValue()
  validations:
    - expression: oldObject == null || !variables.checked || !variables.oldLock.hasValue()
      message: >-
        the label dblock.dev/lock can't be changed or removed, because the controller
        follows the pod by it. Delete the pod and create another
    - expression: oldObject == null || !variables.checked || variables.gated
      message: >-
        the label dblock.dev/lock can't be added to a pod that is past the scheduling gate,
        because the pod would run without the lock. Create a pod with both the label and the gate
    - expression: "!variables.checked || variables.lock != optional.of('')"
      message: the label dblock.dev/lock is empty. Set it to the name of a DBLock in this namespace
    - expression: "!variables.checked || !variables.lock.hasValue() || variables.gated"
      message: >-
        the pod has the label dblock.dev/lock but not the gate, so it would run without the lock.
        Add under spec: schedulingGates: [{name: dblock.dev/lock}]
    - expression: "!variables.checked || !variables.gated || variables.lock.hasValue()"
      message: >-
        the pod has the gate dblock.dev/lock but not the label, so it would wait for ever.
        Remove the gate, or add under metadata: labels: {dblock.dev/lock: NAME-OF-A-DBLOCK}
    # A Job replaces a pod that it no longer selects, and any label can be in its selector. Under a
    # request the new pod has no gate, and in a joined Job it would be let in as another step.
    - expression: >-
        oldObject == null || !variables.jobPod || !(variables.underRequest || variables.joined) ||
        oldObject.metadata.?labels.orValue({}).all(key, object.metadata.?labels[?key] == oldObject.metadata.labels[?key])
      message: >-
        the pod is part of a turn at a lock, so its labels can't be changed or removed: a Job that
        no longer selected it would start another pod beside it. Wait until it has stopped, or delete it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-pods
spec:
  policyName: dblock-pods
  validationActions: [Deny]
