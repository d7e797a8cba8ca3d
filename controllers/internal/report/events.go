package report

import (
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
)

// Events that come in bulk are dropped past this rate for one reason, and while
// traffic is jammed. Each costs a write, and client-go keeps it in memory for minutes.
const (
	eventRate  = 5
	eventBurst = 100
)

// inBulk reports a cause that every claim may have, and that a condition shows
// too. Others are never dropped: an event may be all that is left of a failed pod.
func inBulk(c *cause.Cause) bool {
	return c.Bulk || c.Is(v1alpha1.ReasonWaiting, v1alpha1.ReasonAcquired, v1alpha1.ReasonReleased)
}

// Events records Kubernetes events, at a pace.
type Events struct {
	recorder events.EventRecorder
	traffic  *Traffic
	pace     Limiters[string]
}

// NewEvents returns Events that go to recorder.
func NewEvents(recorder events.EventRecorder, traffic *Traffic) *Events {
	return &Events{recorder: recorder, traffic: traffic, pace: Limiters[string]{Rate: eventRate, Burst: eventBurst}}
}

// Event records a cause on an object. Events that differ only in their message
// are merged, so related, which may be nil, keeps those of different claims apart.
// It reads both a moment later, so the caller must not change them.
func (e *Events) Event(on, related runtime.Object, c *cause.Cause) {
	const longest = 1024
	kind, reason, message, mayDrop := corev1.EventTypeNormal, c.Reason, c.Message, inBulk(c)
	if c.Warning() {
		kind = corev1.EventTypeWarning
	}
	for len(message) > longest || !utf8.ValidString(message) {
		message = message[:min(len(message)-1, longest)]
	}
	time.AfterFunc(decide.Shortly, func() {
		if mayDrop && (e.traffic.jammed() || !e.pace.Of(reason).Allow()) {
			return
		}
		e.recorder.Eventf(on, related, kind, reason, "Lock", "%s", message)
	})
}
