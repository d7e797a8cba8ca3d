{{- /* The controller can write nothing in a namespace that it doesn't serve, so admission has to say it. */ -}}
{{- with include "dblock.namespaces" . | fromJsonArray }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dblock-unserved
  {{ include "dblock.labels" (list $) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    resourceRules:
      - {apiGroups: [dblock.dev], apiVersions: ["*"], resources: [dblocks], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [CREATE]}
  variables:
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template
  validations:
    - expression: >-
        request.kind.kind != 'DBLock' &&
        !['dblock.dev/lock', 'dblock.dev/elect'].exists(label, variables.pod.?metadata.?labels[?label].hasValue())
      messageExpression: >-
        'dblock does not serve the namespace ' + request.namespace + ', so nothing here gets a lock. Add it to the namespaces of its chart'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dblock-unserved
  {{ include "dblock.labels" (list $) }}
spec:
  policyName: dblock-unserved
  validationActions: [Warn]
{{- end }}
