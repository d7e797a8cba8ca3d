package integration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

const (
	// patience only has to tell a hang from a busy machine.
	patience = 60 * time.Second
	// grace is how long the controller is given to do something wrong.
	grace = time.Second
	poll  = 100 * time.Millisecond
)

// env is one test's namespace, and the controller that manages it.
type env struct {
	*testing.T
	// name is the cluster's: east, or west for the second one.
	name       string
	cluster    *kubetest.Cluster
	namespace  string
	client     client.Client
	db         pgtest.Database
	controller *kubetest.Controller
	// west is the same namespace in the second cluster, if the test uses that.
	west *env
	// overlapping are the locks whose pods need not take turns.
	overlapping []string
	// turns has whose turn each claim is to share, and locks the lock that each request is on.
	turns, locks map[string]string
}

// setup makes the test parallel, and gives it a namespace, a database and a controller.
func setup(t *testing.T) *env {
	t.Parallel()
	e := newEnv(t)
	e.startController(e.controllerOptions())
	return e
}

// newEnv returns an env without a controller. Whatever else the test checks,
// the pods of each lock must take turns, and every status must make sense.
func newEnv(t *testing.T) *env { return newEnvIn(t, cluster) }

func newEnvIn(t *testing.T, cluster *kubetest.Cluster) *env {
	e := &env{T: t, name: "east", cluster: cluster, namespace: cluster.Namespace(t), db: postgres.Database(t),
		turns: map[string]string{}, locks: map[string]string{}}
	e.attach()
	t.Cleanup(e.checkTurns)
	return e
}

// attach connects the env to its cluster.
func (e *env) attach() {
	e.client = client.NewNamespacedClient(e.cluster.Client, e.namespace)
	e.Cleanup(func() {
		if e.Failed() {
			e.dump()
		}
	})
	e.watchStatuses()
}

func (e *env) controllerOptions(args ...string) kubetest.ControllerOptions {
	return kubetest.ControllerOptions{
		DatabaseURL: e.db.URL(),
		Namespaces:  []string{e.namespace},
		Binary:      e.controllerBinary(),
		Args:        append([]string{"--cluster-name=" + e.name}, args...),
	}
}

func (e *env) startController(opts kubetest.ControllerOptions) {
	e.Helper()
	e.controller = e.cluster.Controller(e.T, opts)
}

// restartController leaves the new process nothing but the ledger and the cluster to go on.
func (e *env) restartController() {
	e.Helper()
	e.must(e.controller.Kill())
	e.must(e.controller.Start())
}

// mayOverlap excuses locks from checkTurns, because they admit several holders or are overridden.
func (e *env) mayOverlap(locks ...string) { e.overlapping = append(e.overlapping, locks...) }

// share tells checkTurns that some claims are to run under one turn.
func (e *env) share(turn string, claims ...string) {
	for _, claim := range claims {
		e.turns[claim] = turn
	}
}

func (e *env) checkTurns() {
	byLock := map[string][]kubetest.Run{}
	for _, run := range e.history() {
		if run.Lock == "" {
			continue
		}
		if run.Token <= 0 {
			e.Errorf("ran without a token: %s", run)
		}
		run.Claim, run.Lock = cmp.Or(e.turns[run.Claim], run.Claim), cmp.Or(e.locks[run.Lock], run.Lock)
		byLock[run.Lock] = append(byLock[run.Lock], run)
	}
	for lock, runs := range byLock {
		if err := kubetest.CheckTurns(runs); err != nil && !slices.Contains(e.overlapping, lock) {
			e.Errorf("lock %s: %v", lock, err)
		}
	}
}

func (e *env) dump() {
	for _, run := range e.cluster.Kubelet.Runs(e.namespace) {
		e.Logf("ran: %s", run)
	}
	const format = `jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.deletionTimestamp} {.metadata.finalizers} {.status}{"\n"}{end}`
	out, err := e.cluster.Kubectl(context.Background(), "", "get", "dblocks,jobs,pods", "-n", e.namespace, "-o", format)
	if err != nil {
		out = err.Error()
	}
	e.Logf("in cluster %s, namespace %s:\n%s", e.name, e.namespace, out)
}

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// eventually polls check until it returns nil.
func (e *env) eventually(check func() error) {
	e.Helper()
	await.Poll{Every: poll, For: patience}.Eventually(e.T, check)
}

// consistently fails the test if check returns an error within grace.
func (e *env) consistently(check func() error) {
	e.Helper()
	await.Poll{Every: poll, For: grace}.Consistently(e.T, check)
}

func (e *env) create(objects ...client.Object) {
	e.Helper()
	for _, object := range objects {
		e.must(e.client.Create(e.Context(), object))
	}
}

func (e *env) get(name string, object client.Object) error {
	return e.client.Get(e.Context(), client.ObjectKey{Name: name}, object)
}

// patch applies a JSON merge patch.
func (e *env) patch(object client.Object, patch string) {
	e.Helper()
	e.must(e.client.Patch(e.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (e *env) annotate(object client.Object, key, value string) {
	e.Helper()
	e.patch(object, toJSON(map[string]map[string]keys{"metadata": {"annotations": {key: value}}}))
}

// delete deletes as kubectl does: a Job's pods go too, unless opts say otherwise.
func (e *env) delete(object client.Object, opts ...client.DeleteOption) {
	e.Helper()
	opts = append([]client.DeleteOption{client.PropagationPolicy(metav1.DeletePropagationBackground)}, opts...)
	e.must(e.client.Delete(e.Context(), object, opts...))
}

func (e *env) awaitGone(object client.Object) {
	e.Helper()
	e.eventually(func() error {
		if err := e.get(object.GetName(), object); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s still exists, with finalizers %v", object.GetName(), object.GetFinalizers())
	})
}

// awaitDeletion waits for someone else to delete an object, which finalizers may still keep.
func (e *env) awaitDeletion(object client.Object) {
	e.Helper()
	e.eventually(func() error {
		if err := e.get(object.GetName(), object); err != nil || object.GetDeletionTimestamp() != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s has not been deleted", object.GetName())
	})
}

func (e *env) kubectl(args ...string) (string, error) {
	return e.cluster.Kubectl(e.Context(), "", append([]string{"--namespace", e.namespace}, args...)...)
}

func (e *env) wantMention(text, want string) {
	e.Helper()
	if !strings.Contains(text, want) {
		e.Errorf("%q does not mention %q", text, want)
	}
}
