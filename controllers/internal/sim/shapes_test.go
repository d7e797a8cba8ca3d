//go:build sim

package sim

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// shape is a kind of workload, with what its owner may do to it.
type shape struct {
	name   string
	create func(*actor)
}

var shapes = slices.Concat(
	slices.Repeat([]shape{{"a Pod", (*actor).barePod}}, 4),
	slices.Repeat([]shape{{"a Job", (*actor).plainJob}, {"an External request", (*actor).externalRequest}}, 2),
	[]shape{{"a parallel Job", (*actor).parallelJob}, {"a Job's request", (*actor).jobRequest}},
	[]shape{{"a request that a Job joins", (*actor).joinedJob}},
	[]shape{{"a run", (*actor).run}, {"a request that pods join", (*actor).joinedRequest}, {"a driver", (*actor).driver}},
)

// retryTakes bounds how long a Job may hold with no pod, after its first or second failure.
const retryTakes = 45 * time.Second

func (a *actor) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: a.lock.namespace, Name: a.Name, Annotations: map[string]string{
		v1alpha1.AnnotationID: a.id, v1alpha1.AnnotationPriority: strconv.Itoa(a.Priority),
	}}
}

func (a *actor) template(gated bool) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "work"}}}}
	if gated {
		template.Labels, template.Annotations = map[string]string{v1alpha1.LabelLock: a.lock.name}, a.meta().Annotations
		template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	}
	return template
}

// quietPod is a pod that its owner leaves alone.
var quietPod = shape{"a Pod", func(a *actor) { a.e.must(a.Add(a.newPod())) }}

// quietJob is a Job that its owner leaves alone.
var quietJob = shape{"a Job", func(a *actor) { a.e.must(a.Add(a.newJob(true))) }}

// quietExternal and quietJobRequest are requests that their owners leave alone.
var (
	quietExternal = shape{"an External request", func(a *actor) {
		a.external = true
		a.addRequest(a.newRequest(v1alpha1.HolderExternal))
	}}
	quietJobRequest = shape{"a Job's request", func(a *actor) {
		a.addRequest(a.newRequest(v1alpha1.HolderJob))
		a.e.must(a.Add(a.newJob(false)))
	}}
)

// at gives a shape a priority.
func (s shape) at(priority int) shape {
	return shape{s.name, func(a *actor) {
		a.Priority = priority
		s.create(a)
	}}
}

// withID gives a shape an id, which is its key under once, and the usual priority.
func (s shape) withID(id string) shape {
	return shape{s.name, func(a *actor) {
		a.id, a.Once = id, a.lock.claim(a.Name, id).Once
		s.at(0).create(a)
	}}
}

func (a *actor) newPod() *corev1.Pod {
	template := a.template(true)
	pod := &corev1.Pod{ObjectMeta: a.meta(), Spec: template.Spec}
	pod.Labels = template.Labels
	return pod
}

func (a *actor) barePod() {
	e, pod := a.e, a.newPod()
	if e.Chance(4) {
		a.failures = 1
	}
	switch blocked := e.Between(time.Second, 25*time.Second); {
	case e.Chance(40):
		a.logf("has another gate for %s", blocked)
		a.Unready = append(a.Unready, from(time.Now(), blocked+time.Second))
		a.later(blocked, a.addOtherGate(pod))
	case e.Chance(39):
		a.logf("is refused by admission for %s", blocked)
		// Nothing tells the controller that the refusal is over, so it has to try again.
		a.refusedUntil, a.Unready = time.Now().Add(blocked), append(a.Unready, from(time.Now(), blocked+10*time.Second))
	case e.Chance(30):
		a.spoil(blocked, func(spoilt bool) {
			kubemodel.Edit(a.site.Cluster, pod, func(pod *corev1.Pod) {
				if pod.Labels[v1alpha1.LabelLock] = a.lock.name; spoilt {
					pod.Labels[v1alpha1.LabelLock] = "typo"
				}
			})
		})
	case e.Chance(4):
		a.later(e.Between(0, 1500*time.Millisecond), a.deleteAPod)
	}
	e.must(a.Add(pod))
}

// addOtherGate gives a new pod another controller's gate, and returns the function that takes it away.
func (a *actor) addOtherGate(pod *corev1.Pod) func() {
	pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.org/quota"})
	return func() {
		kubemodel.Edit(a.site.Cluster, pod, func(pod *corev1.Pod) {
			pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) bool { return g.Name != v1alpha1.SchedulingGate })
		})
	}
}

// spoil makes a claim unable to run for a while, if it is waiting by then.
func (a *actor) spoil(lasts time.Duration, set func(spoilt bool)) {
	a.later(a.e.Between(300*time.Millisecond, time.Second), func() {
		if len(a.Runs) == 0 && a.told(v1alpha1.ReasonWaiting) && !a.told(v1alpha1.ReasonAcquired) {
			a.logf("is spoilt for %s", lasts)
			a.Unready = append(a.Unready, from(time.Now(), lasts+5*time.Second))
			set(true)
			a.later(lasts, func() { set(false) })
		}
	})
}

func (a *actor) told(reason string) bool { return slices.Contains(a.Told, reason) }

// deleteAPod deletes a pod wherever it has got to, by force half the time.
func (a *actor) deleteAPod() {
	pods := slices.DeleteFunc(a.sortedPods(), object.Terminal)
	if len(pods) == 0 {
		return
	}
	a.interrupt()
	a.Remove(pick(a.e, pods...), client.GracePeriodSeconds(pick[int64](a.e, 0, 30)))
}

// interrupt records that something other than dblock is about to disturb the claim.
func (a *actor) interrupt() {
	a.logf("is interrupted")
	a.Interrupted = true
	if len(a.Runs) == 0 && a.Withdrawn.IsZero() {
		a.Withdrawn = time.Now()
	}
	// If the work has just ended, no object will show that this came after. A Job counts by rules of its own.
	a.Doubtful = a.Doubtful || a.job != nil || len(a.Runs) > 0 && a.running == 0
	// A Job whose last pod has exited 0 gives up its turn, though a deletion can still make it run that again.
	a.KeepsTurn = a.KeepsTurn && a.owed > 0
	if a.job != nil {
		a.Idle = append(a.Idle, from(time.Now(), retryTakes))
	}
}

func (a *actor) newJob(gated bool) *batchv1.Job {
	a.KeepsTurn = len(a.MayStop) == 0
	job := &batchv1.Job{ObjectMeta: a.meta(), Spec: batchv1.JobSpec{Template: a.template(gated)}}
	if a.e.Chance(2) {
		// Its id and priority are then the Job's alone.
		job.Spec.Template.Annotations = nil
	}
	if a.e.Chance(3) {
		job.Spec.TTLSecondsAfterFinished = new(int32(0))
	}
	return job
}

func (a *actor) plainJob() {
	e, job := a.e, a.newJob(true)
	switch {
	case e.Chance(8):
		a.failures, job.Spec.BackoffLimit = 1, new(int32(0))
	case e.Chance(25):
		a.failures = 1
	case e.Chance(100):
		// After the third failure, Kubernetes waits 40 seconds.
		a.failures, job.Spec.PodFailurePolicy = 3, &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:      batchv1.PodFailurePolicyActionIgnore,
			OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{1}},
		}}}
	default:
		a.meddleWithJob()
	}
	e.must(a.Add(job))
}

func (a *actor) parallelJob() {
	job := a.newJob(true)
	a.Parallelism, a.owed = 2, pick(a.e, 2, 3)
	job.Spec.Parallelism, job.Spec.Completions = new(int32(2)), new(int32(a.owed))
	a.meddleWithJob()
	a.e.must(a.Add(job))
}

func (a *actor) meddleWithJob() {
	e := a.e
	a.later(e.Between(0, 1500*time.Millisecond), func() {
		switch {
		case a.job == nil:
		case e.Chance(15):
			a.deleteAPod()
		case e.Chance(10):
			a.interrupt()
			a.KeepsTurn = false
			a.Remove(a.job, client.PropagationPolicy(pick(e, metav1.DeletePropagationBackground, metav1.DeletePropagationForeground)))
		case e.Chance(14):
			a.interrupt()
			a.KeepsTurn = false
			a.suspend(true)
			a.later(e.Between(0, 3*time.Second), func() { a.suspend(false) })
		}
	})
}

func (a *actor) suspend(suspended bool) {
	if a.job != nil {
		a.logf("is suspended: %t", suspended)
		kubemodel.Edit(a.site.Cluster, a.job, func(job *batchv1.Job) { job.Spec.Suspend = &suspended })
	}
}

func (a *actor) newRequest(kind v1alpha1.HolderKind) *v1alpha1.DBLock {
	return &v1alpha1.DBLock{ObjectMeta: a.meta(), Spec: v1alpha1.DBLockSpec{
		LockRef: &v1alpha1.LocalRef{Name: a.lock.name}, Holder: &v1alpha1.Holder{Kind: kind, Name: a.Name},
	}}
}

func (a *actor) addRequest(request *v1alpha1.DBLock) {
	a.manifest = request.DeepCopy()
	a.e.must(a.Add(request))
}

func (a *actor) externalRequest() {
	e, request := a.e, a.newRequest(v1alpha1.HolderExternal)
	if a.external = true; e.Chance(4) {
		a.failures = 1
	}
	if e.Chance(2) {
		request.Labels = map[string]string{v1alpha1.LabelRun: "true"}
	}
	switch {
	case e.Chance(6):
		request.Spec.Holder.LeaseSeconds = 10
		a.renew(request, 0)
	case e.Chance(15):
		a.spoil(e.Between(time.Second, 25*time.Second), func(spoilt bool) {
			kubemodel.Edit(a.site.Cluster, request, func(r *v1alpha1.DBLock) {
				if delete(r.Annotations, v1alpha1.AnnotationDraining); spoilt {
					object.Annotate(r, v1alpha1.AnnotationDraining, "")
				}
			})
		})
	case e.Chance(8):
		a.later(e.Between(0, time.Second), func() {
			if len(a.Runs) == 0 && a.request != nil {
				a.Withdrawn, a.cleaningUp = time.Now(), true
				a.removeAll()
			}
		})
	}
	a.addRequest(request)
}

// renew keeps a lease for as long as the actor lives. A late watch can hide that from the controller.
func (a *actor) renew(request *v1alpha1.DBLock, n int) {
	a.later(time.Second, func() {
		kubemodel.Edit(a.site.Cluster, request, func(r *v1alpha1.DBLock) { object.Annotate(r, v1alpha1.AnnotationRenewed, strconv.Itoa(n)) })
		a.renew(request, n+1)
	})
}

// jobRequest is a Job whose init container waits for a request.
func (a *actor) jobRequest() {
	e := a.e
	a.waitsForCondition = e.Chance(2)
	if e.Chance(5) {
		a.later(e.Between(200*time.Millisecond, time.Second), a.applyJobAgain)
	}
	quietJobRequest.create(a)
}

// applyJobAgain deletes a request's Job while it runs, and makes another of its name.
func (a *actor) applyJobAgain() {
	if a.job == nil || a.running == 0 {
		return
	}
	a.interrupt()
	a.logf("has its Job deleted, and applied again")
	if a.KeepsTurn = false; a.waitsForCondition {
		// Nothing can keep the pod of a later Job from starting beside this one's.
		a.Parallelism = 2
	}
	if a.Remove(a.job, inBackground); a.job == nil {
		a.e.must(a.Add(&batchv1.Job{ObjectMeta: a.meta(), Spec: batchv1.JobSpec{Template: a.template(false)}}))
	}
}

func outcomeOf(job *batchv1.Job) (outcome v1alpha1.Verdict) {
	if text := job.Annotations[v1alpha1.AnnotationVerdict]; text != "" {
		// One that can't be read tells nobody anything.
		_ = json.Unmarshal([]byte(text), &outcome)
	}
	return outcome
}
