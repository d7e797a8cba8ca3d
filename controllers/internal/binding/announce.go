package binding

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/terms"
)

// Two installs see the same DBLocks and share no ledger, so they talk through status.binding.next.
// The one that finds a lock bound elsewhere announces a move. If the other still uses that ledger, it
// refuses at once, and the first asks again from time to time. A move that nobody refuses goes ahead.

// askAgain is how long a move that was refused waits to be announced anew, in case the other install has gone.
const askAgain = 30 * time.Second

// hasAnnounced reports whether an announcement, which may be nil, stands and is this install's own.
func (b *Binder) hasAnnounced(next *v1alpha1.NextBinding) bool {
	return next != nil && !terms.EverRefused(next) && next.Install == b.Install
}

// editedSinceAnnounced reports whether a lock has other keys than when this controller last saw its change under way.
func (b *Binder) editedSinceAnnounced(lock *v1alpha1.DBLock) bool {
	last, known := b.announced.Get(nameOf(lock))
	return known && !slices.Equal(terms.Keys(last.(*v1alpha1.DBLock)), terms.Keys(lock))
}

// contested reports whether a move has been announced from the ledger that this controller
// uses. here has no ID while its database is down.
func contested(bound *v1alpha1.Binding, here terms.Ledger) bool {
	next := bound.Next
	if next == nil {
		return false
	}
	if here.ID == "" {
		here.ID = bound.Ledger
		if next.Database == here.Address {
			return false
		}
	}
	return terms.LedgerOf(bound) == here && !here.Is(next)
}

// refuse answers an announcement, and drops it once it is no longer being repeated.
func refuse(next *v1alpha1.NextBinding, now time.Time) *v1alpha1.NextBinding {
	if now.Sub(next.Since.Time) > 4*askAgain {
		return nil
	}
	next.Refused = &next.Since
	return next
}

// announce returns next, which may be nil, or a new announcement if one is due. Another
// install's stands for a while, or the two would overwrite each other without end.
func (b *Binder) announce(next *v1alpha1.NextBinding, here terms.Ledger, now time.Time) *v1alpha1.NextBinding {
	since := metav1.NewMicroTime(now.Truncate(time.Microsecond))
	old := next == nil || now.Sub(next.Since.Time).Abs() > askAgain
	switch {
	case !here.Is(next) && (old || b.hasAnnounced(next) || terms.Refused(next)):
		return &v1alpha1.NextBinding{Ledger: here.ID, Database: here.Address, Secret: string(here.Database), Install: b.Install, Since: since}
	case here.Is(next) && old && (terms.Refused(next) || now.Before(next.Since.Time)):
		next.Since = since
	}
	return next
}

// ranksBelow settles which of two installs gives way, if each has bound some of a namespace's locks.
func ranksBelow(here terms.Ledger, next *v1alpha1.NextBinding) bool {
	return here.ID+here.Address > next.Ledger+next.Database
}
