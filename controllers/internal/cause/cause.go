// Package cause has what dblock tells people: a reason for programs, and a
// message that names the cure. Bad input and outages are causes, not Go errors.
//
// Nothing that is written for a waiter may name the holder or a position in the
// queue, or every handoff would rewrite every waiter.
package cause

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Cause is a reason and its message. The methods accept nil, which is no cause.
type Cause struct {
	Reason, Message string
	// Bulk: every holder may get it at once, and stays to show it in a condition.
	Bulk bool
}

// New returns a cause with a formatted message, which is made one [Line].
func New(reason, format string, args ...any) *Cause {
	return &Cause{Reason: reason, Message: Line(fmt.Sprintf(format, args...))}
}

// Line makes a message safe to print and to store, whatever users' or servers' text is
// in it: it escapes all that could break the line or move a cursor, and bounds its length.
func Line(text string) string {
	const longest = 4096
	var line strings.Builder
	for _, r := range text {
		switch {
		case line.Len() >= longest:
			return line.String() + "..."
		case unicode.IsGraphic(r):
			line.WriteRune(r)
		default:
			line.WriteString(strings.Trim(strconv.QuoteRuneToGraphic(r), "'"))
		}
	}
	return line.String()
}

// Is reports whether c has one of the reasons.
func (c *Cause) Is(reasons ...string) bool { return c != nil && slices.Contains(reasons, c.Reason) }

// Inconclusive reports an outage that may be this controller's alone: it has yet
// to try, or another copy of it has the session.
func (c *Cause) Inconclusive() bool {
	return c.Is(v1alpha1.ReasonConnecting, v1alpha1.ReasonAnotherController)
}

// Withheld reports whether c should stay off an object. A controller that is kept
// out by another copy of itself writes only where nothing has been said yet, or
// the two would overwrite each other without end.
func (c *Cause) Withheld(toldAlready bool) bool {
	return c.Is(v1alpha1.ReasonConnecting) || c.Inconclusive() && toldAlready
}

// Warning reports whether c is outside the ordinary course of things.
func (c *Cause) Warning() bool {
	return !c.Is(v1alpha1.ReasonAvailable, v1alpha1.ReasonWaiting, v1alpha1.ReasonWaitingForWorkload, v1alpha1.ReasonWaitingForSQL,
		v1alpha1.ReasonWaitingForGate, v1alpha1.ReasonLockChanged, v1alpha1.ReasonPaused,
		v1alpha1.ReasonAcquired, v1alpha1.ReasonReleased, v1alpha1.ReasonSucceeded, v1alpha1.ReasonSkipped, v1alpha1.ReasonAlreadyDone)
}

// MayHeal reports a fault that often ends by itself: after a restart or a failover of the database,
// once an operator has made a role or changed its password, or when other claims have ended.
func (c *Cause) MayHeal() bool {
	return c.Is(v1alpha1.ReasonDatabaseUnreachable, v1alpha1.ReasonDatabaseRefused, v1alpha1.ReasonStandby,
		v1alpha1.ReasonAuthenticationFailed, v1alpha1.ReasonLedgerOutdated, v1alpha1.ReasonRepeatedError,
		v1alpha1.ReasonLockBudgetFull, v1alpha1.ReasonTooManyClaims, v1alpha1.ReasonTooManyDatabases)
}

// IsFault reports whether something is wrong with a DBLock that is not ready because of c.
func (c *Cause) IsFault() bool {
	return !c.Is(v1alpha1.ReasonWaiting, v1alpha1.ReasonWaitingForWorkload, v1alpha1.ReasonWaitingForSQL, v1alpha1.ReasonLockChanged,
		v1alpha1.ReasonConnecting, v1alpha1.ReasonRecovering, v1alpha1.ReasonAnotherController, v1alpha1.ReasonLedgerMissing,
		// The same apply may be about to create these.
		v1alpha1.ReasonLockNotFound, v1alpha1.ReasonSecretNotFound,
		// A person has asked for these.
		v1alpha1.ReasonDraining, v1alpha1.ReasonPaused)
}

// Printable quotes text that could move a terminal's cursor or break a line.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// NoRight says how to let the controller read a type of owner.
func NoRight(its ledger.Type) string {
	return fmt.Sprintf("the controller may not read the kind %s of the API group %q: allow get, list and watch on it, "+
		"in a ClusterRole with the label dblock.dev/aggregate-to-owners: \"true\"", its.Kind, its.Group)
}

// NotServed is NoRight for a type of owner that the API server does not know.
func NotServed(its ledger.Type) string {
	return fmt.Sprintf("the API server does not serve the kind %s of the API group %q: restore its CRD, "+
		"or delete the pods and force the release of any hold", its.Kind, its.Group)
}

// OwnerUnreadable explains a pod or a hold that depends on such an owner.
func OwnerUnreadable(name, why string) *Cause {
	return New(v1alpha1.ReasonOwnerUnreadable, "the annotation %s leads to %s, and %s", v1alpha1.AnnotationHoldFor, name, why)
}
