//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

const (
	gateLine  = "schedulingGates: [{name: dblock.dev/lock}]"
	labelLine = "labels: {dblock.dev/lock: NAME-OF-A-DBLOCK}"
)

var otherGate = corev1.PodSchedulingGate{Name: "example.com/quota"}

// A workload is an object of a kind that the policies cover.
type workload struct {
	client.Object
	// path leads to the pod in the manifest, and pod is that part of Object.
	path string
	pod  *corev1.PodSpec
}

// everyKind wraps a pod template in each such kind. None of them starts a pod.
func everyKind(template corev1.PodTemplateSpec) []workload {
	name := metav1.ObjectMeta{Name: "work"}
	pod, job := newPod("work", *template.DeepCopy()), newJob("work", *template.DeepCopy())
	job.Spec.Suspend = new(true)
	cron := &batchv1.CronJob{ObjectMeta: name, Spec: batchv1.CronJobSpec{
		Schedule: "@yearly", Suspend: new(true), JobTemplate: batchv1.JobTemplateSpec{Spec: *job.Spec.DeepCopy()},
	}}

	server := template.DeepCopy()
	server.Spec.RestartPolicy = corev1.RestartPolicyAlways
	metav1.SetMetaDataLabel(&server.ObjectMeta, "app", "work")
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "work"}}
	deployment := &appsv1.Deployment{ObjectMeta: name, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32), Selector: selector, Template: *server.DeepCopy(),
	}}
	set := &appsv1.StatefulSet{ObjectMeta: name, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32), Selector: selector, Template: *server,
	}}
	return []workload{
		{pod, "", &pod.Spec},
		{job, "spec.template.", &job.Spec.Template.Spec},
		{cron, "spec.jobTemplate.spec.template.", &cron.Spec.JobTemplate.Spec.Template.Spec},
		{deployment, "spec.template.", &deployment.Spec.Template.Spec},
		{set, "spec.template.", &set.Spec.Template.Spec},
	}
}

func labelOnly(otherGates ...corev1.PodSchedulingGate) corev1.PodTemplateSpec {
	template := newTemplate("orders")
	template.Spec.SchedulingGates = otherGates
	return template
}

func (ns *namespace) tryCreate(object client.Object) error {
	return ns.api.Create(ns.t.Context(), object, client.DryRunAll)
}

func (ns *namespace) tryPatch(object client.Object, patch string) error {
	return ns.api.Patch(ns.t.Context(), object.DeepCopyObject().(client.Object),
		client.RawPatch(types.MergePatchType, []byte(patch)), client.DryRunAll)
}

// wantVerdict checks that err is a refusal with these words or, with no words, nil.
func wantVerdict(t *testing.T, what string, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %v, want %q", what, err, words)
	}
}

// awaitRefusals waits until a label without a gate is refused in every kind. A
// change of policy takes a moment to reach the API server.
func (ns *namespace) awaitRefusals() {
	ns.t.Helper()
	for _, w := range everyKind(labelOnly()) {
		ns.eventually(func() error {
			object := w.DeepCopyObject().(client.Object)
			err := ns.api.Create(context.Background(), object, client.DryRunAll)
			if err != nil && strings.Contains(err.Error(), gateLine) {
				return nil
			}
			return errors.Join(fmt.Errorf("a %T with no gate is not refused for that", object), err)
		})
	}
}

func TestPolicyOnNewObjects(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitRefusals()

	gateOnly, empty, foreign := newTemplate("orders"), newTemplate("orders"), newTemplate("")
	gateOnly.Labels = nil
	empty.Labels[v1alpha1.LabelLock] = ""
	foreign.Labels = map[string]string{"app": "work"}
	foreign.Spec.SchedulingGates = []corev1.PodSchedulingGate{otherGate}

	for name, test := range map[string]struct {
		template corev1.PodTemplateSpec
		refusal  string
	}{
		"label and gate":        {newTemplate("orders"), ""},
		"neither":               {newTemplate(""), ""},
		"others' label, gate":   {foreign, ""},
		"label only":            {labelOnly(), "under PATHspec: " + gateLine},
		"label, another's gate": {labelOnly(otherGate), "under PATHspec: " + gateLine},
		"gate only":             {gateOnly, "under PATHmetadata: " + labelLine},
		"empty label":           {empty, "the label dblock.dev/lock is empty"},
	} {
		for _, w := range everyKind(test.template) {
			wantVerdict(t, fmt.Sprintf("%T, %s", w.Object, name), ns.tryCreate(w.Object), strings.Replace(test.refusal, "PATH", w.path, 1))
		}
	}

	for _, w := range everyKind(newTemplate(""))[1:] {
		w.SetLabels(map[string]string{v1alpha1.LabelLock: "orders"})
		wantVerdict(t, fmt.Sprintf("%T, label outside the template", w.Object), ns.tryCreate(w.Object), "Move it to "+w.path+"metadata.labels")
	}
}

func TestPolicyOnUpdates(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitRefusals()

	// The lock does not exist, so the pod stays gated.
	kinds := everyKind(newTemplate("orders"))
	for _, w := range kinds {
		ns.create(w.Object)
		wantVerdict(t, fmt.Sprintf("%T, a finalizer", w.Object), ns.tryPatch(w.Object, `{"metadata":{"finalizers":["example.com/keep"]}}`), "")
	}
	pod, job, deployment := kinds[0].Object, kinds[1].Object, kinds[3].Object
	plain := newPod("plain", newTemplate(""))
	ns.create(plain)
	// Under a request, a Job's pod has a generated name and the finalizer, and not the lock's label.
	ofJob := newPod("of-job", newTemplate(""))
	ofJob.GenerateName, ofJob.Labels = "of-", map[string]string{"app": "work"}
	ns.create(ofJob)
	joined := newPod("joined", newTemplate("orders"))
	joined.GenerateName, joined.Labels["app"] = "of-", "work"
	ns.create(joined)
	held := func(labels string) string {
		return `{"metadata":{"finalizers":["dblock.dev/held"],"labels":` + labels + `}}`
	}

	label := func(value string) string { return `{"metadata":{"labels":{"dblock.dev/lock":` + value + `}}}` }
	const noGates = `{"spec":{"schedulingGates":null}}`
	for name, test := range map[string]struct {
		object         client.Object
		patch, refusal string
	}{
		"opening the gate":           {pod, noGates, ""},
		"changing the label":         {pod, label(`"other"`), "can't be changed or removed"},
		"removing the label":         {pod, label("null"), "can't be changed or removed"},
		"adding the label late":      {plain, label(`"orders"`), "past the scheduling gate"},
		"adding another label":       {plain, `{"metadata":{"labels":{"app":"work"}}}`, ""},
		"leaving a Job":              {ofJob, `{"metadata":{"labels":{"app":null}}}`, ""},
		"leaving a Job that holds":   {ofJob, held(`{"app":null}`), "would start another pod beside it"},
		"relabelling while held":     {ofJob, held(`{"app":"debug"}`), "would start another pod beside it"},
		"leaving a Job at the gate":  {joined, `{"metadata":{"labels":{"app":null}}}`, ""},
		"leaving a Job that joined":  {joined, `{"metadata":{"annotations":{"dblock.dev/part-of":"a"},"labels":{"app":null}}}`, "would start another pod beside it"},
		"labelling while held":       {ofJob, held(`{"team":"shop"}`), ""},
		"setting a Job's deadline":   {job, `{"spec":{"activeDeadlineSeconds":1}}`, ""},
		"changing a template's lock": {deployment, `{"spec":{"template":` + label(`"other"`) + `}}`, ""},
		"ungating a template":        {deployment, `{"spec":{"template":` + noGates + `}}`, gateLine},
		"unlabelling a template":     {deployment, `{"spec":{"template":` + label("null") + `}}`, labelLine},
	} {
		wantVerdict(t, name, ns.tryPatch(test.object, test.patch), test.refusal)
	}
}

// applyMutatingOverlay returns its directory, once it is in effect.
func (ns *namespace) applyMutatingOverlay() string {
	ns.t.Helper()
	version := "v1beta1"
	if strings.Contains(ns.kubectl("get", "--raw=/apis/admissionregistration.k8s.io/v1"), "MutatingAdmissionPolicy") {
		version = "v1"
	}
	overlay := filepath.Join(cluster.Root, "config", "mutating", version)
	ns.kubectl("apply", "--kustomize", overlay)
	ns.eventually(func() error { return ns.tryCreate(newPod("work", labelOnly())) })
	return overlay
}

func TestARequestsJobKeepsItsReplacementPolicyUntilItHasFinished(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitRefusals()
	request, template := newRequest("upgrade", "schema"), newTemplate("")
	template.Labels, template.Spec.SchedulingGates = nil, nil
	job := newJob("upgrade", template)
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	ns.create(request, job)
	ns.awaitLock("upgrade", inPhase(v1alpha1.PhaseAcquired))
	ns.awaitPods("job/upgrade", 1, running)

	const edit = `{"spec": {"podReplacementPolicy": "TerminatingOrFailed"}}`
	wantVerdict(t, "an edit under a pod", ns.tryPatch(job, edit), "podReplacementPolicy: Failed")
	wantVerdict(t, "another edit", ns.tryPatch(job, `{"spec": {"activeDeadlineSeconds": 600}}`), "")
	ns.finish("job/upgrade", 0)
	ns.eventually(func() error { return ns.tryPatch(job, edit) })
}

// Not parallel: while the overlay is on, no label is refused for lack of a gate.
func TestMutatingOverlayMakesTheLabelEnough(t *testing.T) {
	ns := newNamespace(t)
	overlay := ns.applyMutatingOverlay()
	t.Cleanup(func() {
		_, err := cluster.Kubectl.Run(context.Background(), "delete", "--kustomize", overlay)
		ns.must(err)
		ns.awaitRefusals()
	})

	gate := corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate}
	twice := labelOnly()
	twice.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "MODE", Value: "default"}, {Name: "MODE", Value: "chosen"}}
	for name, test := range map[string]struct {
		template corev1.PodTemplateSpec
		want     []corev1.PodSchedulingGate
	}{
		"label only":            {labelOnly(), []corev1.PodSchedulingGate{gate}},
		"label, another's gate": {labelOnly(otherGate), []corev1.PodSchedulingGate{otherGate, gate}},
		"label and gate":        {newTemplate("orders"), []corev1.PodSchedulingGate{gate}},
		"a variable twice":      {twice, []corev1.PodSchedulingGate{gate}},
		"neither":               {newTemplate(""), nil},
	} {
		for _, w := range everyKind(test.template) {
			if err := ns.tryCreate(w.Object); err != nil || !slices.Equal(w.pod.SchedulingGates, test.want) {
				t.Errorf("%T, %s: got the gates %v and the error %v, want %v", w.Object, name, w.pod.SchedulingGates, err, test.want)
			}
		}
	}

	for _, gates := range [][]corev1.PodSchedulingGate{nil, {otherGate}} {
		for _, w := range everyKind(labelOnly(gates...))[1:] {
			ns.create(w.Object)
			path := "/" + strings.ReplaceAll(w.path, ".", "/") + "metadata/labels/dblock.dev~1lock"
			ns.eventually(func() error {
				w.pod.SchedulingGates = nil
				return ns.api.Patch(t.Context(), w.Object, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op": "remove", "path": %q}]`, path)))
			})
			if !slices.Equal(w.pod.SchedulingGates, gates) {
				t.Errorf("%T has the gates %v without its label, want %v", w.Object, w.pod.SchedulingGates, gates)
			}
			ns.delete(w.Object)
			ns.awaitGone(w.Object)
		}
	}

	ns.create(newLock("orders"), newJob("job", labelOnly()), newPod("pod", labelOnly()))
	ns.awaitLock("orders", func(s v1alpha1.DBLockStatus) bool { return s.Holder != "" && len(s.Queue) == 1 })
	for range 2 {
		ns.finish("*", 0)
	}
	ns.judge(ns.awaitPods("*", 2, succeeded)...)
}
