package claim_test

import (
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	. "dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

func TestDecisionsOnAJobWithAMySQLLock(t *testing.T) {
	onMySQL := func(s *scene) {
		aJob(s)
		s.lock.Spec.Mutexes = []v1alpha1.Mutex{{Name: "orders", MySQL: &v1alpha1.MySQLLock{SecretRef: v1alpha1.LocalRef{Name: "shop"}}}}
	}
	down := func(s *scene) { s.named.Problem = cause.New(v1alpha1.ReasonDatabaseUnreachable, "down") }
	gap := func(s *scene) { s.named.Gap = true }
	lacks := func(s *scene) { s.named.Lacks = cause.LacksNamed("orders", "connection 7", nil) }
	stops := func(s *scene) { s.standing.Row.Claim.StopOnSessionLoss = true }
	for name, test := range map[string]struct {
		edits []edit
		want  string
		grip  decide.Grip
	}{
		"granted":                 {[]edit{pod("a")}, "ACQUIRE(a) open:a", decide.Hold},
		"behind a claim":          {[]edit{pod("a"), answers(ledger.Waiting)}, "ACQUIRE(a) a=Waiting", decide.LetGo},
		"behind a client":         {[]edit{pod("a"), answers(ledger.SQLClient)}, "ACQUIRE(a) a=Waiting", decide.KeepOn},
		"lost during its grant":   {[]edit{pod("a"), lacks}, "ACQUIRE(a) a=WaitingForSQLClient", decide.Hold},
		"MySQL is down":           {[]edit{queued, pod("a"), down}, "DEACTIVATE(lock) a=DatabaseUnreachable", decide.LetGo},
		"down is not busy":        {[]edit{pod("a"), down, whenBusy(v1alpha1.WhenBusySkip)}, "a=DatabaseUnreachable", decide.LetGo},
		"a gap":                   {[]edit{heldWith("a"), pod("a", Running), gap}, "GAP() a=SessionLost", decide.Hold},
		"a gap, under Stop":       {[]edit{heldWith("a"), pod("a", Running), gap, stops}, "judge:backup a=SessionLost delete:a GAP()", decide.Hold},
		"a retry behind a client": {[]edit{held, pod("b"), lacks}, "NOTE() ADMIT(b) b=WaitingForSQLClient", decide.Hold},
		"released":                {[]edit{heldWith("a"), pod("a", Exited(0))}, "RELEASE(succeeded)", decide.LetGo},
		"force-released":          {[]edit{heldWith("a"), pod("a", Running), marked(ledger.MarkForceReleased)}, "judge:backup a=ForceReleased delete:a", decide.LetGo},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(onMySQL, test.edits...)
			if row := s.standing.Row; row != nil {
				row.Claim.Mutexes = terms.Mutexes(s.lock, "")
			}
			if got := s.pass(t, s.runner()); got != test.want || s.grip != test.grip {
				t.Errorf("\n got %s, and grip %d\nwant %s, and grip %d", got, s.grip, test.want, test.grip)
			}
		})
	}
}
