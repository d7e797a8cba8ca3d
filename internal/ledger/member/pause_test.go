package member_test

import (
	"testing"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

func TestPausedWaitersKeepTheirOrderAndBlockNobody(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	holder, a, b, c := claim("holder", mutex(1)), claim("a", mutex(1)), claim("b", mutex(1)), claim("c", mutex(1))
	backup := through("backups", claim("backup", mutex(1)))
	east.acquire(holder, ledger.Granted)
	west.acquire(a, ledger.Waiting)
	east.acquire(b, ledger.Waiting)
	east.deactivate(b, true, ledger.Deactivated)
	west.acquire(backup, ledger.Waiting)

	must(t, east.Pause(t.Context(), "default", "orders", "it's 東京", 0))
	east.acquire(c, ledger.Paused)
	west.acquire(a, ledger.Paused)
	east.wantQueue("a", "b", "backup", "c")
	if listed := value[string](t, db.Connect(t), "select string_agg(holder, ' ') from dblock.locks where paused"); listed != "job/a job/b job/c" {
		t.Errorf("dblock.locks lists %s as paused", listed)
	}
	if verdict, err := east.Admit(t.Context(), holder.Ref, member.Admission{Pods: []ledger.Pod{{UID: "retry"}}}); verdict != ledger.Granted {
		t.Errorf("the holder's retry got %s, %v", verdict, err)
	}
	east.release(holder, true, ledger.Released)
	west.acquireWhenWoken(backup)
	west.release(backup, true, ledger.Released)
	west.acquire(a, ledger.Paused)
	// Work that runs is put back, whatever is paused.
	must(t, east.Reassert(t.Context(), c, 0, nil, nil))
	east.acquire(backup, ledger.Waiting)
	east.release(backup, false, ledger.Released)
	east.release(c, true, ledger.Released)

	west.woken.Clear()
	if was, err := east.Unpause(t.Context(), "default", "orders"); !was {
		t.Fatalf("it was not paused: %v", err)
	}
	east.acquire(b, ledger.Waiting)
	west.acquireWhenWoken(a)
}

func TestAPauseEndsByItself(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, a := join(t, db, "east"), claim("a", mutex(1))
	must(t, east.Pause(t.Context(), "default", "orders", "first", time.Minute))
	must(t, east.Pause(t.Context(), "default", "orders", "second", time.Hour))
	east.acquire(a, ledger.Paused)
	description, err := east.Describe(t.Context(), nil, "default", "orders", 1)
	if must(t, err); description.Pause.Reason != "second" || time.Until(description.Pause.Until).Round(time.Minute) != time.Hour {
		t.Errorf("the pause is %+v", description.Pause)
	}
	exec(t, db.Connect(t), "update dblock.pauses set until = now()")
	east.acquireWhenWoken(a)
}

func TestAPauseNeverShortensAnother(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	for _, step := range []struct {
		reason string
		lasts  time.Duration
		stands string
	}{{"hour", time.Hour, "hour"}, {"second", time.Second, "hour"}, {"open", 0, "open"}, {"day", 24 * time.Hour, "open"}, {"again", 0, "again"}} {
		must(t, east.Pause(t.Context(), "default", "orders", step.reason, step.lasts))
		description, err := east.Describe(t.Context(), nil, "default", "orders", 1)
		must(t, err)
		if pause := description.Pause; pause.Reason != step.stands || !pause.Until.IsZero() && (step.stands != "hour" || time.Until(pause.Until) < time.Minute) {
			t.Errorf("after the pause %q, the lock has %+v", step.reason, pause)
		}
	}
}

func TestOnlyAPauseThatWasLostIsPutBack(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, a, now := join(t, db, "east"), claim("a", mutex(1)), time.Now()
	repause := func(why string, pause ledger.Pause, want bool) {
		t.Helper()
		if lost, err := east.Repause(t.Context(), "default", "orders", pause); lost != want || err != nil {
			t.Fatalf("%s: got %t, %v", why, lost, err)
		}
	}
	old, recent := ledger.Pause{Reason: "old", Since: now.Add(-time.Hour)}, ledger.Pause{Reason: "recent", Since: now.Add(-time.Minute)}
	repause("it has run out", ledger.Pause{Reason: "short", Since: old.Since, Until: recent.Since}, false)
	repause("it was lost", old, true)
	east.acquire(a, ledger.Paused)
	repause("it is there", old, false)
	brief := ledger.Pause{Reason: "brief", Since: now.Add(-time.Hour / 2), Until: now.Add(time.Minute)}
	repause("it came after the one that is there, and ends first", brief, true)
	brief.Until = now.Add(time.Hour)
	repause("it was made longer", brief, true)
	repause("it came after the one that is there", recent, true)
	repause("a later one is there", old, false)
	_, err := east.Unpause(t.Context(), "default", "orders")
	must(t, err)
	repause("it was resumed", recent, false)
	east.acquireWhenWoken(a)
}
