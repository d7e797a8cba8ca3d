package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// MaxBridges is how many bridges one member may have at a time. Each is a connection.
const MaxBridges = 16

var errNoRoom = errors.New("a bridge would take the connection that the next controller needs")

// Leave closes the member, and leaves each of its connections that has a hold's advisory
// locks running on the server as a bridge: see sql/72_bridge.sql. A bridge waits for the
// next member for as long as patience. An error means that some holds have a gap.
func (m *Member) Leave(ctx context.Context, patience time.Duration) error {
	defer m.Close()
	defer context.AfterFunc(ctx, func() { m.end(context.Cause(ctx)) })()
	if patience <= 0 || m.ctx.Err() != nil {
		return nil
	}
	return m.submit(ctx, &call{pressing: true, job: func() error { return m.layBridges(ctx, patience) }})
}

// load is the locks of one connection, as dblock.bridge takes them.
type load map[string]carriedLock

type carriedLock struct {
	Seq    int64      `json:"seq,omitempty"`
	Key    pglock.Key `json:"key"`
	Shared bool       `json:"shared,omitempty"`
}

func (l load) add(seq int64, wants []pglock.Want) load {
	for _, want := range wants {
		l[fmt.Sprint(seq, " ", want.Key)] = carriedLock{Key: want.Key, Shared: want.Shared}
	}
	return l
}

func (m *Member) layBridges(ctx context.Context, patience time.Duration) error {
	if !m.bridges && m.Outdated() != nil {
		return m.Outdated()
	}
	// A gap that is not in its row yet would pass for none once a bridge has the locks.
	if err := m.retake(m.doubtfulHolds()); err != nil {
		return err
	}
	// Nothing may be granted or released after this.
	defer m.end(pglock.ErrClosed)
	lay := func(ctx context.Context, detach func(context.Context, string, ...string) error, locks load) error {
		// Nothing in it can fail to encode.
		text, _ := json.Marshal(locks)
		return detach(ctx, "call dblock.bridge($1, $2, $3, $4)", strconv.Itoa(int(m.id)), m.sessionID, string(text), milliseconds(patience))
	}
	// The spares go first, since the next member arrives as soon as the session gives up its
	// presence. They get half of the time, since the session has most holds.
	brief, cancel := context.WithTimeout(ctx, timing.Leave/2)
	defer cancel()
	var spares errgroup.Group
	own := load{}
	for _, row := range m.Rows() {
		wants := row.Claim.wants()
		own.add(row.Seq, m.locks.ownPart(row.Claim.Ref, wants))
		if lock := m.locks.spareLock(row.Claim.Ref); lock != nil && row.blocks() {
			spares.Go(func() error { return lay(brief, lock.Detach, load{}.add(row.Seq, wants)) })
		}
	}
	switch err := spares.Wait(); {
	case len(own) == 0:
		return err
	case m.crowded.Load():
		return errors.Join(err, errNoRoom)
	default:
		return errors.Join(err, lay(ctx, m.session.Detach, own))
	}
}
