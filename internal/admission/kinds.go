// Package admission has the rule for where dblock's labels and annotations may stand. The policy
// dblock-keys is generated from its tables and applies the rule to new objects, in CEL.
// [Mistakes] applies it to stored ones, for kubectl dblock doctor. A test compares the two.
package admission

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"dblock.dev/dblock/api/v1alpha1"
)

// Ours is a regular expression for a key, in lower case, that is meant for dblock.
// It takes in dblock.io/lock and the like, with which a pod would run unguarded.
const Ours = "^dblock[.]dev/|^db-?lock([^/]*/|[.]dev[-._])(locks?|elect)$"

// Kind is a kind of object that the rule covers.
type Kind struct {
	schema.GroupKind
	Resource string
	// Metadata starts with that of its pods, if it has any.
	Metadata []Metadata
}

// CheckedOnUpdate is false for a kind that its engine adds labels to. A refusal would stop that engine with no word on the object.
func (k Kind) CheckedOnUpdate() bool { return k.Kind != "Workflow" && k.Kind != "PipelineRun" }

// Metadata is a part of an object that has labels and annotations.
type Metadata struct {
	// Path is in JSONPath, without the first dot.
	Path string
	// Of is the kind of object that it describes, which for a template is the one made from it.
	Of string
	// Places are those that it always counts as. The lock's label, or hold-for, can add another.
	Places []v1alpha1.Place
}

// Kinds returns all that the rule covers. What other kinds give their pods is checked on the pods.
func Kinds() []Kind {
	const own, template = "metadata", "spec.template.metadata"
	at := func(path, of string, places ...v1alpha1.Place) Metadata { return Metadata{path, of, places} }
	pod := func(path string) Metadata { return at(path, "Pod", v1alpha1.OnPod) }
	job := func(path string) Metadata { return at(path, "Job", v1alpha1.OnJob, v1alpha1.OnOwner) }
	// An engine's pods can get the label, or hold-for, from places that are not seen here.
	step := func(path string) Metadata { return at(path, "Pod", v1alpha1.OnPod, v1alpha1.OnLockedPod) }
	run := func(path, of string) Metadata { return at(path, of, v1alpha1.OnOwner, v1alpha1.OnRunOwner) }
	kind := func(group, name, resource string, metadata ...Metadata) Kind {
		return Kind{schema.GroupKind{Group: group, Kind: name}, resource, metadata}
	}
	app := func(name, resource string) Kind {
		return kind("apps", name, resource, pod(template), at(own, name, v1alpha1.OnOwner))
	}
	// Argo gives a Workflow nothing of the metadata of its template.
	workflows := func(name, resource, spec string) Kind {
		return kind("argoproj.io", name, resource, step(spec+".podMetadata"), run("spec.workflowMetadata", "Workflow"), at(own, "template"))
	}
	return []Kind{
		kind("", "Pod", "pods", pod(own)),
		kind("batch", "Job", "jobs", pod(template), job(own)),
		kind("batch", "CronJob", "cronjobs", pod("spec.jobTemplate."+template), job("spec.jobTemplate.metadata"), at(own, "CronJob", v1alpha1.OnOwner)),
		app("Deployment", "deployments"), app("StatefulSet", "statefulsets"), app("DaemonSet", "daemonsets"),
		kind("dblock.dev", "DBLock", "dblocks", at(own, "DBLock")),
		kind("jobset.x-k8s.io", "JobSet", "jobsets", step("spec.replicatedJobs[0].template."+template), run(own, "JobSet")),
		kind("argoproj.io", "Workflow", "workflows", step("spec.podMetadata"), run("spec.workflowMetadata", "Workflow"), run(own, "Workflow")),
		workflows("WorkflowTemplate", "workflowtemplates", "spec"),
		workflows("ClusterWorkflowTemplate", "clusterworkflowtemplates", "spec"),
		workflows("CronWorkflow", "cronworkflows", "spec.workflowSpec"),
		// These two copy their own labels to their pods.
		kind("tekton.dev", "PipelineRun", "pipelineruns", step(own)),
		kind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", step(own)),
	}
}
