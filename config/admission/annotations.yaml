# The controller would leave a pod or request with one of these mistakes waiting,
# and say why. This says so at apply. It looks only at pods and pod templates with
# the label dblock.dev/lock or dblock.dev/elect, and at requests.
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
    - name: annotations
      expression: >-
        variables.subjects.map(s,
          (request.kind.kind == 'DBLock' ? s.?spec.?holder.hasValue() :
            ['dblock.dev/lock', 'dblock.dev/elect'].exists(label, s.?metadata.?labels[?label].hasValue())) ?
          s.?metadata.?annotations.orValue({}) : {})
    # Only what is new is checked, so that an object older than this policy stays
    # free to be released, scaled and deleted.
    - name: changed
      expression: >-
        ['dblock.dev/id', 'dblock.dev/priority', 'dblock.dev/wait-timeout-seconds', 'dblock.dev/outcome'].filter(key,
          key in variables.annotations[0] &&
          (oldObject == null || variables.annotations[0][?key] != variables.annotations[1][?key]))
    - name: electionChanged
      expression: >-
        request.kind.kind != 'DBLock' && variables.elections[0].hasValue() &&
        (oldObject == null || variables.elections[0] != variables.elections[1] || variables.locked[0] != variables.locked[1])
  validations:
    - expression: >-
        !('dblock.dev/priority' in variables.changed) ||
        [variables.annotations[0]['dblock.dev/priority'].trim()].all(n,
          n.matches('^[+-]?0*[0-9]{1,10}$') && int(n) >= -2147483648 && int(n) <= 2147483647)
      message: the annotation dblock.dev/priority must be a whole number from -2147483648 to 2147483647
    - expression: >-
        !('dblock.dev/wait-timeout-seconds' in variables.changed) ||
        [variables.annotations[0]['dblock.dev/wait-timeout-seconds'].trim()].all(n,
          n.matches('^[+]?0*[0-9]{1,10}$') && int(n) >= 1 && int(n) <= 2147483647)
      message: the annotation dblock.dev/wait-timeout-seconds must be a whole number from 1 to 2147483647
    - expression: >-
        !('dblock.dev/id' in variables.changed) ||
        [variables.annotations[0]['dblock.dev/id'].trim()].all(id, size(id) >= 1 && size(id) <= 253 && !id.contains('\x00'))
      message: the annotation dblock.dev/id must be text of 1 to 253 characters, with no NUL
    - expression: >-
        !('dblock.dev/id' in variables.changed) || request.kind.kind != 'DBLock' || oldObject == null ||
        dyn(oldObject).?status.?phase.orValue('') != 'Acquired'
      message: >-
        the annotation dblock.dev/id can't be changed on a request that is acquired, because its hold is for the id that it had.
        Release it first, or give the new request another name
    - expression: >-
        !('dblock.dev/id' in variables.changed) || request.kind.kind != 'Pod' || oldObject == null ||
        !variables.locked[0] || !('dblock.dev/claim' in variables.annotations[1])
      message: >-
        the annotation dblock.dev/id can't be changed on a pod that has been let in, because its hold is for the id that it had.
        Create a new pod for the new id
    - expression: >-
        !('dblock.dev/outcome' in variables.changed) ||
        variables.annotations[0]['dblock.dev/outcome'].trim().lowerAscii() in ['succeeded', 'failed', 'timedout']
      message: the annotation dblock.dev/outcome must be Succeeded, Failed or TimedOut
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
