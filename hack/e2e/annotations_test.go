//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

func annotated(template corev1.PodTemplateSpec, key, value string) corev1.PodTemplateSpec {
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, key, value)
	return template
}

func standingFor(election string, template corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	metav1.SetMetaDataLabel(&template.ObjectMeta, v1alpha1.LabelElect, election)
	return template
}

// awaitAnnotationPolicy waits until the API server enforces dblock-annotations and dblock-keys, or no longer does.
func (ns *namespace) awaitAnnotationPolicy(enforced bool) {
	ns.t.Helper()
	for _, probe := range []corev1.PodTemplateSpec{standingFor("", newTemplate("")), annotated(newTemplate(""), "dblock.dev/probe", "")} {
		ns.eventually(func() error {
			err := ns.api.Create(context.Background(), newPod("probe", probe), client.DryRunAll)
			if (err != nil) != enforced {
				return errors.Join(errors.New("the change of policy has not taken effect"), err)
			}
			return nil
		})
	}
}

func TestPolicyOnAnnotations(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitAnnotationPolicy(true)

	check := func(key, value, refusal string) {
		what := fmt.Sprintf("%s=%.20q", key, value)
		for _, w := range everyKind(annotated(newTemplate("orders"), key, value)) {
			wantVerdict(t, fmt.Sprintf("%T, %s", w.Object, what), ns.tryCreate(w.Object), refusal)
		}
		candidate := newPod("work", annotated(standingFor("orders", newTemplate("")), key, value))
		wantVerdict(t, "a candidate, "+what, ns.tryCreate(candidate), refusal)
		request := newRequest("work", "orders")
		request.Annotations = map[string]string{key: value}
		wantVerdict(t, "a request, "+what, ns.tryCreate(request), refusal)
	}
	for key, test := range map[string]struct{ good, bad []string }{
		v1alpha1.AnnotationPriority: {
			[]string{"0", "-2147483648", "2147483647", " +000000000007\n"},
			[]string{"", "high", "1.5", "1 2", "2147483648", "-2147483649", "99999999999999999999"},
		},
		v1alpha1.AnnotationWaitTimeout: {
			[]string{"1", "2147483647", "\t60 "},
			[]string{"", "0", "-1", "5m", "2147483648"},
		},
		v1alpha1.AnnotationID: {
			[]string{"42", " " + strings.Repeat("é", 253) + " "},
			[]string{"", " ", "a\x00b", strings.Repeat("x", 254)},
		},
	} {
		for _, value := range test.good {
			check(key, value, "")
		}
		for _, value := range test.bad {
			check(key, value, "the annotation "+key+" must be")
		}
	}
}

func TestAnAcquiredRequestKeepsItsID(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitAnnotationPolicy(true)
	request := newRequest("work", "orders")
	request.Annotations = map[string]string{v1alpha1.AnnotationID: "7"}
	request.Spec.Mutexes, request.Spec.LockRef = nil, &v1alpha1.LocalRef{Name: "orders"}
	const otherID = `{"metadata":{"annotations":{"dblock.dev/id":"8"}}}`
	ns.create(request)
	wantVerdict(t, "while it waits", ns.tryPatch(request, otherID), "")
	ns.create(newLock("orders"))
	ns.kubectl("wait", "dblock/work", "--for=condition=Acquired", "--timeout=2m")
	wantVerdict(t, "once it is acquired", ns.tryPatch(request, otherID), "its hold is for the id that it had")
}

func TestAPodThatWasLetInKeepsItsID(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitAnnotationPolicy(true)
	pod := newPod("work", annotated(newTemplate("orders"), v1alpha1.AnnotationID, "7"))
	ns.create(pod)
	wantVerdict(t, "at the gate", ns.tryPatch(pod, `{"metadata":{"annotations":{"dblock.dev/id":"8"}}}`), "")
	ns.create(newLock("orders"))
	ns.awaitPods("pod/work", 1, running)
	wantVerdict(t, "past the gate", ns.tryPatch(pod, `{"metadata":{"annotations":{"dblock.dev/id":"9"}}}`), "its hold is for the id that it had")
	ns.finish("pod/work", 0)
}

func TestPolicyOnElections(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.awaitAnnotationPolicy(true)
	for refusal, template := range map[string]corev1.PodTemplateSpec{
		"":                                    standingFor("orders", newTemplate("")),
		"the label dblock.dev/elect is empty": standingFor("", newTemplate("")),
		"can't be combined":                   standingFor("orders", newTemplate("orders")),
	} {
		for _, w := range everyKind(template) {
			wantVerdict(t, fmt.Sprintf("%T", w.Object), ns.tryCreate(w.Object), refusal)
		}
	}

	locked := newPod("locked", newTemplate("missing"))
	ns.create(locked)
	wantVerdict(t, "adding the label", ns.tryPatch(locked, `{"metadata":{"labels":{"dblock.dev/elect":"orders"}}}`), "can't be combined")
}

// Not parallel: it takes the policy away for a moment.
func TestObjectsOlderThanThePolicyCanBeChanged(t *testing.T) {
	ns := newNamespace(t)
	policy := func(verb string) {
		_, err := cluster.Kubectl.Run(context.Background(), verb, "--filename", filepath.Join(cluster.Root, "config/admission/annotations.yaml"),
			"--filename", filepath.Join(cluster.Root, "config/admission/keys.yaml"))
		ns.must(err)
		ns.awaitAnnotationPolicy(verb == "apply")
	}
	t.Cleanup(func() { policy("apply") })
	policy("delete")
	kinds := everyKind(annotated(standingFor("missing", newTemplate("missing")), v1alpha1.AnnotationPriority, "high"))
	for _, w := range kinds {
		ns.create(w.Object)
	}
	policy("apply")

	for _, w := range kinds {
		wantVerdict(t, fmt.Sprintf("%T, a finalizer", w.Object), ns.tryPatch(w.Object, `{"metadata":{"finalizers":["example.com/keep"]}}`), "")
	}
	for value, refusal := range map[string]string{`"5"`: "", "null": "", `"higher"`: "must be a whole number"} {
		patch := `{"metadata":{"annotations":{"dblock.dev/priority":` + value + `}}}`
		wantVerdict(t, "a pod, "+value, ns.tryPatch(kinds[0].Object, patch), refusal)
		wantVerdict(t, "a template, "+value, ns.tryPatch(kinds[3].Object, `{"spec":{"template":`+patch+`}}`), refusal)
	}
}

func TestARolloutThatWouldDeadlockIsWarnedOf(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	warnings := func(template corev1.PodTemplateSpec, replicas int32, strategy appsv1.DeploymentStrategy) (text string) {
		deployment := everyKind(template)[3].Object.(*appsv1.Deployment)
		deployment.Spec.Replicas, deployment.Spec.Strategy = &replicas, strategy
		result := clientset.AppsV1().RESTClient().Post().Namespace(ns.name).Resource("deployments").
			Param("dryRun", metav1.DryRunAll).Body(deployment).Do(t.Context())
		ns.must(result.Error())
		for _, warning := range result.Warnings() {
			text += warning.Text
		}
		return text
	}
	rolling := func(surge, unavailable string) appsv1.DeploymentStrategy {
		return appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable)),
		}}
	}
	const cure = "strategy: {type: Recreate}"
	locked, byDefault := newTemplate("orders"), appsv1.DeploymentStrategy{}
	ns.eventually(func() error {
		if text := warnings(locked, 1, byDefault); !strings.Contains(text, cure) {
			return fmt.Errorf("the default strategy gets the warning %q", text)
		}
		return nil
	})

	for name, test := range map[string]struct {
		template corev1.PodTemplateSpec
		replicas int32
		strategy appsv1.DeploymentStrategy
		warned   bool
	}{
		"standbys, one may go":  {locked, 3, rolling("1", "1"), true},
		"99% rounds down":       {locked, 1, rolling("1", "99%"), true},
		"Recreate":              {locked, 1, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}, false},
		"the one pod may go":    {locked, 1, rolling("1", "1"), false},
		"every pod may go":      {locked, 3, rolling("25%", "100%"), false},
		"no surge, so one goes": {locked, 1, rolling("0", "25%"), false},
		"no replicas":           {locked, 0, byDefault, false},
		"an election":           {standingFor("orders", newTemplate("")), 1, byDefault, false},
		"unrelated":             {newTemplate(""), 1, byDefault, false},
	} {
		if text := warnings(test.template, test.replicas, test.strategy); (text != "") != test.warned || test.warned && !strings.Contains(text, cure) {
			t.Errorf("%s: got the warning %q, want one: %t", name, text, test.warned)
		}
	}
}
