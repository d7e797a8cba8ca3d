package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Reasons that the plugin works out for itself.
const (
	reasonNoPod    = "NoPod"
	reasonUnlocked = "Unlocked"
)

// explanation is the answer of why.
type explanation struct {
	Subject string `json:"subject"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Mistakes explain the subject's labels and annotations that do nothing.
	Mistakes []string `json:"mistakes,omitempty"`
	// Lock is the DBLock that has the subject's terms.
	Lock    string   `json:"lock,omitempty"`
	Mutexes []string `json:"mutexes,omitempty"`
	// Position counts from 1, and is left out past the waiters that status lists.
	Position int   `json:"position,omitempty"`
	Waiting  int32 `json:"waiting,omitempty"`
	// Pause is set while the lock is paused.
	Pause *v1alpha1.Pause `json:"pause,omitempty"`
	// Change says what a lock that has new keys or a new database still waits for.
	Change string `json:"change,omitempty"`
	// Ahead are the earlier waiters that have something to explain.
	Ahead []v1alpha1.Contender `json:"ahead,omitempty"`
	// Holders are those in its way, or itself if it holds.
	Holders   []v1alpha1.Contender `json:"holders,omitempty"`
	SQLClient string               `json:"sqlClient,omitempty"`
	// Pods are those that share the subject's turn, having joined it.
	Pods []sharer     `json:"pods,omitempty"`
	Next []suggestion `json:"next,omitempty"`
}

type sharer struct {
	Name string `json:"name"`
	// State is Gated, or the pod's phase.
	State string `json:"state"`
}

type suggestion struct {
	Command string `json:"command"`
	Purpose string `json:"purpose"`
}

func (s *subject) is(contender v1alpha1.Contender) bool {
	if s.request != nil {
		return objects.Here(contender) && contender.Request == s.request.Name
	}
	return objects.Here(contender) && contender.Request == "" && contender.Name == s.contender
}

// mutexes returns the names that the subject asks for, and those of their keys that are known.
func (s *subject) mutexes() (names, keys []string) {
	if i := slices.IndexFunc(s.lock.Status.Queue, s.is); i >= 0 {
		return s.lock.Status.Queue[i].Mutexes, s.lock.Status.Queue[i].Keys
	}
	for _, mutex := range withID(s.lock, s.id) {
		names = append(names, mutex.Name)
	}
	return names, nil
}

// blockers returns the holders of the subject's mutexes.
func (s *subject) blockers() []v1alpha1.Contender {
	names, keys := s.mutexes()
	overlap := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(x string) bool { return slices.Contains(b, x) })
	}
	return slices.DeleteFunc(slices.Clone(s.lock.Status.Holders), func(holder v1alpha1.Contender) bool {
		if keys != nil {
			return !overlap(holder.Keys, keys)
		}
		return s.lock.MutexesNeedID() && !overlap(holder.Mutexes, names)
	})
}

// lockChange returns what the subject's lock waits for before it takes its new keys or database, or "".
func (s *subject) lockChange() string {
	if s.lock == nil || objects.Ready(s.lock).Reason != v1alpha1.ReasonLockChanged {
		return ""
	}
	return objects.Ready(s.lock).Message
}

func explain(s *subject) explanation {
	e := explanation{Subject: s.name, Reason: s.state.Reason, Message: s.state.Message, Mistakes: s.mistakes, Lock: s.lockName}
	suggest := func(purpose, format string, args ...any) {
		e.Next = append(e.Next, suggestion{Command: fmt.Sprintf(format, args...), Purpose: purpose})
	}
	if s.lock != nil {
		status := s.lock.Status
		e.Pause = status.Pause
		switch own := slices.IndexFunc(status.Holders, s.is); {
		case own >= 0:
			e.Holders = status.Holders[own : own+1]
		case s.contender == "" && s.request == nil:
			e.Holders, e.Waiting = status.Holders, ptr.Deref(status.Waiting, 0)
		case objects.Queued(e.Reason):
			e.Message = "waiting for its turn"
			e.Mutexes, _ = s.mutexes()
			e.Holders, e.Position, e.Waiting = s.blockers(), slices.IndexFunc(status.Queue, s.is)+1, ptr.Deref(status.Waiting, 0)
			e.Ahead = slices.DeleteFunc(slices.Clone(status.Queue[:max(0, e.Position-1)]), func(c v1alpha1.Contender) bool { return c.Message == "" })
			if s.state.Reason != v1alpha1.ReasonWaiting {
				e.Message = s.state.Message
			}
			if e.Change = s.lockChange(); e.Change != "" || s.state.Reason == v1alpha1.ReasonLockChanged {
				e.Holders = status.Holders
			}
		}
		if len(status.Holders) == 0 && (objects.Queued(e.Reason) || e.Reason == v1alpha1.ReasonAvailable) {
			e.SQLClient = status.Holder
		}
	}

	for _, pod := range s.pods {
		state := string(pod.Status.Phase)
		if objects.AtGate(&pod) {
			state = "Gated"
		}
		e.Pods = append(e.Pods, sharer{pod.Name, state})
	}
	switch {
	case s.request != nil && s.request.DeletionTimestamp == nil && objects.Stopping(s.request) != nil:
		suggest("once its work has stopped; kubectl dblock run does this by itself", "kubectl dblock release %s -n %s --failed", s.request.Name, s.namespace)
	case e.Reason == v1alpha1.ReasonPaused || e.Pause != nil && objects.Queued(e.Reason):
		suggest("once the reason for the pause is gone", "kubectl dblock resume %s -n %s", s.lockName, s.namespace)
	case s.kin != nil:
		e.Next = aboutKin(s)
	case len(e.Holders) > 0:
		e.Next = aboutHolder(s, e.Holders[0])
		if request := e.Holders[0].Request; request != "" && objects.Here(e.Holders[0]) && s.pod != nil && s.request == nil {
			e.Next = slices.Insert(e.Next, 1, suggestion{
				fmt.Sprintf("kubectl get %s -n %s -o yaml", s.name, s.namespace),
				fmt.Sprintf("if it is part of that holder's work, and that goes on, it waits behind its own pipeline: create it again with the label %s: %s", v1alpha1.LabelLock, request),
			})
		}
	case s.lockChange() != "" && objects.Queued(e.Reason):
		suggest("to follow what the lock waits for", "kubectl dblock status %s -n %s --watch", s.lockName, s.namespace)
	case e.Reason == v1alpha1.ReasonWaitingForSQL || e.SQLClient != "":
		if s.lock != nil && slices.ContainsFunc(s.lock.Spec.Mutexes, func(m v1alpha1.Mutex) bool { return m.MySQL != nil }) {
			suggest("on MySQL, if that client is there: its Id is the connection's number", "show full processlist")
		}
		suggest("in the lock's PostgreSQL database, to see that client", "select * from pg_stat_activity join pg_locks using (pid) where locktype = 'advisory' and granted")
	case e.Reason == v1alpha1.ReasonLockChanged:
		suggest("the holder is in another database, or came through another lock", "kubectl get pods,dblocks -n %s -L %s", s.namespace, v1alpha1.LabelLock)
	case objects.Queued(e.Reason):
		suggest("no holder is known, so an earlier waiter may have the next turn", "kubectl dblock status -n %s", s.namespace)
	case e.Reason == v1alpha1.ReasonLockNotFound && s.lockName != "":
		e.Next = aboutMissingLock(s)
	case e.Reason == v1alpha1.ReasonDraining:
		suggest("to resume", "kubectl dblock drain --undo -n %s", s.namespace)
	case e.Reason == objects.Unseen.Reason || s.lock != nil && objects.Ready(s.lock).Status != metav1.ConditionTrue:
		suggest("to check the controller and the databases", "kubectl dblock doctor")
	case e.Reason != v1alpha1.ReasonAvailable && e.Reason != reasonUnlocked:
		suggest("for its events", "kubectl describe %s -n %s", s.name, s.namespace)
	}
	return e
}

// aboutMissingLock offers to create the lock last, since work under a mistyped name would run beside that under the right one.
func aboutMissingLock(s *subject) []suggestion {
	next := []suggestion{{"kubectl get dblocks -n " + s.namespace, "to check the name"}}
	create := "only if it names a new lock: with a mistyped name, or a request's, that would guard nothing"
	if s.near != "" {
		field := "the label " + v1alpha1.LabelLock
		if s.request != nil {
			field = "spec.lockRef.name"
		}
		next[0] = suggestion{
			fmt.Sprintf("kubectl dblock status %s -n %s", s.near, s.namespace),
			fmt.Sprintf("did you mean %s? If so, correct %s and create %s again. This shows that lock", s.near, field, s.name),
		}
		create = fmt.Sprintf("only if it names a new lock, whose holders may run beside those of %s", s.near)
	}
	if s.pod != nil {
		next = append(next, suggestion{
			fmt.Sprintf("kubectl dblock acquire LOCK --name %s -n %s", s.lockName, s.namespace), "if it names a request, which may have ended",
		})
	}
	manifest := fmt.Sprintf(`{"apiVersion": %q, "kind": "DBLock", "metadata": {"name": %q}}`, v1alpha1.GroupVersion, s.lockName)
	return append(next, suggestion{fmt.Sprintf("echo '%s' | kubectl apply -n %s -f -", manifest, s.namespace), create})
}

// aboutKin says how to share the turn that a pod's own owner has, or has given to another of its pods.
func aboutKin(s *subject) []suggestion {
	owner := strings.ToLower(s.kin.Kind) + "/" + s.kin.Name
	annotation := v1alpha1.AnnotationHoldFor + "=" + s.kin.Kind
	if s.kin.Kind == "Pod" || s.kin.Kind == "Job" {
		return []suggestion{{
			fmt.Sprintf("kubectl annotate %s -n %s %s", owner, s.namespace, annotation),
			"it waits behind its own owner " + owner + ": to have that one's workers share its turn",
		}}
	}
	purpose := fmt.Sprintf("the holder is part of %s too: to have all of that share one turn, create it again with the annotation %s: %s", owner, v1alpha1.AnnotationHoldFor, s.kin.Kind)
	if slices.ContainsFunc(s.blockers(), func(holder v1alpha1.Contender) bool { return holder.Name == owner }) {
		purpose = fmt.Sprintf("it waits behind its own ancestor %s: to share that turn, create it again with the same lock and id", owner)
	}
	return []suggestion{{fmt.Sprintf("kubectl get %s -n %s -o yaml", owner, s.namespace), purpose}}
}

// aboutHolder says how to look at a holder, and how to end its turn: the safe way first.
func aboutHolder(s *subject, holder v1alpha1.Contender) []suggestion {
	object, namespace, where := holder.Name, s.namespace, ""
	if holder.Request != "" {
		object = "dblock/" + holder.Request
	}
	if holder.Namespace != "" {
		namespace = holder.Namespace
	}
	if holder.Cluster != "" {
		where = "in cluster " + holder.Cluster + ", "
	}
	end := "to end its turn"
	if holder.Request != "" {
		end += " (an External holder is not stopped, and may run on)"
	}
	next := []suggestion{
		{fmt.Sprintf("kubectl describe %s -n %s", object, namespace), where + "to see what the holder is doing"},
		{fmt.Sprintf("kubectl delete %s -n %s", object, namespace), where + end},
	}
	if len(holder.Pods) > 0 {
		next = append(next, suggestion{
			fmt.Sprintf("kubectl delete pod %s -n %s", strings.Join(holder.Pods, " "), namespace),
			where + "if that is deleted or has ended already: to stop the pods that keep its hold",
		})
	}
	force := fmt.Sprintf("select dblock.force_release(%d)", holder.Token)
	if namespace == s.namespace {
		force = fmt.Sprintf("kubectl dblock release %s -n %s --force --token %d", s.lockName, namespace, holder.Token)
	}
	return append(next, suggestion{force, "only if that is impossible, and you are sure that it has stopped"})
}

func (e explanation) Text() string {
	var out strings.Builder
	render.Sayf(&out, "%s: %s (%s)", e.Subject, e.Message, e.Reason)
	for _, mistake := range e.Mistakes {
		render.Sayf(&out, "Mistake: %s", mistake)
	}
	if len(e.Mutexes) > 0 {
		render.Sayf(&out, "Wants:   %s, through DBLock %s", strings.Join(e.Mutexes, ", "), e.Lock)
	} else if e.Lock != "" {
		render.Sayf(&out, "DBLock:  %s", e.Lock)
	}
	if e.Pause != nil {
		render.Sayf(&out, "Pause:   %s", e.Pause)
	}
	if e.Change != "" {
		render.Sayf(&out, "Change:  %s", e.Change)
	}
	if e.Position > 0 {
		render.Sayf(&out, "Queue:   number %d of %d", e.Position, e.Waiting)
	} else if e.Waiting > 0 {
		render.Sayf(&out, "Queue:   %d waiting", e.Waiting)
	}
	for _, waiter := range e.Ahead {
		render.Sayf(&out, "Behind:  %s: %s", waiter, waiter.Message)
	}
	for _, holder := range e.Holders {
		render.Sayf(&out, "Held by: %s since %s (%s), token %d", holder, holder.Since.UTC().Format(time.RFC3339), render.Age(holder.Since.Time), holder.Token)
		if holder.Message != "" {
			render.Sayf(&out, "         %s", holder.Message)
		}
	}
	if e.SQLClient != "" {
		render.Sayf(&out, "Held by: %s", e.SQLClient)
	}
	const most = 20
	for i, pod := range e.Pods[:min(len(e.Pods), most)] {
		render.Sayf(&out, "%-8s %s (%s)", map[bool]string{true: "Pods:"}[i == 0], pod.Name, pod.State)
	}
	if len(e.Pods) > most {
		render.Sayf(&out, "         and %d more", len(e.Pods)-most)
	}
	for i, next := range e.Next {
		if i == 0 {
			render.Sayf(&out, "Next:")
		}
		render.Sayf(&out, "  # %s", next.Purpose)
		render.Sayf(&out, "  %s", next.Command)
	}
	return out.String()
}
