//go:build sim

package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// What an operator does to run a queue: pauses, limits, and reading the history.

// mostElastic is the highest that an edited limit gets, and so the one that claims are judged by.
const mostElastic = 3

// pauseLock pauses for a stated time, which a restore can't prolong, and may resume sooner.
func (e *episode) pauseLock(name string) bool {
	l, lasts := pick(e, slices.Concat(e.locks, e.crowded)...), e.Between(time.Second, 6*time.Second).Truncate(time.Millisecond)
	pauses := e.history.Pauses[l.name]
	if !l.onOwnDatabase() || e.server.Down(e.dbs[0].Name) || len(pauses) > 0 && time.Since(pauses[len(pauses)-1].From) < 8*time.Second {
		return false
	}
	e.fault(fmt.Sprintf("the lock %s is paused for %s", l.name, lasts), name, 0)
	e.pause(l, lasts)
	if e.Chance(2) {
		e.After(lasts/2, "a lock is resumed", func() {
			if !e.server.Down(e.dbs[0].Name) {
				e.history.Pauses[l.name][len(pauses)].To = time.Now()
				e.operate(fmt.Sprintf("select dblock.resume('%s', '%s')", l.namespace, l.name))
			}
		})
	}
	return true
}

// pause also brings a claim, which must wait for the end of it.
func (e *episode) pause(l *lock, lasts time.Duration) {
	e.operate(fmt.Sprintf("select dblock.pause('%s', '%s', 'a test', '%dms')", l.namespace, l.name, lasts.Milliseconds()))
	e.history.Pauses[l.name] = append(e.history.Pauses[l.name], from(time.Now(), lasts))
	e.makeUnready(l, e.sites[:], from(time.Now(), lasts+5*time.Second))
	e.newActor(l, quietPod)
}

// operate runs a statement that notifies.
func (e *episode) operate(statement string) {
	e.exec(e.sql.admin, statement)
	e.server.Notified(e.dbs[0].Name)
}

// releaseMissing types the force release that a hold's note offers, once the work has really ended. It does so only
// where an object can have gone unseen: any other hold must end unaided, or the rule of progress is broken.
func (e *episode) releaseMissing() {
	for i, conn := range e.sql.operator {
		if e.server.Down(e.dbs[i].Name) || e.exec(conn, "select to_regclass('dblock.claims') is not null") != "t" {
			continue
		}
		offered := e.exec(conn, `select coalesce(string_agg(token || '/' || (claim ->> 'holder'), ' ' order by token), '') from dblock.claims
			where state = 'held' and note like '%select dblock.force_release(' || token || ')%'`)
		for hold := range strings.FieldsSeq(offered) {
			token, _, _ := strings.Cut(hold, "/")
			a := e.actorOf(hold[strings.LastIndex(hold, "/")+1:])
			if a == nil || !a.mayGoMissing || a.mayRun() || a.copied != nil && a.copied.mayRun() {
				continue
			}
			a.logf("is missing and has ended, so the operator releases token %s", token)
			a.override(v1alpha1.ReasonForceReleased)
			e.exec(conn, "select dblock.force_release("+token+")")
			e.server.Notified(e.dbs[i].Name)
		}
	}
}

// mayRun reports whether any of the actor's processes runs, or could start with no more word from dblock.
func (a *actor) mayRun() bool {
	return a.running > 0 || a.Finished.IsZero() && (a.acquired() && !a.cleaningUp ||
		slices.ContainsFunc(a.sortedPods(), func(pod *corev1.Pod) bool { return !object.HasGate(pod) && !object.Terminal(pod) }))
}

func (e *episode) editLimit(name string) bool {
	s, limit := pick(e, e.sites[:]...), 1+e.Rand.Int32N(mostElastic)
	e.fault(fmt.Sprintf("%s gives the lock elastic the limit %d", s.Name, limit), name, 0)
	s.setLimit("elastic", limit)
	return true
}

func (s *site) setLimit(name string, limit int32) {
	if stored := kubemodel.Find[*v1alpha1.DBLock](s.Cluster, shop, name); stored != nil {
		kubemodel.Edit(s.Cluster, stored, func(l *v1alpha1.DBLock) { l.Spec.Mutexes[0].Limit, l.Generation = limit, l.Generation+1 })
	}
}

// outwait has a claim come behind a holder that would run for minutes. Only letIn, or the lock's policy, can start it in time.
func (e *episode) outwait(l *lock, letIn func()) {
	holder := e.newActor(l, quietPod)
	holder.runFor = 3 * time.Minute
	holder.started = func() {
		e.After(time.Second, "a claim comes behind "+holder.Name, func() {
			next := e.newActor(l, quietPod.at(holder.Priority))
			if next.started = holder.deleteAPod; !holder.Interrupted {
				next.Due = time.Now().Add(2 * time.Minute)
			}
			e.After(time.Second, next.Name+" is let in", letIn)
		})
	}
}

func (e *episode) hurry() {
	e.outwait(e.lock("hurried"), func() {})
	e.overstay()
	limit := func(n int32) {
		for _, s := range e.sites {
			s.setLimit("widened", n)
		}
	}
	limit(1)
	e.outwait(e.lock("widened"), func() { limit(2) })
}

// overstay has kubectl dblock run work past its maxHoldSeconds, with a rival waiting.
func (e *episode) overstay() {
	holder := e.newActor(e.lock("limited"), shape{"a request of run", func(a *actor) {
		request := a.newRequest(v1alpha1.HolderExternal)
		a.external, request.Labels = true, map[string]string{v1alpha1.LabelRun: "true"}
		a.addRequest(request)
	}})
	holder.runFor, holder.started = 5*time.Second, func() { e.newActor(holder.lock, quietPod) }
}

// readPast gives each claim its rows of the history, for the checker to hold against what it did.
func (e *episode) readPast() {
	for _, a := range e.actors {
		if a.lock.onOwnDatabase() && !a.restored {
			a.Records = new([]history.Record)
		}
	}
	var holder string
	var record history.Record
	rows, _ := e.sql.admin.Query(background, "select holder, coalesce(token, 0), outcome from dblock.past")
	_, err := pgx.ForEachRow(rows, []any{&holder, &record.Token, &record.Outcome}, func() error {
		if a := e.actorOf(holder[strings.Index(holder, "/")+1:]); a != nil && a.Records != nil {
			*a.Records = append(*a.Records, record)
		}
		return nil
	})
	e.must(err)
}
