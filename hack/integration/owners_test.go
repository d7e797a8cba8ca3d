package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

// system is a kind of owner, with statuses as its own API documents them. No controller of it runs here.
type system struct {
	schema.GroupVersionKind
	// going is a status that is no end, however much it looks like one.
	going, succeeded, failed string
	skips                    bool
}

func conditions(pairs ...string) string {
	var all []keys
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, keys{"type": pairs[i], "status": pairs[i+1]})
	}
	return toJSON(map[string][]keys{"conditions": all})
}

var (
	workflow = system{
		GroupVersionKind: schema.GroupVersionKind{Group: "argoproj.io", Version: "v1alpha1", Kind: "Workflow"},
		going:            `{"phase": "Running", "conditions": [{"type": "PodRunning", "status": "False"}]}`,
		succeeded:        `{"phase": "Succeeded", "conditions": [{"type": "Completed", "status": "True"}]}`,
		failed:           `{"phase": "Error", "conditions": [{"type": "Completed", "status": "True"}]}`,
	}
	pipelineRun = system{
		GroupVersionKind: schema.GroupVersionKind{Group: "tekton.dev", Version: "v1", Kind: "PipelineRun"}, skips: true,
		going: conditions("Succeeded", "Unknown"), succeeded: conditions("Succeeded", "True"), failed: conditions("Succeeded", "False"),
	}
	jobSet = system{
		GroupVersionKind: schema.GroupVersionKind{Group: "jobset.x-k8s.io", Version: "v1alpha2", Kind: "JobSet"}, skips: true,
		going: conditions("StartupPolicyCompleted", "True"), succeeded: conditions("Completed", "True"), failed: conditions("Failed", "True"),
	}
	sparkApplication = system{
		GroupVersionKind: schema.GroupVersionKind{Group: "sparkoperator.k8s.io", Version: "v1beta2", Kind: "SparkApplication"},
		going:            `{"applicationState": {"state": "SUBMISSION_FAILED"}}`,
		succeeded:        `{"applicationState": {"state": "COMPLETED"}}`,
		failed:           `{"applicationState": {"state": "FAILED"}}`,
	}
	taskRun = system{GroupVersionKind: pipelineRun.GroupVersion().WithKind("TaskRun")}
	// The controller has no right to read this one.
	rollout = system{
		GroupVersionKind: schema.GroupVersionKind{Group: "example.org", Version: "v1", Kind: "Rollout"},
		going:            conditions("Finished", "False"), succeeded: conditions("Finished", "True"),
	}

	namedSystems = []system{workflow, pipelineRun, jobSet, sparkApplication}
)

var installSystems = sync.OnceValue(func() error {
	var crds []string
	for _, s := range append([]system{taskRun, rollout}, namedSystems...) {
		crds = append(crds, looseCRD(s.Group, s.Version, s.Kind))
	}
	return installCRDs(cluster, crds)
})

// looseCRD is the manifest of a kind that takes any fields.
func looseCRD(group, version, kind string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: %[1]ss.%[2]s, annotations: {api-approved.kubernetes.io: unapproved}},
		spec: {group: %[2]s, scope: Namespaced, names: {plural: %[1]ss, kind: %[3]s}, versions: [{name: %[4]s, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind), group, kind, version)
}

func installCRDs(cluster *kubetest.Cluster, crds []string) error {
	manifest := "---\n" + strings.ReplaceAll(strings.Join(crds, "\n---\n"), "\t", " ")
	if _, err := cluster.Kubectl(context.Background(), manifest, "create", "--validate=false", "-f", "-"); err != nil {
		return err
	}
	_, err := cluster.Kubectl(context.Background(), manifest, "wait", "--for=condition=Established", "--timeout", patience.String(), "-f", "-")
	return err
}

// createOwner takes options for its annotations and its own owner.
func (e *env) createOwner(s system, name string, opts ...podOption) *unstructured.Unstructured {
	e.Helper()
	e.must(installSystems())
	owner, template := &unstructured.Unstructured{}, newTemplate("", opts)
	owner.SetGroupVersionKind(s.GroupVersionKind)
	owner.SetName(name)
	owner.SetAnnotations(template.Annotations)
	owner.SetOwnerReferences(template.OwnerReferences)
	e.eventually(func() error { return e.client.Create(e.Context(), owner) })
	return owner
}

func (e *env) setStatus(owner *unstructured.Unstructured, status string) {
	e.Helper()
	e.patch(owner, toJSON(map[string]json.RawMessage{"status": json.RawMessage(status)}))
}

func (e *env) ownedBy(owner client.Object) podOption {
	kind, err := e.client.GroupVersionKindFor(owner)
	e.must(err)
	return func(pod *corev1.PodTemplateSpec) {
		pod.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
		}}
	}
}

func holdFor(kind string) podOption { return annotated(v1alpha1.AnnotationHoldFor, kind) }

// step creates a pod on the lock orders, which is to share its owner's turn.
func (e *env) step(owner *unstructured.Unstructured, name string, opts ...podOption) *corev1.Pod {
	e.Helper()
	pod := newPod(name, orders, append([]podOption{e.ownedBy(owner), holdFor(owner.GetKind())}, opts...)...)
	e.share(nameOf(owner), "pod/"+name)
	e.create(pod)
	return pod
}

func nameOf(owner *unstructured.Unstructured) string {
	return strings.ToLower(owner.GetKind()) + "/" + owner.GetName()
}
