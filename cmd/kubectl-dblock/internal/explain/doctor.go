package explain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

type level string

const (
	levelOK      level = "ok"
	levelNote    level = "note"
	levelProblem level = "problem"
)

type finding struct {
	Check   string `json:"check"`
	Level   level  `json:"level"`
	Message string `json:"message"`
}

type diagnosis struct {
	Findings []finding `json:"findings"`
}

func (d *diagnosis) add(check string, l level, format string, args ...any) {
	d.Findings = append(d.Findings, finding{check, l, fmt.Sprintf(format, args...)})
}

// failed records an error, if there is one. Forbidden is only a note, since it
// shows that the caller lacks a right, and not that the installation is broken.
func (d *diagnosis) failed(check string, err error) bool {
	if apierrors.IsForbidden(err) {
		d.add(check, levelNote, "not checked: %v", err)
	} else if err != nil {
		d.add(check, levelProblem, "%v", err)
	}
	return err != nil
}

func (d *diagnosis) Text() string {
	var out strings.Builder
	for _, f := range d.Findings {
		render.Sayf(&out, "%-8s %-11s %s", f.Level, f.Check, f.Message)
	}
	return out.String()
}

// Doctor checks the CRD, policies, controllers, databases, labels and pods.
func Doctor(ctx context.Context, c *cluster.Client) (_ render.Report, healthy bool) {
	d := &diagnosis{}
	dblocks, listErr := c.DBLocks(ctx)
	if meta.IsNoMatchError(listErr) {
		d.add("crd", levelProblem, "the DBLock CRD is not installed: apply install.yaml or the chart")
	} else if !d.failed("crd", listErr) {
		d.add("crd", levelOK, "installed, with %d DBLocks", len(dblocks))
	}
	examinePolicies(ctx, c, d)

	all, err := findControllers(ctx, c)
	if !d.failed("controller", err) {
		d.judgeControllers(all, c.Namespace, len(dblocks) > 0)
	}
	pods, err := c.Pods(ctx, func(pod *corev1.Pod) bool { return objects.AtGate(pod) || objects.Unguarded(pod) })
	d.judgeNamespaces(all, dblocks, pods)
	d.judgeDBLocks(dblocks, time.Now())
	d.judgeMutexes(dblocks)
	examineKeys(ctx, c, d)
	if !d.failed("pods", err) && !apierrors.IsForbidden(listErr) {
		d.judgePods(pods, dblocks, time.Now())
	}
	return d, !slices.ContainsFunc(d.Findings, func(f finding) bool { return f.Level == levelProblem })
}

func examinePolicies(ctx context.Context, c *cluster.Client, d *diagnosis) {
	exists := func(kind, name string) error {
		var errs []error
		for _, kind := range []string{kind, kind + "Binding"} {
			mapping, err := c.RESTMapper().RESTMapping(schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: kind})
			if err == nil {
				var object metav1.PartialObjectMetadata
				object.SetGroupVersionKind(mapping.GroupVersionKind)
				err = c.Get(ctx, client.ObjectKey{Name: name}, &object)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
	missing := func(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }
	for _, name := range []string{"dblock-pods", "dblock-templates", "dblock-keys"} {
		if err := exists("ValidatingAdmissionPolicy", name); missing(err) {
			d.add("policies", levelProblem, "the validating policy %s or its binding is missing, so a pod with a mistake in its label or gate can run unguarded: reinstall dblock", name)
		} else if !d.failed("policies", err) {
			d.add("policies", levelOK, "the validating policy %s is bound", name)
		}
	}
	if err := exists("MutatingAdmissionPolicy", "dblock-gate"); missing(err) {
		d.add("policies", levelNote, "no mutating policy, so pods need the gate as well as the label")
	} else if !d.failed("policies", err) {
		d.add("policies", levelOK, "the mutating policy adds the gate to labelled pods")
	}
}

func (d *diagnosis) judgeDBLocks(dblocks []v1alpha1.DBLock, now time.Time) {
	working := map[string]int{}
	for _, dblock := range dblocks {
		name, state := dblock.Namespace+"/"+dblock.Name, objects.Ready(&dblock)
		switch {
		case state == objects.Unseen && now.Sub(dblock.CreationTimestamp.Time) < 5*time.Second:
			d.add("controller", levelNote, "DBLock %s is new, and has no status yet", name)
		case state == objects.Unseen:
			d.add("controller", levelProblem, "DBLock %s: %s", name, state.Message)
		case dblock.Status.Pause != nil && state.Reason == v1alpha1.ReasonPaused:
			d.add("controller", levelNote, "DBLock %s is %s", name, state.Message)
			working[dblock.Status.Database]++
		case state.Status == metav1.ConditionTrue || objects.Queued(state.Reason):
			working[dblock.Status.Database]++
		case !dblock.Status.Phase.Final() && state.Reason != v1alpha1.ReasonWaitingForWorkload:
			d.add("databases", levelProblem, "DBLock %s: %s", name, state.Message)
		}
		for _, holder := range dblock.Status.Holders {
			if holder.Message != "" {
				d.add("holders", levelNote, "DBLock %s is held by %s: %s", name, holder, holder.Message)
			}
		}
	}
	for _, address := range slices.Sorted(maps.Keys(working)) {
		d.add("databases", levelOK, "%s serves %d DBLocks", address, working[address])
	}
}

// seenWithin is how long a busy controller may take to say something on a gated pod.
const seenWithin = 30 * time.Second

func (d *diagnosis) judgePods(pods []corev1.Pod, dblocks []v1alpha1.DBLock, now time.Time) {
	locks := map[client.ObjectKey]bool{}
	for _, dblock := range dblocks {
		locks[client.ObjectKeyFromObject(&dblock)] = true
	}
	before := len(d.Findings)
	for _, pod := range pods {
		name, lock := pod.Namespace+"/"+pod.Name, pod.Labels[v1alpha1.LabelLock]
		switch state := objects.AcquiredCondition(&pod); {
		case objects.Unguarded(&pod):
			d.add("pods", levelProblem, "pod %s has the label but did not wait at the gate, so it runs unguarded: add the gate and recreate it", name)
		case lock == "":
			d.add("pods", levelProblem, "pod %s is gated and has no label %s, so it waits for ever", name, v1alpha1.LabelLock)
		case !locks[client.ObjectKey{Namespace: pod.Namespace, Name: lock}] && state.Reason != v1alpha1.ReasonRequestEnded:
			cure := "check the name, or create it"
			if near := nearLock(dblocks, pod.Namespace, lock); near != "" {
				cure = "did you mean " + near + "?"
			}
			d.add("pods", levelProblem, "pod %s is gated on %s, and there is no such lock: %s", name, lock, cure)
		case state == objects.Unseen && now.Sub(pod.CreationTimestamp.Time) > seenWithin, slices.Contains([]string{
			v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonNotElectable, v1alpha1.ReasonAdmissionRefused, v1alpha1.ReasonRepeatedError,
			v1alpha1.ReasonOwnerNotFound, v1alpha1.ReasonOwnerUnreadable, v1alpha1.ReasonOnceRefused, v1alpha1.ReasonOtherTerms, v1alpha1.ReasonRequestEnded,
		}, state.Reason):
			d.add("pods", levelProblem, "pod %s: %s", name, state.Message)
		}
	}
	doubtful := slices.ContainsFunc(d.Findings, func(f finding) bool {
		return f.Check == "namespaces" || f.Check == "labels" && f.Level == levelProblem
	})
	if len(d.Findings) == before && !doubtful {
		d.add("pods", levelOK, "none is unguarded, and the %d at the gate each have a lock", len(pods))
	}
}
