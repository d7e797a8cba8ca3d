-- What becomes of a claim that asks for its turn. dblock.decide, at the end, has the rules in their order.

-- The claim's once key has succeeded.
create or replace function dblock.done(asked jsonb) returns boolean
language plpgsql as $$
begin
    return case when asked ? 'once' then
        exists (select from dblock.successes where key = dblock.once_key(asked) and expires_at > clock_timestamp()) else false end;
end $$;

-- Forgets a success, so that the same work can run again. Returns whether there was one.
create or replace function dblock.forget(me int, asked jsonb) returns boolean
language plpgsql as $$
begin
    perform dblock.enter(me);
    delete from dblock.successes where key = dblock.once_key(asked) and expires_at > clock_timestamp();
    return found;
end $$;

-- Another claim with the same once key holds, or waits ahead of this one.
create or replace function dblock.under_way(claim_seq bigint, asked jsonb) returns boolean
language plpgsql as $$
begin
    return exists (
        select from dblock.claims o
        where o.claim ? 'once' and left(o.claim #>> '{once,key}', 200) = left(asked #>> '{once,key}', 200)
            and (o.state in ('held', 'revoked') or o.state = 'waiting' and o.seq < claim_seq and coalesce(o.inactive, 'Paused') = 'Paused')
            and dblock.once_key(o.claim) = dblock.once_key(asked));
end $$;

-- Only a newcomer is turned away as busy, or displaces others. A duplicate must be there if its
-- original fails, and a skip of work that has begun would pass for the whole.
create or replace function dblock.newcomer(claim_seq bigint) returns boolean
language plpgsql stable as $$
begin
    return (select not duplicate and not begun and not claim @> '{"newest": {"rerun": true}}' from dblock.claims where seq = claim_seq);
end $$;

-- Whether live holders keep out a waiter under Skip or Fail. A row doesn't show that its holder is being deleted, or
-- has ended in an outage. So a holder counts once its member has said that it is live, after this waiter asked.
-- A skip passes for work done, so it takes a holder of the waiter's own mutexes. A failure doesn't: it also
-- counts the holders that keep out earlier waiters, and those whose member is gone and can't be asked.
create or replace function dblock.busy(claim_seq bigint, present int[]) returns boolean
language plpgsql as $$
declare
    fails boolean := (select claim ->> 'whenBusy' = 'Fail' from dblock.claims where seq = claim_seq);
    depth int := case when fails then 4 else 0 end;
    holders bigint[] := dblock.holders_in_way(claim_seq, present, null, depth);
    live bigint[];
begin
    live := array(
        select c.seq from dblock.claims c
        where c.seq = any (holders) and c.state = 'held' and c.mark is null and case when c.member = any (present) then c.live_for >= claim_seq
            else fails and dblock.absent_since(c.member) < clock_timestamp() - interval '{{rejoin}}' and c.seq not in (select seq from dblock.overdue(present)) end);
    return case when live = '{}' then false else dblock.holders_in_way(claim_seq, present, live, depth) <> '{}' end;
end $$;

-- The holders that such a waiter has yet to ask.
create or replace function dblock.unasked(claim_seq bigint, present int[]) returns bigint[]
language plpgsql stable as $$
declare
    holders bigint[] := dblock.holders_in_way(claim_seq, present, null);
begin
    return array(select seq from dblock.claims where seq = any (holders) and asked_by < claim_seq order by seq);
end $$;

create or replace function dblock.ask_holders(claim_seq bigint, present int[]) returns void
language plpgsql as $$
declare
    holders bigint[] := dblock.unasked(claim_seq, present);
begin
    if holders <> '{}' then
        update dblock.claims set asked_by = claim_seq where seq = any (holders);
        -- A notification has 8,000 bytes at most. The rest hear at their members' next tick.
        perform pg_notify('dblock', json_build_object('heads', holders[:256], 'asked_by', claim_seq)::text);
    end if;
end $$;

create or replace function dblock.turn_away_busy(claim_seq bigint, asked jsonb) returns void
language plpgsql as $$
begin
    perform dblock.turn_away(claim_seq, case asked ->> 'whenBusy' when 'Skip' then 'Skipped' else 'LockBusy' end, null);
end $$;

-- Whether the order lets a waiter run now.
create or replace function dblock.is_next(claim_seq bigint, asked jsonb, present int[]) returns boolean
language plpgsql stable as $$
begin
    if asked ? 'within' then
        return dblock.would_run(claim_seq, present, '{}') and not dblock.rekeyed(asked);
    end if;
    return dblock.may_run(claim_seq, present) and not dblock.rekeyed(asked);
end $$;

-- Stores in a nested waiter's row whether it is in a deadlock.
create or replace function dblock.note_deadlock(claim_seq bigint, asked jsonb, present int[]) returns void
language plpgsql as $$
declare
    cycle text := dblock.deadlock(claim_seq, present);
begin
    update dblock.claims set note = cycle where seq = claim_seq and note is distinct from cycle;
    if found then
        perform dblock.tell(asked, '{}', false);
    end if;
end $$;

-- Queues a claim, and decides. It is turned away in the same step, so it never blocks or displaces anyone.
-- The verdict Next means that it lacks only its advisory locks.
create or replace function dblock.decide(me int, asked jsonb, present int[], out verdict text, out claim_seq bigint)
language plpgsql as $$
declare
    c dblock.claims;
    newcomer boolean;
    newer text;
    its_turn boolean;
begin
    perform dblock.bring_back(me, asked);
    c := dblock.enqueue(me, asked);
    claim_seq := c.seq;
    verdict := 'TurnedAway';
    if c.state <> 'waiting' then
        raise 'the claim was granted already';
    elsif c.inactive = 'TurnedAway' then
        return;
    end if;

    -- 1. Done already.
    if asked ? 'once' and dblock.done(asked) then
        perform dblock.turn_away(claim_seq, 'AlreadyDone', null);
        return;
    end if;

    -- 2. A duplicate of work under way waits for that. It is never turned away as busy, and displaces nobody.
    if asked ? 'once' and not c.duplicate and dblock.under_way(claim_seq, asked) then
        update dblock.claims set duplicate = true where seq = claim_seq returning * into c;
    end if;

    -- 3. The same goes for a claim that has had a turn.
    newcomer := case when asked ?| '{whenBusy, newest}' then dblock.newcomer(claim_seq) else false end;

    -- 4. Paused. A lock that has moved grants nothing either.
    if exists (select from dblock.pauses where lock = c.lock) then
        perform dblock.rouse_heads(asked, dblock.deactivate(array[claim_seq], 'Paused'));
        verdict := 'Paused';
        return;
    elsif dblock.moved(claim_seq, asked) then
        verdict := 'Moved';
        return;
    end if;

    -- 5. Busy.
    if newcomer and asked ? 'whenBusy' then
        if dblock.busy(claim_seq, present) then
            perform dblock.turn_away_busy(claim_seq, asked);
            return;
        end if;
        perform dblock.ask_holders(claim_seq, present);
    end if;

    -- 6. Displaces, or is displaced.
    if asked ? 'newest' and not c.duplicate then
        newer := dblock.newer_than(claim_seq);
        if newer is not null then
            perform dblock.turn_away(claim_seq, 'Superseded', newer);
            return;
        elsif newcomer then
            claim_seq := dblock.supersede_older(me, claim_seq);
        end if;
    end if;
    its_turn := dblock.is_next(claim_seq, asked, present);
    if not its_turn and not dblock.rekeyed(asked) then
        if dblock.take_over_for(claim_seq, present) then
            its_turn := dblock.is_next(claim_seq, asked, present);
        elsif newcomer and asked ? 'newest' then
            perform dblock.replace_holder(claim_seq, present);
        end if;
    end if;

    if asked ? 'within' then
        perform dblock.note_deadlock(claim_seq, asked, present);
    end if;
    if not its_turn then
        verdict := 'Waiting';
    elsif dblock.recovering() then
        verdict := 'Recovering';
    elsif (select held from dblock.ledger) + jsonb_array_length(asked -> 'mutexes') > dblock.budget() then
        verdict := 'BudgetFull';
    else
        verdict := 'Next';
    end if;
end $$;

-- The reply to a waiter that is next, and lacks a lock that it can't take in the ledger. A plain SQL client that has it is a live holder.
create or replace function dblock.reply_unless_busy(verdict text, claim_seq bigint, asked jsonb) returns jsonb
language plpgsql as $$
begin
    if asked ? 'whenBusy' and dblock.newcomer(claim_seq) and (select blocker is not null from dblock.claims where seq = claim_seq) then
        perform dblock.turn_away_busy(claim_seq, asked);
        verdict := 'TurnedAway';
    end if;
    return dblock.reply(verdict, claim_seq);
end $$;

-- A member's waiters on which dblock.decide would now do something that no release wakes them for.
-- It checks the first few waiters of each of the three sorts, or all if few is null.
create or replace function dblock.to_decide_again(me int, present int[], few int) returns bigint[]
language plpgsql as $$
begin
    return array(
        select seq from (
            select seq from dblock.claims where state = 'waiting' and inactive is null and claim ? 'whenBusy' and member + 0 = me order by seq limit few) c
        where dblock.newcomer(seq) and (dblock.unasked(seq, present) <> '{}' or dblock.busy(seq, present))
    ) || array(
        select seq from (
            select seq, claim, note, blocker from dblock.claims
            where state = 'waiting' and inactive is null and claim ? 'within' and member + 0 = me order by seq limit few) c
        where blocker is null and dblock.is_next(seq, claim, present) or note is distinct from dblock.deadlock(seq, present)
    ) || array(
        select seq from (
            select distinct w.seq from dblock.overdue(present) o join dblock.wants h on h.seq = o.seq, lateral (
                select seq from dblock.wants
                where member = me and key = h.key and not held and not blocked_elsewhere order by rank, seq limit few) w order by 1) c
        where dblock.to_take_over(seq, present) <> '{}');
end $$;
