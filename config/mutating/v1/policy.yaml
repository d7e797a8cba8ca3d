apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: dblock-gate
spec:
  failurePolicy: Fail
  # Another admission step may be what adds the label.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      # Pods and Jobs can't gain a gate later.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [CREATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [cronjobs]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: labelled-but-not-gated
      expression: >-
        [request.kind.kind == 'Pod' ? dyn(object) :
         request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template :
         dyn(object).spec.template].exists(pod,
          pod.?metadata.?labels[?'dblock.dev/lock'].hasValue() &&
          !pod.?spec.?schedulingGates.orValue([]).exists(g, g.name == 'dblock.dev/lock'))
  variables:
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template
    - name: path
      expression: >-
        (request.kind.kind == 'Pod' ? '' : request.kind.kind == 'CronJob' ? '/spec/jobTemplate/spec/template' : '/spec/template') +
        '/spec/schedulingGates'
  mutations:
    # An ApplyConfiguration would refuse a pod that names one variable twice, which Kubernetes allows.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(variables.pod.spec.schedulingGates) ?
            [JSONPatch{op: 'add', path: variables.path + '/-', value: {'name': 'dblock.dev/lock'}}] :
            [JSONPatch{op: 'add', path: variables.path, value: [{'name': 'dblock.dev/lock'}]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: dblock-gate
spec:
  policyName: dblock-gate
