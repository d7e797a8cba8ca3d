package main

// safeguard is a piece of code that a guarantee rests on, and what to put in its place.
// Pieces with one name stand in for each other, so they are taken out together. No two of them are in one file.
type safeguard struct{ name, file, code, instead string }

const (
	internal = "controllers/internal/"
	sql      = "internal/ledger/schema/sql/routines/"
)

var safeguards = []safeguard{
	{"proof of stop", internal + "proof/life.go", "case ContainersEnded(pod):", "case ContainersEnded(pod) || object.Deleting(pod):"},
	{"a replacement waits", internal + "workload/gated.go", "f.Joining = withoutReplacements(f.Joining, f.Running)", ""},
	{"a request's namesakes", internal + "workload/request.go", "err == nil && q.holder.gone()", "false"},
	{"lost holds are put back", internal + "claim/square.go", "if hold != nil {", "if hold != nil && false {"},
	{"siblings keep their token", internal + "decide/rules.go", "renew := idle && (", "renew := ("},
	{"a Job keeps its turn", internal + "workload/job.go", "f.Patience = jobPatience(j.job, row)", ""},
	{"ignored failures back off", internal + "workload/job_state.go", "ignoresFailures(job) && row != nil", "false"},
	{"work that was cut short", internal + "proof/finish.go", " && !p.CutShort()", ""},
	{"successes are recorded", sql + "60_release.sql", "if its_outcome = 'Succeeded' and", "if false and"},
	{"other gates", internal + "workload/gated.go", `return g.otherGate(p) == ""`, "return true"},
	{"refused openings", internal + "claim/setbacks.go", "case a.opening && refused(a.err)", "case false && refused(a.err)"},
	{"an unready waiter keeps its place", internal + "decide/rules.go", `if r.call = deactivate(""); c.lockWide() && c.Lock == c.row.Claim.Lock {`, "if r.call = (Call{Op: Release}); false {"},
	{"gaps are reported", internal + "decide/decide.go", "ends && c.row.Granted() && c.row.Gaps > 0", "ends && false"},
	{"a leader is demoted first", internal + "workload/candidate.go", `if c.stamp != nil || object.Leads(c.pod) && object.ElectionOf(c.pod) != "" {`, "if false {"},
	{"a namespace can go", internal + "workload/result.go", "return !doomed && ", "return "},
	{"fenced transactions", sql + "40_fence.sql", "return not exists (select from dblock.fences where token = its_token);", "return true;"},
	{"a restore ends sessions", sql + "20_members.sql", " and l.origin = dblock.origin()", ""},
	{"a start is a loss", sql + "20_members.sql", "where (history, origin, started) is distinct from (now_history, now_origin, pg_postmaster_start_time());", "where (history, origin) is distinct from (now_history, now_origin);"},
	{"the recovery's wait", sql + "55_decide.sql", "elsif dblock.recovering() then", "elsif false then"},
	{"sessions that rejoin", sql + "65_batch.sql", "present || dblock.rejoining(me, present)", "present"},
	{"advisory locks", sql + "65_batch.sql", "if not locked then", "if false then"},
	{"a failed call's locks", "internal/ledger/batch/serve.go", "err != nil && r.Touched", "err != nil && false"},
	{"a woken waiter asks again", "internal/ledger/mirror/waiters.go", "w != nil && !w.called &&", "w != nil &&"},
	{"blocked waiters are checked again", sql + "50_grant.sql", "perform dblock.recheck_blocked(key) from unnest(keys) key;", ""},
	{"joined pods keep a request", internal + "workload/request_guests.go", "f.Running = slices.Concat(g.Running, ", "f.Running = slices.Concat(nil, "},
	{"no pod joins a deleted request", internal + "workload/request_guests.go", "if q.open() && rows.Row.Granted() && len(g.ready()) > 0 {", "if false {"},
	{"a run keeps its turn", internal + "workload/run.go", "f.Patience = forEver", "_ = forEver"},
	{"a run's ending is kept", internal + "workload/run.go", "ending != nil && !newAttempt {", "ending != nil && !newAttempt && false {"},
	{"a run's ending is kept", internal + "decide/rules.go", "case ending != nil && c.Lasts && !c.row.TurnedAway():", "case ending != nil && c.Lasts:\nreturn Call{Op: Release, Outcome: c.outcome(ending.Cause)}\ncase false:"},
	{"workers keep their driver's hold", internal + "workload/pod.go", "f := p.facts(row, asked)", "f := p.facts(row, asked); f.Running = f.Running.Own()"},
	{"older waiters are superseded", sql + "53_newest.sql", "where older and rank >= c.rank and state = 'waiting'", "where false and state = 'waiting'"},
	{"older waiters are superseded", sql + "55_decide.sql", "if newer is not null then", "if false then"},
	{"no older claim runs later", sql + "55_decide.sql", "if newer is not null then", "if false then"},
	{"a holder is replaced", sql + "55_decide.sql", "perform dblock.replace_holder(claim_seq, present);", "null;"},
	{"newcomers are paused", sql + "55_decide.sql", "if exists (select from dblock.pauses where lock = c.lock) then", "if false then"},
	{"slots are not shared", sql + "47_slots.sql", " except select unnest(taken)", ""},
	{"a raised limit reaches holders", internal + "decide/report.go", "&ledger.Report{Claim: c.Raised}", "&ledger.Report{}"},
	{"a turn is recorded once", sql + "60_release.sql", "c.state = 'waiting' and c.outcome is null", "c.state = 'waiting'"},
	{"a Job's annotations count", internal + "workload/job.go", "j.inherited = job.Annotations", ""},
	{"a release voids openings", internal + "decide/decide.go", "o.Effects = append(o.Effects, effect.Void(gate))", "_ = gate"},

	// No work is dropped, and none is stopped for nothing.
	{"only a live holder makes a lock busy", internal + "decide/report.go", "if r.stop == nil && c.live() {", "if true {"},
	{"a waiter makes no claim skip", sql + "55_decide.sql", "if dblock.busy(claim_seq, present) then", "if not dblock.may_run(claim_seq, present) and dblock.holders_in_way(claim_seq, present, null, 0) = '{}' or dblock.busy(claim_seq, present) then"},
	{"a duplicate displaces nobody", sql + "55_decide.sql", "if asked ? 'once' and not c.duplicate and", "if asked ? 'once' and not asked ? 'newest' and not c.duplicate and"},
	{"a duplicate is not skipped", sql + "55_decide.sql", "select not duplicate and", "select (not duplicate or claim ? 'whenBusy') and"},
	{"success is stated", internal + "workload/request.go", "q.acquired() && says(ledger.OutcomeSucceeded)", "q.acquired()"},
	{"a suspended waiter keeps its place", internal + "decide/rules.go", "case c.State == workload.Over:", "case c.State == workload.Over || c.row.Queued():"},
	{"a takeover is for its own waiter", sql + "54_takeover.sql", "from dblock.claims c where seq = any (holders);", "from dblock.overdue(present) c;"},

	// A lock has one binding.
	{"a changed lock grants nothing", internal + "claim/binding.go", "case !terms.Bound(lock, on):", "case false:"},
	{"holders of the old keys", internal + "binding/change.go", "step.Wait == nil && c.leavesKeysHere() {", "false {"},
	{"clusters that differ on keys", sql + "55_decide.sql", "dblock.may_run(claim_seq, present) and not dblock.rekeyed(asked)", "dblock.may_run(claim_seq, present)"},
	{"holders on the old ledger", internal + "binding/change.go", "if len(holders) > 0 {", "if false {"},
	{"the old ledger is closed", internal + "binding/change.go", "due && old.MoveOut(", "false && old.MoveOut("},
	{"an old ledger out of reach", internal + "binding/change.go", "if reached || len(unseen) == 0 {", "if true {"},
	{"a lock that is made again", internal + "binding/first.go", "b.last.Get(nameOf(lock)); known", "b.last.Get(nameOf(lock)); known && false"},
	{"a second install stands back", internal + "claim/binding.go", "case foreign:", "case foreign && false:"},
	{"a second install is refused", internal + "binding/binding.go", "bound.Next = refuse(bound.Next, now)", ""},

	// An absence that was not seen to happen is no proof.
	{"a missing pod", internal + "workload/gated.go", "case record.LetIn && unseen:", "case false:"},
	{"a missing request", internal + "workload/request.go", "letIn && !r.SawDeleted(q.ref.UID)", "false"},
	{"a retired API version", internal + "kube/owners.go", "case saysGone(err, run.Name) ||", "case apierrors.IsNotFound(err) ||"},
	{"an ended token", sql + "50_grant.sql", "and dblock.token_ended(c.seq, its_token)", "and false"},
	{"a request's Job is in its row", internal + "workload/request.go", `bound != "" && bound != q.holder.uid`, "false"},

	// A holder is told to stop, and is waited for.
	{"an External holder is waited for", internal + "decide/rules.go", " && (c.StoppedBy == workload.Controller || c.overridden() != nil)", ""},
	{"run is waited for past its limit", internal + "workload/request.go", "f.StoppedBy = Holder", "f.StoppedBy = Nobody"},
	{"a request's Job replaces no live pod", internal + "workload/request_job.go", `ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed`, `ptr.Deref(job.Spec.PodReplacementPolicy, "") != ""`},
	{"a joined replacement waits", internal + "workload/replacements.go", "&& makerOf(p) == its", "&& false"},

	// A gap is safe by default.
	{"a gap under a raw key", internal + "terms/terms.go", `mutex.Key != "" || mutex.MySQL != nil`, "false"},
	{"a client with a holder's key", sql + "50_grant.sql", "claim ? 'stopForClient'", "false"},
}
