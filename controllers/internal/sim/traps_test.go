//go:build sim

package sim

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// target is where a controller's call goes.
type target int

const (
	toCluster target = iota
	toLedger
)

// mishap is what becomes of one call.
type mishap int

const (
	crashBefore mishap = iota
	crashAfter
	// crashDuring has the write land only once the next controller is at work.
	crashDuring
	replyLost
	writeRefused
)

// trap waits for one of a controller's next calls.
type trap struct {
	name   string
	target target
	mishap mishap
	// skip is how many such calls pass first.
	skip int
}

func trapFor(target target, mishap mishap) func(*episode, string) bool {
	return func(e *episode, name string) bool {
		s := pick(e, e.sites[:]...)
		if s.trap != nil {
			return false
		}
		s.trap = &trap{name: name, target: target, mishap: mishap, skip: e.Rand.IntN(8)}
		return true
	}
}

// call makes one of a process's calls, in a step. With changes, it can spring a trap.
func (p *process) call(changes bool, to target, send func()) error {
	t := p.trap
	switch {
	case p.dead:
		return errDead
	case t == nil || p.wouldForget() || p != p.process || !changes || t.target != to || time.Now().After(p.e.calmFrom):
		send()
		return nil
	case t.skip > 0:
		t.skip--
		send()
		return nil
	}
	p.trap = nil
	down := p.e.Between(0, 3*time.Second)
	p.e.fault(t.name+" in "+p.Name, t.name, down+3*time.Second)
	switch t.mishap {
	case writeRefused:
		return apierrors.NewServiceUnavailable("the server is busy")
	case replyLost:
		send()
		return errors.New("the reply was lost")
	case crashAfter:
		send()
	case crashDuring:
		p.e.After(down+p.e.Between(0, 2*time.Second), "a late write lands", send)
	case crashBefore:
	}
	p.crashFor(down)
	return errDead
}
