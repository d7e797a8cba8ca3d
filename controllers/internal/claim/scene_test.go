package claim_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// scene is a frozen cluster and ledger. One pass over it shows what is decided:
// each write and call is written down as a word, and changes nothing.
type scene struct {
	// named is how its MySQL locks stand, and grip what the pass made of them.
	named decide.Named
	grip  decide.Grip

	ref           ledger.Ref
	lock, request *v1alpha1.DBLock
	job           *batchv1.Job
	owner         *object.Owner
	ownerError    error
	pods          []*corev1.Pod
	// uncached are pods that only a live read shows.
	uncached []*corev1.Pod
	// deleted are the UIDs whose deletion a watch has delivered.
	deleted  []string
	standing decide.Standing
	// verdict answers Acquire and Admit. The default is Granted.
	verdict ledger.Verdict
	// ifBusy is the outcome that replaces Waiting, for a claim that can be turned away as busy.
	ifBusy ledger.Outcome
	now    time.Time
	// refusal answers the patch that opens a pod.
	refusal error

	words []string
	// recorded are the reports of what was let in, which most passes over a holder would make.
	recorded []ledger.Report
}

type edit = func(*scene)

// table gives, for each case, the edits to a scene and the words that a pass must write down.
type table map[string]struct {
	edits []edit
	want  string
}

func (cases table) run(t *testing.T, stage edit) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			s := newScene(stage, test.edits...)
			if got := s.pass(t, s.runner()); got != test.want {
				t.Errorf("\n got %s\nwant %s", got, test.want)
			}
		})
	}
}

func newScene(stage edit, edits ...edit) *scene {
	s := &scene{lock: &v1alpha1.DBLock{ObjectMeta: sample.Meta("orders")}, now: sample.Noon}
	stage(s)
	for _, edit := range edits {
		edit(s)
	}
	if s.lock != nil && s.lock.Status.Binding == nil {
		bound(s)
	}
	return s
}

func (s *scene) runner() *claim.Runner {
	return &claim.Runner{Cluster: s, Ledger: s, Arrivals: claim.NewArrivals(func(ref ledger.Ref) { s.say("wake:%s", ref.Name) })}
}

func (s *scene) pass(t *testing.T, runner *claim.Runner) string {
	t.Helper()
	s.words = nil
	if _, err := runner.Run(t.Context(), s.ref); err != nil && !errors.Is(err, s.refusal) {
		t.Fatal(err)
	}
	return strings.Join(s.words, " ")
}

func (s *scene) say(format string, args ...any) {
	s.words = append(s.words, fmt.Sprintf(format, args...))
}

func queued(s *scene) {
	s.standing.Row = &ledger.Row{Claim: sample.Claim(s.ref), State: ledger.StateWaiting, QueuedAt: sample.Noon}
}

func heldWith(pods ...string) edit {
	return func(s *scene) {
		s.standing.Row = &ledger.Row{Claim: sample.Claim(s.ref), State: ledger.StateHeld, Token: sample.Token, GrantedAt: sample.Noon, PodsAt: sample.Noon}
		for _, name := range pods {
			s.standing.Row.Pods = append(s.standing.Row.Pods, ledger.Pod{UID: name, Name: name})
		}
	}
}

var held = heldWith()

func marked(mark ledger.Mark) edit {
	return func(s *scene) { s.standing.Row.State, s.standing.Row.Mark = ledger.StateEnded, mark }
}

func pod(name string, edits ...sample.Edit) edit {
	return func(s *scene) { s.pods = append(s.pods, sample.Pod(name, edits...)) }
}

func withJob(s *scene) {
	s.job = &batchv1.Job{ObjectMeta: sample.Meta(sample.Job.Name), Spec: batchv1.JobSpec{Completions: new(int32(1)), PodReplacementPolicy: new(batchv1.Failed)}}
	object.Annotate(s.job, v1alpha1.AnnotationRequest, "r")
	s.job.UID = "job-uid"
}

// bound gives the lock the binding that its spec has at this point.
func bound(s *scene) { s.lock.Status.Binding = &v1alpha1.Binding{Mutexes: terms.BoundMutexes(s.lock)} }

func moveCalledOff(s *scene) {
	bound(s)
	s.lock.Status.Binding.Next = &v1alpha1.NextBinding{Ledger: "other", Database: "elsewhere"}
}

func jobGone(s *scene)   { s.job = nil }
func suspended(s *scene) { s.job.Spec.Suspend = new(true) }
func lockGone(s *scene)  { s.lock = nil }
func drained(s *scene)   { object.Annotate(s.lock, v1alpha1.AnnotationDraining, "") }
func late(s *scene)      { s.lock.Spec.WaitTimeoutSeconds, s.now = 1, sample.Noon.Add(time.Minute) }
func overdue(s *scene)   { s.standing.Row.Claim.MaxHoldSeconds, s.now = 1, sample.Noon.Add(time.Minute) }

func after(d time.Duration) edit { return func(s *scene) { s.now = sample.Noon.Add(d) } }

func answers(verdict ledger.Verdict) edit { return func(s *scene) { s.verdict = verdict } }

func whenBusy(policy v1alpha1.BusyPolicy) edit {
	outcome := map[v1alpha1.BusyPolicy]ledger.Outcome{v1alpha1.WhenBusySkip: ledger.OutcomeSkipped, v1alpha1.WhenBusyFail: ledger.OutcomeLockBusy}[policy]
	return func(s *scene) { s.lock.Spec.WhenBusy, s.verdict, s.ifBusy = policy, ledger.Waiting, outcome }
}

func outage(reason string) edit {
	return func(s *scene) { s.standing = decide.Standing{Offline: true, Problem: cause.New(reason, "text")} }
}

var (
	unreachable = outage(v1alpha1.ReasonDatabaseUnreachable)
	connecting  = outage(v1alpha1.ReasonConnecting)
)

// bridged is a migration that has to wait, while bridges keep the advisory locks.
func bridged(s *scene) {
	outage(v1alpha1.ReasonLedgerOutdated)(s)
	s.standing.Bridged = true
}

// restamp changes the claim in an object's stamp.
func restamp(o object.Object, change func(*ledger.Claim)) {
	stamp := *object.StampOf(o)
	change(&stamp.Claim)
	stamp.ApplyTo(o)
}

func stopOnSessionLoss(c *ledger.Claim) { c.StopOnSessionLoss = true }

func (s *scene) Get(_ context.Context, from read.Source, _, name string, into object.Object) (bool, error) {
	all := []object.Object{s.lock, s.request, s.job}
	for _, pod := range s.visible(from) {
		all = append(all, pod)
	}
	for _, o := range all {
		if value := reflect.ValueOf(o); !value.IsNil() && value.Type() == reflect.TypeOf(into) && o.GetName() == name {
			reflect.ValueOf(into).Elem().Set(value.Elem())
			return true, nil
		}
	}
	return false, nil
}

func (s *scene) visible(from read.Source) []*corev1.Pod {
	if from == read.Live {
		return slices.Concat(s.uncached, s.pods)
	}
	return s.pods
}

func (s *scene) Pods(_ context.Context, _ string, by read.Index, value string) (found []corev1.Pod, _ error) {
	for _, pod := range s.pods {
		if slices.Contains(read.PodIndexes[by](pod), value) {
			found = append(found, *pod)
		}
	}
	return found, nil
}

func (s *scene) Select(context.Context, string, string) (found []corev1.Pod, _ error) {
	for _, pod := range s.visible(read.Live) {
		found = append(found, *pod)
	}
	return found, nil
}

func (*scene) DBLocks(context.Context, string, read.Index, string) ([]v1alpha1.DBLock, error) {
	return nil, nil
}
func (*scene) Quotas(context.Context, string) ([]corev1.ResourceQuota, error) { return nil, nil }

func (*scene) Warnings(context.Context, string, string) ([]corev1.Event, error) { return nil, nil }

func (s *scene) Owner(context.Context, ledger.Ref) (*object.Owner, error) {
	return s.owner, s.ownerError
}
func (s *scene) Follow(context.Context, ledger.Ref) (*object.Owner, error) {
	return s.owner, s.ownerError
}

func (s *scene) SawDeleted(uid string) bool { return slices.Contains(s.deleted, uid) }

func (s *scene) Now() time.Time            { return s.now }
func (*scene) Current(object.Object) error { return nil }
func (*scene) EachClaimant(context.Context, read.Source, string, func(object.Object) error) error {
	return nil
}
func (*scene) Event(_, _ runtime.Object, _ *cause.Cause) {}

func (s *scene) Patch(_ context.Context, change effect.Patch, version string) (string, error) {
	if s.say("%s:%s", change.Act, change.To.GetName()); change.Act == "open" {
		return version, s.refusal
	}
	return version, nil
}

func (s *scene) SetStatus(ctx context.Context, change effect.Status, version string) (string, error) {
	if request, ok := change.To.(*v1alpha1.DBLock); ok {
		if change.Act == "stop" {
			s.say("Stopping/%s", meta.FindStatusCondition(request.Status.Conditions, v1alpha1.ConditionStopping).Reason)
		} else {
			s.say("%s/%s", request.Status.Phase, request.Status.Conditions[0].Reason)
		}
		return version, nil
	}
	return s.Patch(ctx, effect.Patch(change), version)
}

func (s *scene) SetCondition(ctx context.Context, change effect.Condition) error {
	if s.say("%s=%s", change.Pod.Name, cmp.Or(change.Condition.Reason, string(change.Condition.Type))); change.Unfinalize {
		return s.Unfinalize(ctx, change.Pod)
	}
	return nil
}

func (s *scene) Unfinalize(_ context.Context, pod *corev1.Pod) error {
	s.say("unfinalize:%s", pod.Name)
	return nil
}

func (s *scene) Delete(_ context.Context, pod *corev1.Pod) error {
	s.say("delete:%s", pod.Name)
	return nil
}

func (s *scene) Find(ref ledger.Ref) []backend.Place {
	if s.standing.Row == nil {
		return nil
	}
	return []backend.Place{s.Look(ref, terms.Own)}
}

// session stands for the scene's one member, which is only ever compared.
var session = new(member.Member)

func (s *scene) Look(ref ledger.Ref, _ terms.Database) backend.Place {
	place := backend.Place{Ref: ref, Standing: s.standing, Member: session}
	place.Now = s.now
	if place.Row != nil {
		place.AskedBy = place.Row.AskedBy
	}
	return place
}

func (*scene) Use(string, terms.Database)                  {}
func (*scene) Handoff(backend.Place) (time.Duration, bool) { return 0, false }

func (s *scene) LookNamed(ledger.Claim, *ledger.Row) decide.Named    { return s.named }
func (*scene) UseNamed(ledger.Claim)                                 {}
func (s *scene) Grip(_ ledger.Ref, grip decide.Grip, _ ledger.Claim) { s.grip = grip }

func (s *scene) Do(_ context.Context, at backend.Place, call decide.Call) (decide.Reply, error) {
	if call.Report != nil {
		s.report(*call.Report)
	}
	if call.Op == decide.None || call.Op == decide.Report {
		return decide.Reply{}, nil
	}
	var names []string
	for _, pod := range call.Pods {
		names = append(names, pod.Name)
	}
	if call.Renew {
		names = append(names, "renew")
	} else if call.Outcome == ledger.OutcomeSucceeded {
		names = append(names, "succeeded")
	}
	if call.Reason == ledger.InactiveLockUnusable {
		names = append(names, "lock")
	}
	s.say("%s(%s)", strings.ToUpper(string(call.Op)), strings.Join(names, ","))

	reply := decide.Reply{Row: &ledger.Row{Claim: call.Stamp.Claim, State: ledger.StateHeld, Token: sample.Token, Pods: call.Pods}}
	switch call.Op {
	case decide.Release:
		reply = decide.Reply{Verdict: ledger.Released}
	case decide.Deactivate, decide.Dismiss:
		row := &ledger.Row{Claim: cmp.Or(at.Row, reply.Row).Claim, State: ledger.StateWaiting, Inactive: cmp.Or(call.Reason, ledger.InactiveTurnedAway)}
		reply = decide.Reply{Verdict: ledger.Deactivated, Row: row}
	case decide.Acquire, decide.Admit:
		if reply.Verdict = cmp.Or(s.verdict, ledger.Granted); reply.Verdict != ledger.Granted && !at.Row.Granted() {
			reply.Row.State = ledger.StateWaiting
		}
		if reply.Verdict == ledger.TurnedAway || reply.Verdict == ledger.Waiting && call.Stamp.Claim.WhenBusy != "" && s.ifBusy != "" {
			reply.Verdict, reply.Row.Inactive, reply.Row.Outcome = ledger.TurnedAway, ledger.InactiveTurnedAway, cmp.Or(s.ifBusy, ledger.OutcomeAlreadyDone)
		}
		reply.Lacks = s.named.Lacks
	}
	return reply, nil
}

// report writes down a word for each part of a report.
func (s *scene) report(report ledger.Report) {
	raised := report.Claim != nil && !slices.Equal(report.Claim.Mutexes, s.standing.Row.Claim.Mutexes)
	if report.Pods != nil || report.Claim != nil && !raised {
		s.recorded = append(s.recorded, report)
	}
	if report.Gap {
		s.say("GAP()")
	}
	if raised {
		s.say("RAISE()")
	}
	if report.LiveFor != nil {
		s.say("LIVE(%d)", *report.LiveFor)
	}
	if report.Note != nil {
		s.say("NOTE()")
	}
}
