package integration

import (
	"fmt"
	"path"
	"strings"
)

const frozenPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: [%[2]s], resourceNames: [%[3]s], operations: [UPDATE]}]
  validations: [{expression: "false", message: "this object is frozen"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

// freeze has the API server refuse every update of an object, or of its subresource if one is named.
func (e *env) freeze(resource, name, subresource string) (thaw func()) {
	e.Helper()
	policy := fmt.Sprintf(frozenPolicy, e.namespace, path.Join(resource, subresource), name)
	set := func(verb string, frozen bool) {
		_, err := e.cluster.Kubectl(e.Context(), policy, verb, "-f", "-")
		e.must(err)
		e.eventually(func() error {
			_, err := e.kubectl("patch", resource, name, "--subresource="+subresource, "--dry-run=server", "--type=merge", "-p", "{}")
			switch {
			case frozen && err == nil:
				return fmt.Errorf("%s/%s can still be updated", resource, name)
			case frozen && strings.Contains(err.Error(), "this object is frozen"):
				return nil
			}
			return err
		})
	}
	set("apply", true)
	return func() { set("delete", false) }
}
