package integration

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

// flows is a kind of owner in an API group of one test's own, whose versions it can retire.
type flows struct {
	*env
	group  string
	client dynamic.Interface
}

func (e *env) installFlows() flows {
	e.Helper()
	client, err := dynamic.NewForConfig(e.cluster.Config)
	e.must(err)
	f := flows{env: e, group: e.namespace + ".example.org", client: client}
	f.apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: flows},
		rules: [{apiGroups: [%s], resources: [flows], verbs: [get, list, watch]}]}`, f.group))
	_, err = e.kubectl("create", "rolebinding", "flows", "--role=flows", "--user="+kubetest.ControllerUser)
	e.must(err)
	f.serve("v1")
	return f
}

func (f flows) apply(manifest string) {
	f.Helper()
	_, err := f.cluster.Kubectl(f.Context(), "---\n"+strings.ReplaceAll(manifest, "\t", " "), "apply", "-n", f.namespace, "--validate=false", "-f", "-")
	f.must(err)
}

func (f flows) at(version string) dynamic.ResourceInterface {
	return f.client.Resource(schema.GroupVersionResource{Group: f.group, Version: version, Resource: "flows"}).Namespace(f.namespace)
}

// serve has the API server serve this version and no other, or none given "".
func (f flows) serve(version string) {
	f.Helper()
	const anything = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	f.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: flows.%[1]s},
		spec: {group: %[1]s, scope: Namespaced, names: {plural: flows, kind: Flow},
		versions: [{name: v1, served: %[2]t, storage: true, %[4]s}, {name: v2, served: %[3]t, storage: false, %[4]s}]}}`,
		f.group, version == "v1", version == "v2", anything))
	for _, each := range []string{"v1", "v2"} {
		f.eventually(func() error {
			_, err := f.at(each).List(f.Context(), metav1.ListOptions{})
			if each == version {
				return err
			} else if !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s is still served", each)
			}
			return nil
		})
	}
}

// start creates an owner whose pods share a turn, though they don't say so themselves.
func (f flows) start(version, name string) *unstructured.Unstructured {
	f.Helper()
	owner := &unstructured.Unstructured{}
	owner.SetGroupVersionKind(schema.GroupVersionKind{Group: f.group, Version: version, Kind: "Flow"})
	owner.SetName(name)
	owner.SetAnnotations(keys{v1alpha1.AnnotationHoldFor: "Flow"})
	owner, err := f.at(version).Create(f.Context(), owner, metav1.CreateOptions{})
	f.must(err)
	return owner
}

// runStep runs one pod of an owner to its end, and returns its token.
func (f flows) runStep(owner *unstructured.Unstructured, name string) int64 {
	f.Helper()
	f.share(nameOf(owner), "pod/"+name)
	f.create(newPod(name, orders, f.ownedBy(owner)))
	run := f.awaitStart("pod/" + name)
	f.exit(run, 0)
	return run.Token
}

func TestARunKeepsItsTurnWhenItsOwnersVersionIsRetired(t *testing.T) {
	e := setup(t)
	f := e.installFlows()
	e.create(newLock(orders))
	owner := f.start("v1", "deploy")
	token := f.runStep(owner, "first")
	e.awaitHoldersNote(orders, "between steps")
	e.enqueue(newJob("next", orders))

	f.serve("")
	e.awaitHoldersNote(orders, "does not serve the kind Flow")
	f.serve("v2")
	e.awaitHoldersNote(orders, "between steps")
	// The garbage collector may delete a pod that names its owner by a retired version.
	owner.SetAPIVersion(f.group + "/v2")
	if second := f.runStep(owner, "second"); second != token {
		t.Errorf("the second step has the token %d, after %d", second, token)
	}
	e.wantNoStart("job/next")
	e.must(f.at("v2").Delete(e.Context(), "deploy", metav1.DeleteOptions{}))
	e.exit(e.awaitStart("job/next"), 0)
}

func TestALaterRunSharesATurnAfterItsOwnersVersionIsRetired(t *testing.T) {
	e := setup(t)
	f := e.installFlows()
	e.create(newLock(orders))
	f.runStep(f.start("v1", "earlier"), "first")
	e.must(f.at("v1").Delete(e.Context(), "earlier", metav1.DeleteOptions{}))
	e.awaitQueue(orders, "")

	f.serve("v2")
	later := f.start("v2", "later")
	if one, other := f.runStep(later, "one"), f.runStep(later, "other"); one != other {
		t.Errorf("its steps have the tokens %d and %d", one, other)
	}

	// An owner that goes with its CRD has been seen to go.
	e.enqueue(newJob("next", orders))
	e.awaitHoldersNote(orders, "between steps")
	// The watch on the new version begins a few seconds after the old one has failed.
	e.wantNoStartFor(6*grace, "job/next")
	_, err := e.kubectl("delete", "crd", "flows."+f.group)
	e.must(err)
	e.awaitStart("job/next")
}
