package controllers

import (
	"context"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/pglock/ledger"
)

// event records a cause on an object. Events that differ only in their message
// are merged, so related, which may be nil, keeps those of different claims apart.
// It reads both a moment later, so the caller must not change them.
func (c *controller) event(on, related runtime.Object, why *cause) {
	const longest = 1024
	if why.inBulk() && !c.eventPace.of(why.reason).Allow() {
		return
	}
	message := why.message
	for len(message) > longest || !utf8.ValidString(message) {
		message = message[:min(len(message)-1, longest)]
	}
	kind, reason := why.eventType(), why.reason
	time.AfterFunc(aside, func() { c.events.Eventf(on, related, kind, reason, "Lock", "%s", message) })
}

// eventOnLock records what happened to a claim on the lock that it came through.
func (c *controller) eventOnLock(ctx context.Context, claim ledger.Claim, why *cause) {
	lock, _ := get[v1alpha1.DBLock](ctx, c.client, claim.Namespace, claim.Lock, "")
	if lock == nil || lock.IsRequest() {
		return
	}
	related := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: claim.Namespace, Name: claim.Name, UID: types.UID(claim.UID)}
	switch claim.Kind {
	case ledger.KindJob:
		related.APIVersion, related.Kind = "batch/v1", "Job"
	case ledger.KindRequest:
		related.APIVersion, related.Kind = v1alpha1.GroupVersion.String(), "DBLock"
	}
	c.event(lock, related, causef(why.reason, "%s: %s", claim.Holder, why.message))
}

func (c *controller) reportGrant(ctx context.Context, row *ledger.Row) {
	waited := row.GrantedAt.Sub(row.QueuedAt)
	waitSeconds.Observe(waited.Seconds())
	c.log.Info("Granted", append(logFields(row), "waitedSeconds", waited.Seconds())...)
	c.eventOnLock(ctx, row.Claim, causef(v1alpha1.ReasonAcquired, "acquired with token %d after %s", row.Token, waited.Round(time.Millisecond)))
}

func (c *controller) reportRelease(ctx context.Context, row *ledger.Row, now time.Time) {
	held := max(0, now.Sub(row.GrantedAt))
	holdSeconds.Observe(held.Seconds())
	c.log.Info("Released", append(logFields(row), "heldSeconds", held.Seconds(), "mark", row.Mark)...)
	c.eventOnLock(ctx, row.Claim, causef(v1alpha1.ReasonReleased, "released token %d after %s", row.Token, held.Round(time.Millisecond)))
}

func logFields(row *ledger.Row) []any {
	return []any{"namespace", row.Claim.Namespace, "lock", row.Claim.Lock, "holder", row.Claim.Holder, "token", row.Token}
}
