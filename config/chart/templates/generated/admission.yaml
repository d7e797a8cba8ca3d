{{/* Generated from config/admission by make generate. DO NOT EDIT. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobs
      - cronjobs
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - deployments
      - statefulsets
    - apiGroups:
      - dblock.dev
      apiVersions:
      - v1alpha1
      operations:
      - CREATE
      - UPDATE
      resources:
      - dblocks
  validations:
  - expression: |-
      !('dblock.dev/priority' in variables.changed) || [variables.annotations[0]['dblock.dev/priority'].trim()].all(n,

        n.matches('^[+-]?0*[0-9]{1,10}$') && int(n) >= -2147483648 && int(n) <= 2147483647)
    message: the annotation dblock.dev/priority must be a whole number from -2147483648
      to 2147483647
  - expression: |-
      !('dblock.dev/wait-timeout-seconds' in variables.changed) || [variables.annotations[0]['dblock.dev/wait-timeout-seconds'].trim()].all(n,

        n.matches('^[+]?0*[0-9]{1,10}$') && int(n) >= 1 && int(n) <= 2147483647)
    message: the annotation dblock.dev/wait-timeout-seconds must be a whole number
      from 1 to 2147483647
  - expression: '!(''dblock.dev/id'' in variables.changed) || [variables.annotations[0][''dblock.dev/id''].trim()].all(id,
      size(id) >= 1 && size(id) <= 253 && !id.contains(''\x00''))'
    message: the annotation dblock.dev/id must be text of 1 to 253 characters, with
      no NUL
  - expression: '!(''dblock.dev/id'' in variables.changed) || request.kind.kind !=
      ''DBLock'' || oldObject == null || dyn(oldObject).?status.?phase.orValue('''')
      != ''Acquired'''
    message: the annotation dblock.dev/id can't be changed on a request that is acquired,
      because its hold is for the id that it had. Release it first, or give the new
      request another name
  - expression: '!(''dblock.dev/id'' in variables.changed) || request.kind.kind !=
      ''Pod'' || oldObject == null || !variables.locked[0] || !(''dblock.dev/claim''
      in variables.annotations[1])'
    message: the annotation dblock.dev/id can't be changed on a pod that has been
      let in, because its hold is for the id that it had. Create a new pod for the
      new id
  - expression: '!(''dblock.dev/outcome'' in variables.changed) || variables.annotations[0][''dblock.dev/outcome''].trim().lowerAscii()
      in [''succeeded'', ''failed'', ''timedout'']'
    message: the annotation dblock.dev/outcome must be Succeeded, Failed or TimedOut
  - expression: '!variables.electionChanged || variables.elections[0] != optional.of('''')'
    message: the label dblock.dev/elect is empty. Set it to the name of a DBLock in
      this namespace
  - expression: '!variables.electionChanged || !variables.locked[0]'
    message: the labels dblock.dev/lock and dblock.dev/elect can't be combined. Keep
      dblock.dev/lock to run only the holder, or dblock.dev/elect to run every pod
      and label one as the leader
  variables:
  - expression: |-
      (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,

        request.kind.kind in ['Pod', 'DBLock'] ? o :
        request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
    name: subjects
  - expression: variables.subjects.map(s, s.?metadata.?labels[?'dblock.dev/lock'].hasValue())
    name: locked
  - expression: variables.subjects.map(s, s.?metadata.?labels[?'dblock.dev/elect'])
    name: elections
  - expression: |-
      variables.subjects.map(s,

        (request.kind.kind == 'DBLock' ? s.?spec.?holder.hasValue() :
          ['dblock.dev/lock', 'dblock.dev/elect'].exists(label, s.?metadata.?labels[?label].hasValue())) ?
        s.?metadata.?annotations.orValue({}) : {})
    name: annotations
  - expression: |-
      ['dblock.dev/id', 'dblock.dev/priority', 'dblock.dev/wait-timeout-seconds', 'dblock.dev/outcome'].filter(key,

        key in variables.annotations[0] &&
        (oldObject == null || variables.annotations[0][?key] != variables.annotations[1][?key]))
    name: changed
  - expression: request.kind.kind != 'DBLock' && variables.elections[0].hasValue()
      && (oldObject == null || variables.elections[0] != variables.elections[1] ||
      variables.locked[0] != variables.locked[1])
    name: electionChanged
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-hooks
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: object.metadata.?annotations[?'helm.sh/hook'].orValue('test').split(',').exists(h,
      !h.trim().startsWith('test'))
    name: hook-but-no-test
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - jobs
  validations:
  - expression: '!variables.pod.?metadata.?labels[?''dblock.dev/lock''].hasValue()
      || variables.deleted || variables.timed'
    message: 'if Helm times out while this hook waits for its lock, the hook still
      runs later, even after a rollback. Annotate it with helm.sh/hook-delete-policy:
      before-hook-creation,hook-failed, or with a dblock.dev/wait-timeout-seconds
      below Helm''s --timeout'
  variables:
  - expression: 'request.kind.kind == ''Pod'' ? dyn(object) : dyn(object).spec.template'
    name: pod
  - expression: object.metadata.annotations[?'helm.sh/hook-delete-policy'].orValue('').lowerAscii().contains('hook-failed')
    name: deleted
  - expression: '[dyn(object), variables.pod].exists(o, o.?metadata.?annotations[?''dblock.dev/wait-timeout-seconds''].hasValue())'
    name: timed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-jobs
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject.metadata.?annotations[?'dblock.dev/request'].hasValue()
      && !oldObject.status.?conditions.orValue([]).exists(c, c.type in ['Complete',
      'Failed'] && c.status == 'True')
    name: unfinished-under-a-request
  matchConstraints:
    resourceRules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - jobs
  validations:
  - expression: oldObject.spec.?podReplacementPolicy != optional.of('Failed') || object.spec.?podReplacementPolicy
      == optional.of('Failed')
    message: 'the Job waits for a lock in its pods, so a replacement must not start
      beside a pod that is still stopping. Set under spec: podReplacementPolicy: Failed'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
  validations:
  - expression: oldObject == null || !variables.checked || !variables.oldLock.hasValue()
    message: the label dblock.dev/lock can't be changed or removed, because the controller
      follows the pod by it. Delete the pod and create another
  - expression: oldObject == null || !variables.checked || variables.gated
    message: the label dblock.dev/lock can't be added to a pod that is past the scheduling
      gate, because the pod would run without the lock. Create a pod with both the
      label and the gate
  - expression: '!variables.checked || variables.lock != optional.of('''')'
    message: the label dblock.dev/lock is empty. Set it to the name of a DBLock in
      this namespace
  - expression: '!variables.checked || !variables.lock.hasValue() || variables.gated'
    message: 'the pod has the label dblock.dev/lock but not the gate, so it would
      run without the lock. Add under spec: schedulingGates: [{name: dblock.dev/lock}]'
  - expression: '!variables.checked || !variables.gated || variables.lock.hasValue()'
    message: 'the pod has the gate dblock.dev/lock but not the label, so it would
      wait for ever. Remove the gate, or add under metadata: labels: {dblock.dev/lock:
      NAME-OF-A-DBLOCK}'
  - expression: oldObject == null || !variables.jobPod || !(variables.underRequest
      || variables.joined) || oldObject.metadata.?labels.orValue({}).all(key, object.metadata.?labels[?key]
      == oldObject.metadata.labels[?key])
    message: 'the pod is part of a turn at a lock, so its labels can''t be changed
      or removed: a Job that no longer selected it would start another pod beside
      it. Wait until it has stopped, or delete it'
  variables:
  - expression: object.metadata.?labels[?'dblock.dev/lock']
    name: lock
  - expression: oldObject.metadata.?labels[?'dblock.dev/lock']
    name: oldLock
  - expression: object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'dblock.dev/lock')
    name: gated
  - expression: oldObject == null || variables.lock != variables.oldLock
    name: checked
  - expression: has(object.metadata.generateName) && object.metadata.?ownerReferences.orValue([]).all(o,
      o.kind == 'Job')
    name: jobPod
  - expression: '''dblock.dev/held'' in object.metadata.?finalizers.orValue([])'
    name: held
  - expression: variables.held && !variables.oldLock.hasValue() && !object.metadata.?labels[?'dblock.dev/elect'].hasValue()
    name: underRequest
  - expression: (variables.held || variables.gated) && object.metadata.?annotations[?'dblock.dev/part-of'].hasValue()
    name: joined
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-rollouts
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: object.spec.template.?metadata.?labels[?'dblock.dev/lock'].hasValue()
      && object.spec.strategy.type == 'RollingUpdate'
    name: locked-and-rolling
  - expression: oldObject == null || object.spec != oldObject.spec
    name: spec-changed
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - deployments
  validations:
  - expression: variables.maxUnavailable >= object.spec.replicas
    messageExpression: '''a rollout will deadlock unless the DBLock '' + object.spec.template.metadata.labels[''dblock.dev/lock'']
      + '' is shared, or a request: the old pod holds it until a new pod is ready,
      and the new pod waits for it. '' + ''Set under spec: strategy: {type: Recreate}'''
  variables:
  - expression: string(object.spec.strategy.rollingUpdate.maxUnavailable)
    name: given
  - expression: |-
      [variables.given.endsWith('%') ? int(variables.given.replace('%', '')) * object.spec.replicas / 100 : int(variables.given),

       string(object.spec.strategy.rollingUpdate.maxSurge) in ['0', '0%'] ? 1 : 0].max()
    name: maxUnavailable
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-templates
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobs
      - cronjobs
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - deployments
      - statefulsets
  validations:
  - expression: '!variables.checked || variables.locks[0] != optional.of('''')'
    message: the label dblock.dev/lock is empty. Set it to the name of a DBLock in
      this namespace
  - expression: '!variables.checked || !variables.locks[0].hasValue() || variables.gates[0]'
    messageExpression: '''the pod template has the label dblock.dev/lock but not the
      gate, so its pods would run without the lock. '' + ''Add under '' + variables.path
      + ''.spec: schedulingGates: [{name: dblock.dev/lock}]'''
  - expression: '!variables.checked || !variables.gates[0] || variables.locks[0].hasValue()'
    messageExpression: '''the pod template has the gate dblock.dev/lock but not the
      label, so its pods would wait for ever. '' + ''Remove the gate, or add under
      '' + variables.path + ''.metadata: labels: {dblock.dev/lock: NAME-OF-A-DBLOCK}'''
  - expression: oldObject != null || !variables.labelledOutside || variables.locks[0].hasValue()
    messageExpression: '''the label dblock.dev/lock locks nothing outside the pod
      template. Move it to '' + variables.path + ''.metadata.labels, and add under
      '' + variables.path + ''.spec: schedulingGates: [{name: dblock.dev/lock}]'''
  variables:
  - expression: 'request.kind.kind == ''CronJob'' ? ''spec.jobTemplate.spec.template''
      : ''spec.template'''
    name: path
  - expression: |-
      (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,

        request.kind.kind == 'CronJob' ? o.spec.jobTemplate.spec.template : o.spec.template)
    name: templates
  - expression: variables.templates.map(t, t.?metadata.?labels[?'dblock.dev/lock'])
    name: locks
  - expression: variables.templates.map(t, t.?spec.?schedulingGates.orValue([]).exists(g,
      g.name == 'dblock.dev/lock'))
    name: gates
  - expression: oldObject == null || variables.locks[0] != variables.locks[1] || variables.gates[0]
      != variables.gates[1]
    name: checked
  - expression: object.metadata.?labels[?'dblock.dev/lock'].hasValue() || dyn(object).spec.?jobTemplate.?metadata.?labels[?'dblock.dev/lock'].hasValue()
    name: labelledOutside
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-annotations
spec:
  policyName: dblock-annotations
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-hooks
spec:
  policyName: dblock-hooks
  validationActions:
  - Warn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-jobs
spec:
  policyName: dblock-jobs
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-pods
spec:
  policyName: dblock-pods
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-rollouts
spec:
  policyName: dblock-rollouts
  validationActions:
  - Warn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-templates
spec:
  policyName: dblock-templates
  validationActions:
  - Deny
