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
  - expression: request.kind.kind != 'DBLock' || !variables.idChanged || dyn(oldObject).?status.?phase.orValue('')
      != 'Acquired'
    message: the annotation dblock.dev/id can't be changed on a request that is acquired,
      because its hold is for the id that it had. Release it first, or give the new
      request another name
  - expression: request.kind.kind != 'Pod' || !variables.idChanged || !variables.locked[0]
      || !oldObject.metadata.?annotations[?'dblock.dev/claim'].hasValue()
    message: the annotation dblock.dev/id can't be changed on a pod that has been
      let in, because its hold is for the id that it had. Create a new pod for the
      new id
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
  - expression: oldObject != null && object.metadata.?annotations[?'dblock.dev/id'].hasValue()
      && object.metadata.annotations[?'dblock.dev/id'] != oldObject.metadata.?annotations[?'dblock.dev/id']
    name: idChanged
  - expression: request.kind.kind != 'DBLock' && variables.elections[0].hasValue()
      && (oldObject == null || variables.elections[0] != variables.elections[1] ||
      variables.locked[0] != variables.locked[1])
    name: electionChanged
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-hook-deletion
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
  - expression: '!object.metadata.annotations[?''helm.sh/hook-delete-policy''].orValue('''').lowerAscii().contains(''hook-failed'')
      || !(request.kind.kind == ''Pod'' ? dyn(object) : dyn(object).spec.template).?metadata.?labels[?''dblock.dev/lock''].hasValue()'
    message: with the delete policy hook-failed, Helm kills this hook in the middle
      of its work when --timeout ends. Remove that, and annotate the hook with a dblock.dev/wait-timeout-seconds
      that is below --timeout
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-hooks
spec:
  failurePolicy: Fail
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
      || variables.deleted || variables.timed || has(object.metadata.ownerReferences)'
    message: if Helm timed out while this hook waited for its lock, the hook would
      still run later, even after a rollback. Annotate it with a dblock.dev/wait-timeout-seconds
      that is below Helm's --timeout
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
  name: dblock-keys
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |-
      request.kind.kind != 'Pod' || ['labels', 'annotations'].exists(field,

        dyn(object).metadata[?field].orValue({}).exists(name, name.lowerAscii().startsWith('db') &&
          (field == 'labels' || !(name in ['dblock.dev/claim', 'dblock.dev/token', 'dblock.dev/slot'])) &&
          (oldObject == null || dyn(oldObject).metadata[?field][?name] != dyn(object).metadata[?field][?name])))
    name: may-have-a-new-key
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
    - apiGroups:
      - batch
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobs
    - apiGroups:
      - batch
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronjobs
    - apiGroups:
      - apps
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - deployments
    - apiGroups:
      - apps
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - statefulsets
    - apiGroups:
      - apps
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - daemonsets
    - apiGroups:
      - dblock.dev
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - dblocks
    - apiGroups:
      - jobset.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobsets
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - workflows
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - workflowtemplates
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - clusterworkflowtemplates
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronworkflows
    - apiGroups:
      - tekton.dev
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - pipelineruns
    - apiGroups:
      - sparkoperator.k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - sparkapplications
  validations:
  - expression: size(variables.mistakes) == 0
    messageExpression: '''the '' + string(variables.mistake.sort) + '' '' + string(variables.mistake.name)
      + '' in '' + string(variables.mistake.part.path) + '' does nothing. '' + string(variables.advice)'
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/priority').map(k, k.value.trim()).all(text,

        text.matches(r'^[+-]?0*[0-9]{1,10}$') && int(text) >= -2147483648 && int(text) <= 2147483647)
    message: the annotation dblock.dev/priority must be a whole number from -2147483648
      to 2147483647
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/wait-timeout-seconds').map(k, k.value.trim()).all(text,

        text.matches(r'^[+]?0*[1-9][0-9]{0,9}$') && int(text) >= -2147483648 && int(text) <= 2147483647)
    message: the annotation dblock.dev/wait-timeout-seconds must be a whole number
      from 1 to 2147483647
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/id').map(k, k.value.trim()).all(text,

        text.matches(r'^[^\x00]{1,253}$'))
    message: the annotation dblock.dev/id must be text of 1 to 253 characters, with
      no NUL
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/outcome').map(k, k.value.trim()).all(text,

        text.matches(r'(?i)^(succeeded|failed|timedout)$'))
    message: the annotation dblock.dev/outcome must be Succeeded, Failed or TimedOut
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/ignore-other-gates').map(k, k.value.trim()).all(text,

        text.matches(r'(?i)^(true|false)$'))
    message: the annotation dblock.dev/ignore-other-gates must be "true" or "false"
  - expression: |-
      variables.final.filter(k, k.id == 'annotation dblock.dev/hold-for').map(k, k.value.trim()).all(text,

        text.matches(r'^[A-Za-z][-A-Za-z0-9.]*$'))
    message: the annotation dblock.dev/hold-for must be a kind of owner, such as Workflow
      or PipelineRun
  variables:
  - expression: |-
      {
        'annotation dblock.dev/wait-timeout-seconds': ['a pod that has the label dblock.dev/lock or dblock.dev/elect', 'a Job', 'the owner that dblock.dev/hold-for names', 'a DBLock with spec.holder'],
        'annotation dblock.dev/priority': ['a pod that has the label dblock.dev/lock or dblock.dev/elect', 'a Job', 'the owner that dblock.dev/hold-for names', 'a DBLock with spec.holder'],
        'annotation dblock.dev/id': ['a pod that has the label dblock.dev/lock or dblock.dev/elect', 'a Job', 'the owner that dblock.dev/hold-for names', 'a DBLock with spec.holder'],
        'annotation dblock.dev/hold-for': ['a pod', 'an owner of pods'],
        'annotation dblock.dev/ignore-other-gates': ['a pod that has the label dblock.dev/lock or dblock.dev/elect', 'a Job', 'the owner that dblock.dev/hold-for names'],
        'label dblock.dev/elect': ['a pod'],
        'label dblock.dev/lock': ['a pod', 'a DBLock with spec.holder'],
        'label dblock.dev/leader': ['a pod that has the label dblock.dev/lock or dblock.dev/elect'],
        'label dblock.dev/run': ['a DBLock with spec.holder'],
        'annotation dblock.dev/run-': ['a DBLock with spec.holder'],
        'annotation dblock.dev/renewed': ['a DBLock with spec.holder'],
        'annotation dblock.dev/acquiring': ['a DBLock with spec.holder'],
        'annotation dblock.dev/within': ['a DBLock with spec.holder'],
        'annotation dblock.dev/outcome': ['a DBLock with spec.holder'],
        'annotation dblock.dev/failed': ['a DBLock with spec.holder'],
        'annotation dblock.dev/draining': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/force-release': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/pause': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/forget': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/rebind': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/history': ['a DBLock without spec.holder', 'a DBLock with spec.holder'],
        'annotation dblock.dev/force-release-result': [],
        'annotation dblock.dev/pause-result': [],
        'annotation dblock.dev/forget-result': [],
        'annotation dblock.dev/token': [],
        'annotation dblock.dev/slot': [],
        'annotation dblock.dev/claim': [],
        'annotation dblock.dev/request': [],
        'annotation dblock.dev/part-of': [],
        'annotation dblock.dev/voided': [],
        'annotation dblock.dev/verdict': [],
        'annotation dblock.dev/queued': [],
        'annotation dblock.dev/database-secret': [],
      }
    name: places
  - expression: |-
      [
        ['annotation dblock.dev/wait-timeout-seconds', 'wait|timeout'],
        ['annotation dblock.dev/priority', '^pr|prio'],
        ['annotation dblock.dev/id', '(^|[-_.]|lock)ids?$'],
        ['annotation dblock.dev/hold-for', '^hold|for$'],
        ['annotation dblock.dev/ignore-other-gates', '^ig|gates'],
        ['label dblock.dev/elect', '^el|election'],
        ['label dblock.dev/lock', '^l.?[ock]{2}|lock|mutex'],
        ['annotation dblock.dev/renewed', '^ren'],
        ['annotation dblock.dev/outcome', '^ou|succe'],
        ['annotation dblock.dev/failed', '^fail'],
        ['annotation dblock.dev/draining', '^dr'],
        ['annotation dblock.dev/force-release', 'release'],
        ['annotation dblock.dev/pause', '^pau'],
        ['annotation dblock.dev/rebind', 'bind'],
      ]
    name: likes
  - expression: |-
      (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,
        request.kind.kind == 'Pod' ? [
          {'path': dyn('metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'Job' ? [
          {'path': dyn('spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('Job'), 'places': dyn(['a Job', 'an owner of pods']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'CronJob' ? [
          {'path': dyn('spec.jobTemplate.spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?spec.?jobTemplate.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('spec.jobTemplate.metadata'), 'of': dyn('Job'), 'places': dyn(['a Job', 'an owner of pods']),
           'label': dyn([o.?spec.?jobTemplate.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?jobTemplate.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('CronJob'), 'places': dyn(['an owner of pods']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'Deployment' ? [
          {'path': dyn('spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('Deployment'), 'places': dyn(['an owner of pods']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'StatefulSet' ? [
          {'path': dyn('spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('StatefulSet'), 'places': dyn(['an owner of pods']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'DaemonSet' ? [
          {'path': dyn('spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod']),
           'label': dyn([o.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('DaemonSet'), 'places': dyn(['an owner of pods']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'DBLock' ? [
          {'path': dyn('metadata'), 'of': dyn('DBLock'), 'places': dyn([]),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'JobSet' ? [
          {'path': dyn('spec.replicatedJobs[0].template.spec.template.metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?spec.?replicatedJobs[?0].?template.?spec.?template.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?replicatedJobs[?0].?template.?spec.?template.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('JobSet'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'Workflow' ? [
          {'path': dyn('spec.podMetadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?spec.?podMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?podMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('spec.workflowMetadata'), 'of': dyn('Workflow'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?spec.?workflowMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?workflowMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('Workflow'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'WorkflowTemplate' ? [
          {'path': dyn('spec.podMetadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?spec.?podMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?podMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('spec.workflowMetadata'), 'of': dyn('Workflow'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?spec.?workflowMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?workflowMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('template'), 'places': dyn([]),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'ClusterWorkflowTemplate' ? [
          {'path': dyn('spec.podMetadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?spec.?podMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?podMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('spec.workflowMetadata'), 'of': dyn('Workflow'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?spec.?workflowMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?workflowMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('template'), 'places': dyn([]),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'CronWorkflow' ? [
          {'path': dyn('spec.workflowSpec.podMetadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?spec.?workflowSpec.?podMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?workflowSpec.?podMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('spec.workflowMetadata'), 'of': dyn('Workflow'), 'places': dyn(['an owner of pods', 'the owner that dblock.dev/hold-for names']),
           'label': dyn([o.?spec.?workflowMetadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?spec.?workflowMetadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
          {'path': dyn('metadata'), 'of': dyn('template'), 'places': dyn([]),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'PipelineRun' ? [
          {'path': dyn('metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        request.kind.kind == 'SparkApplication' ? [
          {'path': dyn('metadata'), 'of': dyn('Pod'), 'places': dyn(['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']),
           'label': dyn([o.?metadata.?labels.orValue(null)].map(m, m == null ? {} : m)[0]),
           'annotation': dyn([o.?metadata.?annotations.orValue(null)].map(m, m == null ? {} : m)[0])},
        ] :
        [])
    name: parts
  - expression: variables.parts[0][0]
    name: pod
  - expression: '''dblock.dev/lock'' in variables.pod.label || ''dblock.dev/elect''
      in variables.pod.label'
    name: locked
  - expression: oldObject == null || !(request.kind.kind in ['Pod', 'Job', 'DBLock'])
      && ['dblock.dev/lock', 'dblock.dev/elect'].exists(name, variables.pod.label[?name]
      != variables.parts[1][0].label[?name])
    name: checkAll
  - expression: |-
      variables.parts[0].map(part, ['label', 'annotation'].map(sort,

        part[sort].filter(name, name.lowerAscii().startsWith('db') && name.lowerAscii().matches('^dblock[.]dev/|^db-?lock([^/]*/|[.]dev[-._])(locks?|elect)$') &&
          (variables.checkAll || !variables.parts[1].exists(old, old.path == part.path && name in old[sort] && old[sort][name] == part[sort][name])))
        .map(name, {'part': dyn(part), 'sort': dyn(sort), 'name': dyn(name), 'value': dyn(part[sort][name]),
          'id': dyn(sort + ' ' + (name.startsWith('dblock.dev/run-') ? 'dblock.dev/run-' : name))})))
      .map(types, types[0] + types[1])
    name: keys
  - expression: oldObject == null && object.metadata.?ownerReferences.orValue([]).exists(o,
      o.apiVersion in ['batch/v1', 'apps/v1']) && object.metadata.?annotations[?'cronjob.kubernetes.io/instantiate']
      != optional.of('manual')
    name: fromTemplate
  - expression: 'variables.fromTemplate && variables.locked ? [] : variables.keys[0]
      + variables.keys[?1].orValue([]) + variables.keys[?2].orValue([])'
    name: checked
  - expression: |-
      variables.checked.filter(k, !(k.id in variables.places) || !(

        size(variables.places[k.id]) == 0 ||
        variables.places[k.id].exists(place, place in k.part.places ||
          place == 'a pod that has the label dblock.dev/lock or dblock.dev/elect' && k.part.of == 'Pod' && variables.locked ||
          place == 'the owner that dblock.dev/hold-for names' && [k.part, dyn(variables.pod)].exists(from,
            from.annotation[?'dblock.dev/hold-for'].orValue('').trim().lowerAscii().split('.')[0] == k.part.of.lowerAscii()) ||
          k.part.of == 'DBLock' && place == (dyn(object).?spec.?holder.hasValue() ? 'a DBLock with spec.holder' : 'a DBLock without spec.holder')) ||
        k.part.of == 'DBLock' && k.id in ['label dblock.dev/lock', 'label dblock.dev/elect'] && k.value == object.metadata.?name.orValue('') ||
        k.part.path != variables.pod.path && variables.pod[k.sort][?k.name] == optional.of(k.value) ||
        k.sort == 'annotation' && size(object.metadata.?ownerReferences.orValue([])) > 0))
    name: mistakes
  - expression: variables.mistakes[0]
    name: mistake
  - expression: |-
      [variables.mistake.name.lowerAscii().find('[^/]*$')].map(typed,

        ['label', 'annotation'].map(sort, sort + ' dblock.dev/' + typed).filter(id, id in variables.places) +
        variables.likes.filter(like, typed.matches(like[1])).map(like, like[0]))[0]
    name: meant
  - expression: |-
      variables.mistake.id in variables.places ? (

        variables.mistake.part.path != variables.pod.path &&
        variables.places[variables.mistake.id].exists(place, place in ['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']) ?
          'Move it to ' + variables.pod.path + '.' + variables.mistake.sort + 's, or remove it' :
          'It goes on ' + variables.places[variables.mistake.id].join(', or on ')) :
      size(variables.meant) > 0 && size(variables.places[variables.meant[0]]) > 0 ?

        'Did you mean the ' + variables.meant[0] + '? It goes on ' + variables.places[variables.meant[0]].join(', or on ') :
        'Remove it. The terms of a lock are fields of its DBLock: see kubectl explain dblock.spec'
    name: advice
  - expression: variables.checked.filter(k, request.kind.group != 'argoproj.io' ||
      !k.value.contains('{{ "{{" }}'))
    name: final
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-workflows
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || dyn(object).?spec != dyn(oldObject).?spec
    name: spec-changed
  matchConstraints:
    resourceRules:
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - workflows
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - workflowtemplates
      - clusterworkflowtemplates
      - cronworkflows
  validations:
  - expression: |-
      variables.templates == null || !dyn(variables.templates).exists(t,

        (has(t.steps) || has(t.dag)) && t.?metadata.?labels[?'dblock.dev/lock'].hasValue())
    message: the label dblock.dev/lock does nothing on a template of steps or of a
      DAG, so its pods would run without the lock. Move it to the workflow's templateDefaults.metadata.labels
  variables:
  - expression: dyn(object).?spec.?templates.or(dyn(object).?spec.?workflowSpec.?templates).orValue(null)
    name: templates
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
  name: dblock-hook-deletion
spec:
  policyName: dblock-hook-deletion
  validationActions:
  - Warn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-hooks
spec:
  policyName: dblock-hooks
  validationActions:
  - Deny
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
  name: dblock-keys
spec:
  policyName: dblock-keys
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-workflows
spec:
  policyName: dblock-workflows
  validationActions:
  - Deny
