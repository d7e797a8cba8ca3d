# The id of a hold can't be changed, and a candidate for leader names one lock.
# keys.yaml checks the names and values of labels and annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [dblock.dev]
        apiVersions: [v1alpha1]
        resources: [dblocks]
        operations: [CREATE, UPDATE]
  variables:
    # Each of these lists has the new object's value, then on an update the old one's.
    - name: subjects
      expression: >-
        (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,
          request.kind.kind in ['Pod', 'DBLock'] ? o :
          request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
    - name: locked
      expression: variables.subjects.map(s, s.?metadata.?labels[?'dblock.dev/lock'].hasValue())
    - name: elections
      expression: variables.subjects.map(s, s.?metadata.?labels[?'dblock.dev/elect'])
    - name: idChanged
      expression: >-
        oldObject != null && object.metadata.?annotations[?'dblock.dev/id'].hasValue() &&
        object.metadata.annotations[?'dblock.dev/id'] != oldObject.metadata.?annotations[?'dblock.dev/id']
    # Only what is new is checked, so that an object older than this policy stays
    # free to be released, scaled and deleted.
    - name: electionChanged
      expression: >-
        request.kind.kind != 'DBLock' && variables.elections[0].hasValue() &&
        (oldObject == null || variables.elections[0] != variables.elections[1] || variables.locked[0] != variables.locked[1])
  validations:
    - expression: request.kind.kind != 'DBLock' || !variables.idChanged || dyn(oldObject).?status.?phase.orValue('') != 'Acquired'
      message: >-
        the annotation dblock.dev/id can't be changed on a request that is acquired, because its hold is for the id that it had.
        Release it first, or give the new request another name
    - expression: >-
        request.kind.kind != 'Pod' || !variables.idChanged || !variables.locked[0] ||
        !oldObject.metadata.?annotations[?'dblock.dev/claim'].hasValue()
      message: >-
        the annotation dblock.dev/id can't be changed on a pod that has been let in, because its hold is for the id that it had.
        Create a new pod for the new id
    - expression: "!variables.electionChanged || variables.elections[0] != optional.of('')"
      message: the label dblock.dev/elect is empty. Set it to the name of a DBLock in this namespace
    - expression: "!variables.electionChanged || !variables.locked[0]"
      message: >-
        the labels dblock.dev/lock and dblock.dev/elect can't be combined. Keep dblock.dev/lock
        to run only the holder, or dblock.dev/elect to run every pod and label one as the leader
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-annotations
spec:
  policyName: dblock-annotations
  validationActions: [Deny]
