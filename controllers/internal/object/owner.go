package object

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Owner is all that is kept of an object that may own a run.
type Owner struct {
	metav1.ObjectMeta
	State
	// Failed: it says that it has finished, and not that it succeeded.
	Failed bool
}

// State is how an owner's work stands.
type State struct {
	// Over: it is finished or is being deleted, and wants no more pods.
	Over, Succeeded, Suspended bool
	// Restarts: when its one pod of its own ends, it makes a new attempt, with a new pod.
	Restarts bool
}

// System is what is known of a type of owner.
type System struct {
	// Awaited says, for people, what shows that it is finished.
	Awaited string
	// Judges: it says whether it succeeded.
	Judges bool
	// Skips: it takes a pod that succeeds without running as done.
	Skips bool
	// StopsPods: a suspension deletes its pods, and so gives up its turn. Other kinds only make no new ones.
	StopsPods bool

	state func(fields) State
}

var systems = map[ledger.Type]System{
	{Group: "argoproj.io", Kind: "Workflow"}: {
		Awaited: "its phase is Succeeded, Failed or Error", Judges: true,
		state: func(f fields) State { return ended(f.text("status", "phase"), "Succeeded", "Failed", "Error") },
	},
	{Group: "tekton.dev", Kind: "PipelineRun"}: {
		Awaited: "its condition Succeeded is True or False", Judges: true, Skips: true,
		state: func(f fields) State { return ended(f.condition("Succeeded"), "True", "False") },
	},
	{Group: "jobset.x-k8s.io", Kind: "JobSet"}: {
		Awaited: "its condition Completed or Failed is True", Judges: true, Skips: true, StopsPods: true,
		state: func(f fields) State { return State{Over: f.is("Completed", "Failed"), Succeeded: f.is("Completed")} },
	},
	// A submission that failed may be tried again, and ends as FAILED if it is not.
	{Group: "sparkoperator.k8s.io", Kind: "SparkApplication"}: {
		Awaited: "its state is COMPLETED or FAILED", Judges: true, StopsPods: true,
		state: func(f fields) State {
			phase, restart := f.text("status", "applicationState", "state"), f.text("spec", "restartPolicy", "type")
			state := ended(phase, "COMPLETED", "FAILED")
			state.Suspended, state.Restarts = phase == "SUSPENDED", restart == "Always" || restart == "OnFailure"
			return state
		},
	},
	TypePod: {
		Awaited: "its phase is Succeeded or Failed",
		state:   func(f fields) State { return ended(f.text("status", "phase"), "Succeeded", "Failed") },
	},
}

// SystemOf returns what is known of a type, which for most is only the usual conditions.
func SystemOf(its ledger.Type) System {
	if known, ok := systems[its]; ok {
		return known
	}
	return System{
		Awaited: "its condition Complete, Completed, Failed or Finished is True, or Succeeded is True or False",
		state: func(f fields) State {
			return State{Over: f.is("Complete", "Completed", "Failed", "Finished") || ended(f.condition("Succeeded"), "True", "False").Over}
		},
	}
}

// OwnerOf reads an object of any type, and of any shape.
func OwnerOf(its ledger.Type, o *unstructured.Unstructured) *Owner {
	owner := &Owner{State: SystemOf(its).state(fields{o}), ObjectMeta: metav1.ObjectMeta{
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(),
		OwnerReferences: o.GetOwnerReferences(), Annotations: o.GetAnnotations(), CreationTimestamp: o.GetCreationTimestamp(),
		Labels: map[string]string{v1alpha1.LabelLock: o.GetLabels()[v1alpha1.LabelLock]},
	}}
	suspend, _, _ := unstructured.NestedBool(o.Object, "spec", "suspend")
	owner.Suspended = owner.Suspended || suspend
	maps.DeleteFunc(owner.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "dblock.dev/") })
	owner.Failed = owner.Over && !owner.Succeeded && SystemOf(its).Judges
	owner.Over = owner.Over || o.GetDeletionTimestamp() != nil
	return owner
}

func ended(value, success string, failures ...string) State {
	return State{Over: value == success || slices.Contains(failures, value), Succeeded: value == success}
}

// fields reads a field that is missing, or of another type, as empty.
type fields struct{ *unstructured.Unstructured }

func (f fields) text(path ...string) string {
	text, _, _ := unstructured.NestedString(f.Object, path...)
	return text
}

func (f fields) condition(kind string) string {
	conditions, _, _ := unstructured.NestedSlice(f.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == kind {
			status, _ := condition["status"].(string)
			return status
		}
	}
	return ""
}

func (f fields) is(kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return f.condition(kind) == "True" })
}
