package ledger

// sendAlone makes one request of a ledger that has yet to be upgraded, with the
// functions that every ledger has. It takes several round trips.
func (m *Member) sendAlone(c *call) (r reply, err error) {
	switch c.Op {
	case opAcquire, opEnqueue:
		return m.acquireAlone(c)
	case opRelease, opAside:
		return m.releaseAlone(c)
	case opAdmit:
		err = m.query(&r, "select dblock.admit($1, $2, $3, $4)", m.id, c.Seq, c.Pods, c.Renew)
	case opReassert:
		err = m.query(&r, "select dblock.reassert($1, $2, $3, $4)", m.id, c.Claim, c.Token, c.Pods)
	case opRemark:
		err = m.query(&r, "select dblock.remark($1, $2, $3, $4, $5)", m.id, c.Seq, c.Note, c.Blocker, c.Gaps)
	case opRaise:
		r.Row = m.Lookup(c.ref)
	case opBlame:
		err = m.query(&r, "select dblock.blame($1, $2)", m.id, c.Seq)
	case opAnnounce:
		err = m.query(nil, "select dblock.announce($1, $2)", c.Claim, c.Held)
	}
	return r, err
}

func (m *Member) acquireAlone(c *call) (r reply, err error) {
	const acquire = "select dblock.acquire($1, $2, $3, $4)"
	if err = m.query(&r, acquire, m.id, c.Claim, c.Pods, false); err != nil || r.Verdict != Next || c.Op == opEnqueue {
		return r, err
	}
	// The row stands even if a later statement fails.
	if m.absorb(&call{ref: c.ref}, r, nil); m.ctx.Err() != nil {
		return r, errAltered
	}
	if len(c.Claim.Mutexes) > m.shareLeft(c.ref.Namespace) {
		r.Verdict = ShareFull
		return r, nil
	}
	queued, locked := r.Row, []bool{c.Locks == onSpare}
	if c.Locks == lacking {
		if locked, err = m.tryEach([]*Row{queued}); err != nil {
			return r, err
		}
	}
	if r = (reply{}); !locked[0] {
		err = m.query(&r, "select dblock.blame($1, $2)", m.id, queued.Seq)
		return r, err
	}
	err = m.query(&r, acquire, m.id, c.Claim, c.Pods, true)
	if (err != nil || r.Verdict != Granted) && c.Locks == lacking {
		m.unlock(queued.Claim.wants())
	}
	return r, err
}

// releaseAlone also stands in for stepping aside, since such a ledger keeps no place.
func (m *Member) releaseAlone(c *call) (r reply, err error) {
	if err = m.query(&r, "select dblock.release($1, $2, $3)", m.id, c.Seq, c.Succeeded); err != nil || r.Verdict != Released {
		return r, err
	}
	if c.Locks == onSession {
		m.unlock(c.Claim.claim().wants())
	}
	if c.Locks == onSession || c.Locks == lacking {
		// The release stands if this fails, and every member's sweep makes up for it.
		_ = m.query(nil, "select dblock.announce($1, $2)", c.Claim, c.Held)
	}
	return r, nil
}
