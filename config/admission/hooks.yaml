# A hook that Helm has given up on stays in the queue, and would run under whatever release is there
# by then. The timeout must be on the hook, since a policy can't see the DBLock's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-hooks
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [CREATE]
  matchConditions:
    - name: hook-but-no-test
      expression: object.metadata.?annotations[?'helm.sh/hook'].orValue('test').split(',').exists(h, !h.trim().startsWith('test'))
  variables:
    - name: pod
      expression: "request.kind.kind == 'Pod' ? dyn(object) : dyn(object).spec.template"
    - name: deleted
      expression: object.metadata.annotations[?'helm.sh/hook-delete-policy'].orValue('').lowerAscii().contains('hook-failed')
    - name: timed
      expression: "[dyn(object), variables.pod].exists(o, o.?metadata.?annotations[?'dblock.dev/wait-timeout-seconds'].hasValue())"
  validations:
    # A pod that has an owner is not Helm's to run, even with a copy of the annotation.
    - expression: >-
        !variables.pod.?metadata.?labels[?'dblock.dev/lock'].hasValue() || variables.deleted || variables.timed ||
        has(object.metadata.ownerReferences)
      message: >-
        if Helm timed out while this hook waited for its lock, the hook would still run later, even after a rollback.
        Annotate it with a dblock.dev/wait-timeout-seconds that is below Helm's --timeout
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-hooks
spec:
  policyName: dblock-hooks
  validationActions: [Deny]
---
# hook-failed keeps a hook from running late, so it passes above, but it has a harm of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-hook-deletion
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [CREATE]
  matchConditions:
    - name: hook-but-no-test
      expression: object.metadata.?annotations[?'helm.sh/hook'].orValue('test').split(',').exists(h, !h.trim().startsWith('test'))
  validations:
    - expression: >-
        !object.metadata.annotations[?'helm.sh/hook-delete-policy'].orValue('').lowerAscii().contains('hook-failed') ||
        !(request.kind.kind == 'Pod' ? dyn(object) : dyn(object).spec.template).?metadata.?labels[?'dblock.dev/lock'].hasValue()
      message: >-
        with the delete policy hook-failed, Helm kills this hook in the middle of its work when --timeout ends.
        Remove that, and annotate the hook with a dblock.dev/wait-timeout-seconds that is below --timeout
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-hook-deletion
spec:
  policyName: dblock-hook-deletion
  validationActions: [Warn]
