{{/* Generated from config/mutating/v1 by make generate. DO NOT EDIT. */}}
{{- $version := include "dblock.mutatingVersion" . }}
{{- if $version }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-gate
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |-
      [request.kind.kind == 'Pod' ? dyn(object) :

       request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template :
       dyn(object).spec.template].exists(pod,
        pod.?metadata.?labels[?'dblock.dev/lock'].hasValue() &&
        !pod.?spec.?schedulingGates.orValue([]).exists(g, g.name == 'dblock.dev/lock'))
    name: labelled-but-not-gated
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
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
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
  mutations:
  - jsonPatch:
      expression: |-
        has(variables.pod.spec.schedulingGates) ?

          [JSONPatch{op: 'add', path: variables.path + '/-', value: {'name': 'dblock.dev/lock'}}] :
          [JSONPatch{op: 'add', path: variables.path, value: [{'name': 'dblock.dev/lock'}]}]
    patchType: JSONPatch
  reinvocationPolicy: IfNeeded
  variables:
  - expression: 'request.kind.kind == ''Pod'' ? dyn(object) : request.kind.kind ==
      ''CronJob'' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template'
    name: pod
  - expression: '(request.kind.kind == ''Pod'' ? '''' : request.kind.kind == ''CronJob''
      ? ''/spec/jobTemplate/spec/template'' : ''/spec/template'') + ''/spec/schedulingGates'''
    name: path
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-ungate
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: '[dyn(oldObject), dyn(object)].map(o, request.kind.kind == ''CronJob''
      ? o.spec.jobTemplate.spec.template : o.spec.template) .map(t, t.?metadata.?labels[?''dblock.dev/lock''].hasValue())
      == [true, false]'
    name: label-removed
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
      - cronjobs
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - deployments
      - statefulsets
  mutations:
  - jsonPatch:
      expression: 'variables.index < 0 ? [] : [JSONPatch{op: ''remove'', path: (request.kind.kind
        == ''CronJob'' ? ''/spec/jobTemplate'' : '''') + ''/spec/template/spec/schedulingGates/''
        + string(variables.index)}]'
    patchType: JSONPatch
  reinvocationPolicy: Never
  variables:
  - expression: 'request.kind.kind == ''CronJob'' ? dyn(object).spec.jobTemplate.spec.template
      : dyn(object).spec.template'
    name: template
  - expression: variables.template.?spec.?schedulingGates.orValue([]).map(g, string(g.name)).indexOf('dblock.dev/lock')
    name: index
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-gate
spec:
  policyName: dblock-gate
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{ include "dblock.labels" (list $) }}
  name: dblock-ungate
spec:
  policyName: dblock-ungate
{{- end }}
