package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

var errNoRoom = errors.New("a bridge would take the connection that the next controller needs")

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

// LayBridges ends the session, and leaves each of its connections that has a hold's advisory locks running
// on the server as a bridge: see schema/sql/routines/72_bridge.sql. A bridge waits for the next session for as long as
// patience. crowded says that the server has no connection to spare. An error means that some holds have a gap.
func (s *Session) LayBridges(ctx context.Context, patience time.Duration, crowded bool) error {
	// Nothing may be granted or released after this.
	defer s.end(pglock.ErrClosed)
	lay := func(ctx context.Context, detach func(context.Context, string, ...string) error, locks load) error {
		// Nothing in it can fail to encode.
		text, _ := json.Marshal(locks)
		return detach(ctx, "call dblock.bridge($1, $2, $3, $4)", strconv.Itoa(int(s.member)), s.uuid, string(text), schema.Milliseconds(patience))
	}
	// The spares go first, since the next member arrives as soon as the session gives up its
	// presence. They get half of the time, since the session has most holds.
	brief, cancel := context.WithTimeout(ctx, timing.Leave/2)
	defer cancel()
	var spares errgroup.Group
	own := load{}
	for _, row := range s.claims.Rows() {
		wants := row.Claim.Wants()
		own.add(row.Seq, s.locks.ownPart(row.Claim.Ref, wants))
		if lock := s.locks.spareLock(row.Claim.Ref); lock != nil && row.Blocks() {
			spares.Go(func() error { return lay(brief, lock.Detach, load{}.add(row.Seq, wants)) })
		}
	}
	switch err := spares.Wait(); {
	case len(own) == 0:
		return err
	case crowded:
		return errors.Join(err, errNoRoom)
	default:
		return errors.Join(err, lay(ctx, s.conn.Detach, own))
	}
}

// FindBridged returns the member's holds whose advisory locks are all on live bridges. It is for
// after [Session.AwaitMigration]. After an error, no hold is known to be.
func (s *Session) FindBridged(ctx context.Context) map[ledger.Ref]bool {
	var holds []ledger.Ref
	_ = s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var hasBridges bool
		if err := conn.QueryRow(ctx, "select to_regclass('dblock.carried') is not null").Scan(&hasBridges); err != nil || !hasBridges {
			return err
		}
		return conn.QueryRow(ctx, `select jsonb_agg(claim - 'mutexes') from dblock.claims c, dblock.live_bridges($1) live
			where member = $1 and jsonb_array_length(claim -> 'mutexes') =
				(select count(*) from dblock.carried where seq = c.seq and bridge = any (live))`, s.member).Scan(&holds)
	})
	bridged := make(map[ledger.Ref]bool, len(holds))
	for _, hold := range holds {
		bridged[hold] = true
	}
	return bridged
}
