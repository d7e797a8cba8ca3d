package report

import (
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/internal/ledger"
)

// No label names a lock, a mutex or a holder: users make those without bound.
var (
	waitSeconds    = histogram("dblock_wait_seconds", "Time from queueing to the grant.", 0.01, 4, 13)
	holdSeconds    = histogram("dblock_hold_seconds", "Time from the grant to the release.", 0.01, 4, 13)
	handoffSeconds = histogram("dblock_handoff_seconds", "Time from a release, in any cluster, until the next holder here was let in.", 0.001, 2, 15)

	sessionLosses = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "dblock_session_losses_total", Help: "Database sessions that ended unasked, dropping their advisory locks.",
	})
	overridden = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "dblock_holds_overridden_total", Help: "This cluster's holds that were force-released, taken over or found in conflict.",
	}, []string{"reason"})

	ended = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "dblock_turns_total", Help: "This cluster's turns that have ended, and its waits that led to none.",
	}, []string{"outcome"})

	// Scrapers set a label called namespace themselves.
	byNamespace = []string{"lock_namespace"}
	holders     = prometheus.NewDesc("dblock_holders", "This cluster's claims that hold their lock.", byNamespace, nil)
	waiters     = prometheus.NewDesc("dblock_waiters", "This cluster's claims that wait in a queue.", byNamespace, nil)
	longestHold = prometheus.NewDesc("dblock_longest_hold_seconds", "Age of the oldest hold, elected leaders apart.", byNamespace, nil)
	longestWait = prometheus.NewDesc("dblock_longest_wait_seconds", "Age of the oldest wait, candidates for leader apart.", byNamespace, nil)
	databaseUp  = prometheus.NewDesc("dblock_database_up", "Whether a database can grant: default, NAMESPACE/SECRET, or mysql:NAMESPACE/SECRET.", []string{"database"}, nil)
)

func histogram(name, help string, start, factor float64, buckets int) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(start, factor, buckets)})
}

// RegisterMetrics adds the metrics to controller-runtime's registry.
func RegisterMetrics(databases *database.Registry, mysqlUp func() map[string]bool, gated Gated) (err error) {
	// A counter that appears at 1 shows no increase.
	for _, mark := range overrides {
		overridden.WithLabelValues(string(mark))
	}
	for _, outcome := range ledger.Outcomes() {
		ended.WithLabelValues(string(outcome))
	}
	for _, collector := range []prometheus.Collector{waitSeconds, holdSeconds, handoffSeconds, sessionLosses, overridden, ended, gauges{databases, mysqlUp}, gated} {
		err = errors.Join(err, metrics.Registry.Register(collector))
	}
	return err
}

var overrides = []ledger.Mark{ledger.MarkForceReleased, ledger.MarkTakenOver, ledger.MarkConflict}

// Overridden counts a hold that has just got a mark, if that is an override.
func Overridden(mark ledger.Mark) {
	if slices.Contains(overrides, mark) {
		overridden.WithLabelValues(string(mark)).Inc()
	}
}

// Ended counts a turn or a wait that the history has recorded.
func Ended(outcome ledger.Outcome) { ended.WithLabelValues(string(outcome)).Inc() }

// SessionLost counts a session that ended unasked.
func SessionLost() { sessionLosses.Inc() }

// Handoff measures the time from a release until the next holder was let in.
func Handoff(took time.Duration) { handoffSeconds.Observe(took.Seconds()) }

// gauges reads the members' copies of their rows, so a scrape costs the databases nothing.
type gauges struct {
	databases *database.Registry
	mysqlUp   func() map[string]bool
}

func (gauges) Describe(into chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{holders, waiters, longestHold, longestWait, databaseUp} {
		into <- desc
	}
}

// tally is one namespace's holders, or its waiters.
type tally struct {
	count   int
	longest time.Duration
}

func (t *tally) add(row *ledger.Row, age time.Duration) {
	t.count++
	if row.Claim.Kind != ledger.KindCandidate {
		t.longest = max(t.longest, age)
	}
}

func (g gauges) Collect(into chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, label string) {
		into <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, label)
	}
	for server, up := range g.mysqlUp() {
		gauge(databaseUp, map[bool]float64{true: 1}[up], server)
	}
	namespaces := map[string]struct{ held, waiting tally }{}
	for ref, state := range g.databases.States() {
		switch {
		case state.Grants():
			gauge(databaseUp, 1, ref.String())
		case state.Problem.Reason != v1alpha1.ReasonNoDatabase || state.Member != nil:
			gauge(databaseUp, 0, ref.String())
		}
		if state.Member == nil {
			continue
		}
		now := state.Member.Now()
		for _, row := range state.Member.Rows() {
			if !ref.Own() && row.Claim.Namespace != ref.Namespace {
				continue
			}
			counts := namespaces[row.Claim.Namespace]
			switch {
			case !row.Active():
			case !row.Granted():
				counts.waiting.add(row, now.Sub(row.QueuedAt))
			case row.State != ledger.StateEnded:
				counts.held.add(row, now.Sub(row.GrantedAt))
			}
			namespaces[row.Claim.Namespace] = counts
		}
	}
	for namespace, counts := range namespaces {
		gauge(holders, float64(counts.held.count), namespace)
		gauge(waiters, float64(counts.waiting.count), namespace)
		gauge(longestHold, counts.held.longest.Seconds(), namespace)
		gauge(longestWait, counts.waiting.longest.Seconds(), namespace)
	}
}
