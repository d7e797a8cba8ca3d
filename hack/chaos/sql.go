package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/hack/chaos/history"
)

// staleToken is the SQLSTATE with which dblock.fence refuses.
const staleToken = "DL003"

// write inserts a row behind the fence, and calls linger with the transaction
// open. One that a fault breaks shows nothing, and is not recorded.
func (a *attempt) write(ctx context.Context, token int64, linger func()) {
	err := a.sql.do(ctx, func(conn *pgx.Conn) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "select dblock.fence($1)", token); err != nil {
				return err
			}
			linger()
			open := time.Now()
			_, err := tx.Exec(ctx, "insert into writes values ($1)", token)
			if err == nil {
				a.claim.Writes = append(a.claim.Writes, history.Write{Token: token, At: open})
			}
			return err
		})
	})
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == staleToken {
		a.claim.Writes = append(a.claim.Writes, history.Write{Token: token, Refused: true, At: time.Now()})
	}
}

// sqlClient is application code that takes a mutex's key again and again, until
// stop is closed. It returns the turns that it is sure of.
func (w *world) sqlClient(ctx context.Context, stop <-chan struct{}, mutex, key string) (holds []history.SQLHold) {
	conn := connection{database: w.database}
	defer conn.close()
	for !closed(stop) && ctx.Err() == nil {
		_ = conn.do(ctx, func(conn *pgx.Conn) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, "select pg_advisory_xact_lock("+key+")"); err != nil {
					return err
				}
				hold := history.SQLHold{Mutex: mutex, Span: history.Span{From: time.Now()}}
				sleep(ctx, 30*time.Millisecond)
				hold.To = time.Now()
				_, err := tx.Exec(ctx, "select")
				if err == nil {
					holds = append(holds, hold)
				}
				return err
			})
		})
		sleep(ctx, 100*time.Millisecond)
	}
	return holds
}
