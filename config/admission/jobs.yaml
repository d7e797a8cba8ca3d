# The pods of a request's Job have no gate, so a replacement would run beside a pod that is still stopping.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [UPDATE]
  matchConditions:
    - name: unfinished-under-a-request
      expression: >-
        oldObject.metadata.?annotations[?'dblock.dev/request'].hasValue() &&
        !oldObject.status.?conditions.orValue([]).exists(c, c.type in ['Complete', 'Failed'] && c.status == 'True')
  validations:
    - expression: >-
        oldObject.spec.?podReplacementPolicy != optional.of('Failed') || object.spec.?podReplacementPolicy == optional.of('Failed')
      message: >-
        the Job waits for a lock in its pods, so a replacement must not start beside a pod that is still stopping.
        Set under spec: podReplacementPolicy: Failed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-jobs
spec:
  policyName: dblock-jobs
  validationActions: [Deny]
