package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/admission"
)

// enforcePolicies applies config/admission, which the shared cluster lacks.
func (e *env) enforcePolicies() {
	e.Helper()
	_, err := e.cluster.Kubectl(e.Context(), "", "apply", "--kustomize", "../../config/admission")
	e.must(err)
	// A new policy takes a moment to have effect.
	ungated := newJob("probe", orders)
	ungated.Spec.Template.Spec.SchedulingGates = nil
	for _, probe := range []client.Object{ungated, newPod("probe", orders, annotated("dblock.dev/probe", ""))} {
		e.eventually(func() error {
			if e.client.Create(e.Context(), probe.DeepCopyObject().(client.Object), client.DryRunAll) == nil {
				return errors.New("the policies are not yet in effect")
			}
			return nil
		})
	}
}

// versionOf has the API version of each group in admission.Kinds.
var versionOf = map[string]string{
	"": "v1", "batch": "batch/v1", "apps": "apps/v1", "dblock.dev": "dblock.dev/v1alpha1", "argoproj.io": "argoproj.io/v1alpha1",
	"tekton.dev": "tekton.dev/v1", "jobset.x-k8s.io": "jobset.x-k8s.io/v1alpha2", "sparkoperator.k8s.io": "sparkoperator.k8s.io/v1beta2",
}

// manifest makes an object of a kind. parts has the YAML of its metadata, in the order of kind.Metadata.
// The kind Request is a DBLock with a holder. A pod with the lock's label gets the gate.
func (e *env) manifest(name string, parts ...string) (admission.Kind, *unstructured.Unstructured) {
	e.Helper()
	parts = append(parts, "", "", "")
	gate := ""
	if strings.Contains(parts[0], "labels: {dblock.dev/lock:") {
		gate = "schedulingGates: [{name: dblock.dev/lock}]"
	}
	pod := func(restart string) string {
		return fmt.Sprintf("spec: {restartPolicy: %s, containers: [{name: a, image: a}], %s}", restart, gate)
	}
	job := fmt.Sprintf("spec: {suspend: true, template: {metadata: {%s}, %s}}", parts[0], pod("Never"))
	// A selector that every pod matches.
	app := fmt.Sprintf("spec: {selector: {matchExpressions: [{key: none, operator: DoesNotExist}]}, template: {metadata: {%s}, %s}}", parts[0], pod("Always"))
	argo := fmt.Sprintf("spec: {podMetadata: {%s}, workflowMetadata: {%s}}", parts[0], parts[1])
	spec := map[string]string{
		"Pod": pod("Never"), "Job": job, "Deployment": app, "StatefulSet": app, "DaemonSet": app,
		"CronJob":  fmt.Sprintf("spec: {schedule: '@yearly', jobTemplate: {metadata: {%s}, %s}}", parts[1], job),
		"Request":  "spec: {holder: {name: me}, lockRef: {name: missing}}",
		"JobSet":   fmt.Sprintf("spec: {replicatedJobs: [{template: {%s}}]}", job),
		"Workflow": argo, "WorkflowTemplate": argo, "ClusterWorkflowTemplate": argo,
		"CronWorkflow": fmt.Sprintf("spec: {workflowSpec: {podMetadata: {%s}}, workflowMetadata: {%s}}", parts[0], parts[1]),
	}[name]
	for _, kind := range admission.Kinds() {
		if kind.Kind == strings.Replace(name, "Request", "DBLock", 1) {
			var object unstructured.Unstructured
			e.must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: orders, %s}, %s}",
				versionOf[kind.Group], kind.Kind, parts[len(kind.Metadata)-1], spec), &object))
			return kind, &object
		}
	}
	e.Fatalf("no kind %s", name)
	return admission.Kind{}, nil
}

// installEngines adds the CRDs of other projects that admission covers, with no schemas.
func (e *env) installEngines() {
	e.Helper()
	var crds []string
	for _, kind := range admission.Kinds() {
		if group, version, _ := strings.Cut(versionOf[kind.Group], "/"); strings.HasSuffix(group, ".io") || group == "tekton.dev" {
			crds = append(crds, looseCRD(group, version, kind.Kind))
		}
	}
	e.must(installCRDs(e.cluster, crds))
}

const (
	lockLabel = "labels: {dblock.dev/lock: orders}"
	priority  = "annotations: {dblock.dev/priority: '5'}"
	owned     = "ownerReferences: [{apiVersion: tekton.dev/v1, kind: TaskRun, name: a, uid: a}]"
)

func TestAdmissionOfLabelsAndAnnotations(t *testing.T) {
	e := newEnvInOwnCluster(t)
	e.installEngines()
	e.enforcePolicies()
	locked := func(annotation string) string { return lockLabel + ", annotations: {" + annotation + "}" }

	// verdict returns what the API server says, and fails the test unless doctor would say the same.
	verdict := func(name string, parts ...string) string {
		kind, object := e.manifest(name, parts...)
		mistakes, said := admission.Mistakes(kind, object), ""
		if err := e.client.Create(t.Context(), object, client.DryRunAll); err != nil {
			_, said, _ = strings.Cut(err.Error(), "denied request: ")
			if said == "" {
				t.Fatalf("%s %q: %v", name, parts, err)
			}
		}
		ofKeys := strings.Contains(said, "does nothing") || strings.Contains(said, "must be")
		if ofKeys != (len(mistakes) > 0) || len(mistakes) == 1 && mistakes[0] != said {
			t.Errorf("%s %q: the policy says %q, and doctor %q", name, parts, said, mistakes)
		}
		return said
	}
	for _, test := range []struct {
		kind    string
		parts   []string
		refusal string
	}{
		{"Job", []string{"annotations: {dblock.dev/lock: orders}"}, "the annotation dblock.dev/lock in spec.template.metadata does nothing. Did you mean the label dblock.dev/lock?"},
		{"Job", []string{"labels: {dblock.dev/locks: orders}"}, "Did you mean the label dblock.dev/lock?"},
		{"Pod", []string{"labels: {dblock.dev/Lock: orders}"}, "Did you mean the label dblock.dev/lock?"},
		{"Pod", []string{"labels: {dblock.io/lock: orders}"}, "Did you mean the label dblock.dev/lock?"},
		{"Pod", []string{"labels: {dblock.example.com/team: a, notdblock.dev/lock: a}"}, ""},
		{"Job", []string{locked("dblock.dev/prority: '5'")}, "Did you mean the annotation dblock.dev/priority?"},
		{"Job", []string{locked("DBLock.dev/ID: '5'")}, "Did you mean the annotation dblock.dev/id?"},
		{"Job", []string{locked("dblock.dev/wait-timeout: '5'")}, "Did you mean the annotation dblock.dev/wait-timeout-seconds?"},
		{"Job", []string{locked("dblock.dev/holdfor: Job")}, "Did you mean the annotation dblock.dev/hold-for?"},
		{"Job", []string{locked("dblock.dev/max-hold-time: '5'")}, "kubectl explain dblock.spec"},
		{"Job", []string{"labels: {dblock.dev/lock: orders, dblock.dev/priority: '5'}"}, "Did you mean the annotation dblock.dev/priority?"},
		{"Job", []string{priority}, "It goes on a pod that has the label"},
		{"Job", []string{lockLabel, priority}, ""},
		// A request can name this Job, and then reads its annotations.
		{"Job", []string{"", priority}, ""},
		{"Job", []string{lockLabel, "annotations: {dblock.dev/wait-timeout-seconds: 5m}"}, "must be a whole number"},
		{"Job", []string{lockLabel, "annotations: {dblock.dev/ignore-other-gates: 'yes'}"}, `must be "true" or "false"`},
		{"Job", []string{lockLabel, "annotations: {dblock.dev/hold-for: ''}"}, "must be a kind of owner"},
		{"Job", []string{lockLabel, "labels: {dblock.dev/lock: billing}"}, "Move it to spec.template.metadata.labels"},
		{"CronJob", []string{lockLabel, priority}, ""},
		{"CronJob", []string{lockLabel, "annotations: {dblock.dev/priority: high}"}, "must be a whole number"},
		{"CronJob", []string{lockLabel, "", priority}, "Move it to spec.jobTemplate.spec.template.metadata.annotations"},
		{"CronJob", []string{"", "", lockLabel}, "Move it to spec.jobTemplate.spec.template.metadata.labels"},
		{"CronJob", []string{lockLabel + ", " + priority, lockLabel, lockLabel + ", " + priority}, ""},
		{"Deployment", []string{locked("dblock.dev/hold-for: deployment.apps"), priority}, ""},
		{"Deployment", []string{"", "labels: {dblock.dev/elect: web}"}, "Move it to spec.template.metadata.labels"},
		{"DaemonSet", []string{"", lockLabel}, "Move it to spec.template.metadata.labels"},
		{"DBLock", []string{priority}, "does nothing"},
		{"DBLock", []string{lockLabel}, ""},
		{"DBLock", []string{"annotations: {dblock.dev/drain: 'true'}"}, "Did you mean the annotation dblock.dev/draining?"},
		{"Request", []string{"annotations: {dblock.dev/priority: '5', dblock.dev/run-abc: 30s, dblock.dev/outcome: succeeded}"}, ""},
		{"Request", []string{"annotations: {dblock.dev/outcome: ok}"}, "must be Succeeded, Failed or TimedOut"},
		{"Workflow", []string{"labels: null, annotations: null"}, ""},
		{"Job", []string{lockLabel, "annotations: {dblock.dev/priority: '2147483648'}"}, "must be a whole number"},
		{"Workflow", []string{"", "", lockLabel}, "Move it to spec.podMetadata.labels"},
		{"Workflow", []string{"", lockLabel}, "in spec.workflowMetadata does nothing"},
		{"Workflow", []string{locked("dblock.dev/priority: '{{workflow.parameters.priority}}'")}, ""},
		{"Pod", []string{"labels: {dblock.dev.lock: orders}"}, "Did you mean the label dblock.dev/lock?"},
		{"Pod", []string{"labels: {db-lock.dev/locks: orders}"}, "Did you mean the label dblock.dev/lock?"},
		{"DBLock", []string{"labels: {dblock.dev/elect: orders}"}, ""},
		{"Workflow", []string{lockLabel, "", "annotations: {dblock.dev/hold-for: Workflow, dblock.dev/id: '7'}"}, ""},
		{"WorkflowTemplate", []string{lockLabel, "", "annotations: {dblock.dev/hold-for: Workflow}"}, "Move it to spec.podMetadata.annotations"},
		{"JobSet", []string{lockLabel, "annotations: {dblock.dev/holdfor: JobSet}"}, "Did you mean the annotation dblock.dev/hold-for?"},
		{"PipelineRun", []string{locked("dblock.dev/hold-for: PipelineRun")}, ""},
		// What an engine copies to a pod passes, if it is right.
		{"Pod", []string{priority + ", " + owned}, ""},
		{"Pod", []string{"labels: {dblock.dev/locks: orders}, " + owned}, "Did you mean the label dblock.dev/lock?"},
	} {
		if said := verdict(test.kind, test.parts...); (said == "") != (test.refusal == "") || !strings.Contains(said, test.refusal) {
			t.Errorf("%s %q: got %q, want %q", test.kind, test.parts, said, test.refusal)
		}
	}

	for _, sample := range []string{"jobset", "pipelinerun", "spark", "workflow"} {
		_, err := e.kubectl("create", "--dry-run=server", "-f", "../../config/samples/ecosystem/"+sample+".yaml")
		e.must(err)
	}
	_, flow := e.manifest("Workflow")
	for spec, refusal := range map[string]string{
		"{podMetadata: null, templates: null}": "<nil>",
		"{templates: [{steps: [], metadata: {labels: null}}, {container: {}, metadata: {" + lockLabel + "}}]}": "<nil>",
		"{templates: [{steps: [], metadata: {" + lockLabel + "}}]}":                                            "does nothing on a template of steps",
	} {
		e.must(yaml.Unmarshal([]byte("spec: "+spec), &flow.Object))
		e.eventually(func() error {
			if said := fmt.Sprint(e.client.Create(t.Context(), flow.DeepCopy(), client.DryRunAll)); !strings.Contains(said, refusal) {
				return fmt.Errorf("a Workflow with the spec %s: got %s, want %s", spec, said, refusal)
			}
			return nil
		})
	}

	// The policy and doctor agree on a key of each set of places, in each part of each kind.
	names := []string{"Request"}
	for _, kind := range admission.Kinds() {
		names = append(names, kind.Kind)
	}
	for _, name := range names {
		kind, _ := e.manifest(name)
		for i := range kind.Metadata {
			for _, key := range []string{
				lockLabel, priority, "labels: {dblock.dev/elect: a}", "labels: {dblock.dev/leader: 'true'}", "labels: {dblock.dev/token: '1'}",
				"annotations: {dblock.dev/hold-for: " + name + ", dblock.dev/id: a}", "annotations: {dblock.dev/ignore-other-gates: 'true'}",
				"annotations: {dblock.dev/renewed: a}", "annotations: {dblock.dev/draining: a}", "annotations: {dblock.dev/token: '1'}",
			} {
				verdict(name, append(make([]string, i), key)...)
			}
		}
	}

	for annotations, refused := range map[string]bool{
		"helm.sh/hook: pre-upgrade": true,
		"helm.sh/hook: 'test, pre-install', helm.sh/hook-delete-policy: hook-succeeded": true,
		"helm.sh/hook: pre-upgrade, dblock.dev/wait-timeout-seconds: '60'":              false,
		"helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-failed":            false,
		"helm.sh/hook: test": false,
	} {
		for _, said := range []string{verdict("Job", lockLabel, "annotations: {"+annotations+"}"), verdict("Pod", locked(annotations))} {
			if strings.Contains(said, "even after a rollback") != refused || !refused && said != "" {
				t.Errorf("a hook with %s: got %q", annotations, said)
			}
		}
		if said := verdict("Job", "", "annotations: {"+annotations+"}"); said != "" {
			t.Errorf("a hook with no lock and %s: got %q", annotations, said)
		}
	}
	_, hook := e.manifest("Job", lockLabel, "annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-failed}")
	_, err := e.cluster.Kubectl(t.Context(), toJSON(hook), "create", "--dry-run=server", "--warnings-as-errors", "-n", e.namespace, "-f", "-")
	e.wantMention(fmt.Sprint(err), "Helm kills this hook")
}

func TestObjectsStoredWithMistakesGoOnAndAreNamed(t *testing.T) {
	e := newEnvInOwnCluster(t)
	e.startController(e.controllerOptions())
	crd, err := os.ReadFile("../../config/crd/dblock.dev_dblocks.yaml")
	e.must(err)
	applyCRD := func(text string) {
		_, err := e.cluster.Kubectl(t.Context(), text, "apply", "--server-side", "--force-conflicts", "-f", "-")
		e.must(err)
	}
	applyCRD(strings.Replace(string(crd), "oldSelf.hasValue()", "true || oldSelf.hasValue()", 1))
	e.eventually(func() error { return e.client.Create(t.Context(), newLock("deploy", "deploy-{ID}")) })
	applyCRD(string(crd))

	typo := annotated("dblock.dev/prority", "5")
	backup, report, unguarded := newCronJob("backup", ""), newCronJob("report", orders), newCronJob("unguarded", "")
	backup.Labels = keys{v1alpha1.LabelLock: orders}
	typo(&report.Spec.JobTemplate.Spec.Template)
	unguarded.Spec.JobTemplate.Spec.Template.Labels = keys{"dblock.dev/locks": orders}
	e.create(lockOn("everywhere", v1alpha1.Mutex{Name: orders, Scope: v1alpha1.ScopeGlobal}), backup, report, unguarded, newCronJob("plain", ""))
	run := e.holdOrders(newJob("old", orders, typo))
	e.enforcePolicies()

	out := e.startPlugin("doctor").wantExit(1,
		"/backup: the label dblock.dev/lock in metadata does nothing", "/old: the annotation dblock.dev/prority", "/unguarded: the label dblock.dev/locks",
		"{ID} in the mutex deploy-{ID} stays as it is", "the mutex orders has the scope Global in DBLock "+e.namespace+"/everywhere")
	if strings.Contains(out, "none is unguarded") || strings.Contains(out, "/plain") || strings.Contains(out, "/old-") {
		t.Errorf("doctor says too much:\n%s", out)
	}

	e.startPlugin("why", "cronjob/backup").wantExit(0, "the label dblock.dev/lock in metadata does nothing")

	// A stored mistake keeps nothing from being edited, orphaned, released or deleted.
	e.patch(backup, `{"spec": {"suspend": true}}`)
	e.delete(newJob("old", ""), client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.awaitGone(newJob("old", ""))
	e.exit(run, 0)
	e.exit(e.awaitStart("job/next"), 0)
	e.eventually(func() error {
		if e.client.Create(t.Context(), newLock("again", "deploy-{ID}"), client.DryRunAll) == nil {
			return errors.New("the API server still has the other CRD")
		}
		return nil
	})
	e.patch(newLock("deploy"), `{"spec": {"maxHoldSeconds": 600}}`)
	e.startPlugin("run", "deploy", "--priority", "010", "--", "true").wantExit(0)

	// A stored template goes on making Jobs, unless they would run unguarded.
	e.missSchedule(report)
	e.eventually(func() error {
		if started, err := e.kubectl("get", "pods", "--field-selector=status.phase=Running", "-o", "name"); !strings.Contains(started, "pod/report-") {
			return errors.Join(errors.New("no pod of the CronJob runs"), err)
		}
		return nil
	})
	e.missSchedule(unguarded)
	e.awaitEvent("unguarded", "FailedCreate")
	_, err = e.kubectl("create", "job", "by-hand", "--from", "cronjob/report")
	e.wantMention(fmt.Sprint(err), "Did you mean the annotation dblock.dev/priority?")

	for name, patch := range map[string]string{
		"plain":  `{"metadata": {"labels": {"dblock.dev/lock": "orders"}}}`,
		"report": `{"metadata": {"annotations": {"dblock.dev/wait-timeout-seconds": "60"}}}`,
	} {
		_, err = e.kubectl("patch", "cronjob", name, "--type=merge", "--patch", patch)
		e.wantMention(fmt.Sprint(err), "Move it to spec.jobTemplate.spec.template.metadata")
	}
	_, err = e.kubectl("annotate", "pods", "--all", "dblock.dev/holdfor=Job")
	e.wantMention(fmt.Sprint(err), "Did you mean the annotation dblock.dev/hold-for?")
	both := newCronJob("both", orders)
	both.Labels = keys{v1alpha1.LabelLock: orders}
	e.create(both)
	both.Spec.JobTemplate = batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: newPod("", "").Spec}}}
	e.wantMention(fmt.Sprint(e.client.Update(t.Context(), both)), "the label dblock.dev/lock in metadata does nothing")
}
