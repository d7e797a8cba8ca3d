-- An inactive waiter has no wants, so it blocks nobody. It keeps its seq, which is its place. claims.inactive has the reason:
--
--   Paused        its lock is; it is still listed and counted
--   LockUnusable  its lock is drained, missing or changing; all of that lock's return together
--   NotReady      it can't run, for a cause of its own, such as a suspension
--   TurnedAway    it will never run; the row stays until its member has told it so

-- Returns the keys that they wanted, whose next waiters the caller wakes.
create or replace function dblock.deactivate(seqs bigint[], reason text) returns text[]
language plpgsql as $$
declare
    keys text[];
begin
    update dblock.claims set inactive = reason, blocker = null, note = null where seq = any (seqs);
    with dropped as (delete from dblock.wants where seq = any (seqs) returning key)
    select array_agg(distinct key) into keys from dropped;
    perform dblock.recheck_blocked(key) from unnest(keys) key;
    return keys;
end $$;

-- Gives waiters of one lock their wants back, all at once. One by one, the first
-- to return would pass the rest. told is any claim of that lock.
create or replace function dblock.reactivate(seqs bigint[], told jsonb) returns void
language plpgsql as $$
declare
    keys text[];
    sharers bigint[];
begin
    update dblock.claims set inactive = null where seq = any (seqs);
    with wanted as (
        insert into dblock.wants (seq, key, name, shared, cap, member, rank)
        select c.seq, w.*, c.member, c.rank from dblock.claims c, dblock.wants_of(c.claim) w where c.seq = any (seqs)
        returning seq, key, shared)
    select array_agg(distinct key), array_agg(distinct seq) filter (where shared) into keys, sharers from wanted;
    perform dblock.note_blocked(seq) from unnest(sharers) seq;
    perform dblock.rouse_heads(told, keys);
end $$;

-- A claim asks through its lock, which is therefore usable again.
create or replace function dblock.bring_back(me int, asked jsonb) returns void
language plpgsql as $$
declare
    its_lock text := (asked ->> 'namespace') || '/' || (asked ->> 'lock');
    seqs bigint[] := array(select seq from dblock.claims where member = me and lock = its_lock and inactive = 'LockUnusable');
begin
    if seqs = '{}' then
        return;
    elsif exists (select from dblock.pauses where lock = its_lock) then
        perform dblock.deactivate(seqs, 'Paused');
    else
        perform dblock.reactivate(seqs, asked);
    end if;
end $$;

-- Ends a wait by the lock's policy, and records that. newer names the claim that superseded it, if one did.
create or replace function dblock.turn_away(claim_seq bigint, its_outcome text, newer text) returns void
language plpgsql as $$
declare
    its_claim jsonb;
begin
    perform dblock.deactivate(array[claim_seq], 'TurnedAway');
    update dblock.claims set outcome = its_outcome, displaced_by = newer where seq = claim_seq returning claim into its_claim;
    perform dblock.record(claim_seq, its_outcome);
    perform dblock.announce(its_claim);
end $$;

-- Makes a member's own claim inactive, and ends its token if it has one. With a dismissal, it is turned
-- away, and with the outcome Released it loses its place. Like dblock.finish, this wakes nobody.
create or replace function dblock.deactivate_own(me int, claim_seq bigint, reason text, dismissal jsonb, its_outcome text) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if c.inactive = 'TurnedAway' then
        return dblock.reply('Deactivated', claim_seq);
    end if;
    update dblock.claims set claim = claim || jsonb_build_object('dismissal', dismissal) where seq = claim_seq and dismissal is not null;
    if not dblock.vacate(claim_seq, its_outcome) then
        return dblock.reply('Fenced', claim_seq);
    end if;
    update dblock.claims
    set state = 'waiting', mark = null, token = null, pods = '[]', blocker = null, fencer = null, note = null, gaps = 0,
        granted_at = null, pods_at = null, reasserted_at = null, slot = null, displaced_by = null, asked_by = 0, live_for = 0,
        claim = claim - 'letIn',
        inactive = case when claim ? 'dismissal' then 'TurnedAway' else reason end,
        outcome = case when claim ? 'dismissal' then coalesce(outcome, its_outcome) end
    where seq = claim_seq;
    if its_outcome = 'Released' then
        -- It has had its turn, so its next one is at the back of the queue.
        update dblock.claims set seq = default, arrival = coalesce(arrival, seq), queued_at = clock_timestamp() where seq = claim_seq returning seq into claim_seq;
    end if;
    return dblock.reply('Deactivated', claim_seq);
end $$;
