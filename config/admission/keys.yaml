# Generated from hack/dist/keys.yaml.tmpl and api/v1alpha1/keys.go by make generate. DO NOT EDIT.
#
# Refuses a label or an annotation that is meant for dblock, if dblock would not act on it
# where it stands, or can't read its value. internal/admission has the same rules in Go.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-keys
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods], operations: [CREATE, UPDATE]}
      - {apiGroups: ["batch"], apiVersions: ["*"], resources: [jobs], operations: [CREATE, UPDATE]}
      - {apiGroups: ["batch"], apiVersions: ["*"], resources: [cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: ["apps"], apiVersions: ["*"], resources: [deployments], operations: [CREATE, UPDATE]}
      - {apiGroups: ["apps"], apiVersions: ["*"], resources: [statefulsets], operations: [CREATE, UPDATE]}
      - {apiGroups: ["apps"], apiVersions: ["*"], resources: [daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: ["dblock.dev"], apiVersions: ["*"], resources: [dblocks], operations: [CREATE, UPDATE]}
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["*"], resources: [jobsets], operations: [CREATE, UPDATE]}
      - {apiGroups: ["argoproj.io"], apiVersions: ["*"], resources: [workflows], operations: [CREATE]}
      - {apiGroups: ["argoproj.io"], apiVersions: ["*"], resources: [workflowtemplates], operations: [CREATE, UPDATE]}
      - {apiGroups: ["argoproj.io"], apiVersions: ["*"], resources: [clusterworkflowtemplates], operations: [CREATE, UPDATE]}
      - {apiGroups: ["argoproj.io"], apiVersions: ["*"], resources: [cronworkflows], operations: [CREATE, UPDATE]}
      - {apiGroups: ["tekton.dev"], apiVersions: ["*"], resources: [pipelineruns], operations: [CREATE]}
      - {apiGroups: ["sparkoperator.k8s.io"], apiVersions: ["*"], resources: [sparkapplications], operations: [CREATE, UPDATE]}
  matchConditions:
    # The rest is slow beside a pod's write, so it is left out for pods with nothing new but the controller's record of a grant.
    - name: may-have-a-new-key
      expression: >-
        request.kind.kind != 'Pod' || ['labels', 'annotations'].exists(field,
          dyn(object).metadata[?field].orValue({}).exists(name, name.lowerAscii().startsWith('db') &&
            (field == 'labels' || !(name in ['dblock.dev/claim', 'dblock.dev/token', 'dblock.dev/slot'])) &&
            (oldObject == null || dyn(oldObject).metadata[?field][?name] != dyn(object).metadata[?field][?name])))
  variables:
    # Where each key counts. One with no places may stand anywhere.
    - name: places
      expression: |-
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
    - name: likes
      expression: |-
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
    # The parts of the object that have labels and annotations, its pods' first.
    # The outer list has the new object's, then on an update the old one's. A CRD with no schema can store a null.
    - name: parts
      expression: |-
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
    - name: pod
      expression: variables.parts[0][0]
    - name: locked
      expression: "'dblock.dev/lock' in variables.pod.label || 'dblock.dev/elect' in variables.pod.label"
    # Only what is new is checked, so that a stored object can be scaled, finalized and deleted. But when a
    # template's lock changes, the same label outside the template may have become a mistake.
    - name: checkAll
      expression: >-
        oldObject == null || !(request.kind.kind in ['Pod', 'Job', 'DBLock']) &&
        ['dblock.dev/lock', 'dblock.dev/elect'].exists(name, variables.pod.label[?name] != variables.parts[1][0].label[?name])
    # For each part and each type of key, the keys to check.
    - name: keys
      expression: >-
        variables.parts[0].map(part, ['label', 'annotation'].map(sort,
          part[sort].filter(name, name.lowerAscii().startsWith('db') && name.lowerAscii().matches('^dblock[.]dev/|^db-?lock([^/]*/|[.]dev[-._])(locks?|elect)$') &&
            (variables.checkAll || !variables.parts[1].exists(old, old.path == part.path && name in old[sort] && old[sort][name] == part[sort][name])))
          .map(name, {'part': dyn(part), 'sort': dyn(sort), 'name': dyn(name), 'value': dyn(part[sort][name]),
            'id': dyn(sort + ' ' + (name.startsWith('dblock.dev/run-') ? 'dblock.dev/run-' : name))})))
        .map(types, types[0] + types[1])
    # A template that was stored with a mistake goes on making pods and Jobs, unless they would run unguarded.
    - name: fromTemplate
      expression: >-
        oldObject == null && object.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion in ['batch/v1', 'apps/v1']) &&
        object.metadata.?annotations[?'cronjob.kubernetes.io/instantiate'] != optional.of('manual')
    - name: checked
      expression: >-
        variables.fromTemplate && variables.locked ? [] :
        variables.keys[0] + variables.keys[?1].orValue([]) + variables.keys[?2].orValue([])
    # A known key passes in one of its places, as a repeat of what its pods have, or as an annotation that an owner may have copied.
    - name: mistakes
      expression: >-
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
    - name: mistake
      expression: variables.mistakes[0]
    - name: meant
      expression: >-
        [variables.mistake.name.lowerAscii().find('[^/]*$')].map(typed,
          ['label', 'annotation'].map(sort, sort + ' dblock.dev/' + typed).filter(id, id in variables.places) +
          variables.likes.filter(like, typed.matches(like[1])).map(like, like[0]))[0]
    - name: advice
      expression: >-
        variables.mistake.id in variables.places ? (
          variables.mistake.part.path != variables.pod.path &&
          variables.places[variables.mistake.id].exists(place, place in ['a pod', 'a pod that has the label dblock.dev/lock or dblock.dev/elect']) ?
            'Move it to ' + variables.pod.path + '.' + variables.mistake.sort + 's, or remove it' :
            'It goes on ' + variables.places[variables.mistake.id].join(', or on ')) :
        size(variables.meant) > 0 && size(variables.places[variables.meant[0]]) > 0 ?
          'Did you mean the ' + variables.meant[0] + '? It goes on ' + variables.places[variables.meant[0]].join(', or on ') :
          'Remove it. The terms of a lock are fields of its DBLock: see kubectl explain dblock.spec'
    # Argo fills in its expressions, and the result is checked on the pod.
    - name: final
      expression: variables.checked.filter(k, request.kind.group != 'argoproj.io' || !k.value.contains('{{'))
  validations:
    - expression: size(variables.mistakes) == 0
      messageExpression: >-
        'the ' + string(variables.mistake.sort) + ' ' + string(variables.mistake.name) + ' in ' + string(variables.mistake.part.path) +
        ' does nothing. ' + string(variables.advice)
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/priority').map(k, k.value.trim()).all(text,
          text.matches(r'^[+-]?0*[0-9]{1,10}$') && int(text) >= -2147483648 && int(text) <= 2147483647)
      message: the annotation dblock.dev/priority must be a whole number from -2147483648 to 2147483647
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/wait-timeout-seconds').map(k, k.value.trim()).all(text,
          text.matches(r'^[+]?0*[1-9][0-9]{0,9}$') && int(text) >= -2147483648 && int(text) <= 2147483647)
      message: the annotation dblock.dev/wait-timeout-seconds must be a whole number from 1 to 2147483647
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/id').map(k, k.value.trim()).all(text,
          text.matches(r'^[^\x00]{1,253}$'))
      message: the annotation dblock.dev/id must be text of 1 to 253 characters, with no NUL
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/outcome').map(k, k.value.trim()).all(text,
          text.matches(r'(?i)^(succeeded|failed|timedout)$'))
      message: the annotation dblock.dev/outcome must be Succeeded, Failed or TimedOut
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/ignore-other-gates').map(k, k.value.trim()).all(text,
          text.matches(r'(?i)^(true|false)$'))
      message: the annotation dblock.dev/ignore-other-gates must be "true" or "false"
    - expression: >-
        variables.final.filter(k, k.id == 'annotation dblock.dev/hold-for').map(k, k.value.trim()).all(text,
          text.matches(r'^[A-Za-z][-A-Za-z0-9.]*$'))
      message: the annotation dblock.dev/hold-for must be a kind of owner, such as Workflow or PipelineRun
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-keys
spec:
  policyName: dblock-keys
  validationActions: [Deny]
