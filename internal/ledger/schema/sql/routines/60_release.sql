-- The ways that a hold ends.

-- Ends a hold as soon as no fenced transaction is open. Until then it is
-- revoked, and any member's tick tries again.
create or replace function dblock.revoke(c dblock.claims, its_mark text) returns boolean
language plpgsql as $$
declare
    drained boolean := dblock.unfence(c.token);
    next_state text := case when drained then 'ended' else 'revoked' end;
    its_fencer text := case when not drained then dblock.fencer(c.token) end;
begin
    if drained then
        perform dblock.drop_wants(c.seq);
    end if;
    update dblock.claims set state = next_state, fencer = its_fencer, mark = coalesce(its_mark, mark)
    where seq = c.seq and (state, fencer) is distinct from (next_state, its_fencer);
    if found then
        perform dblock.announce(c.claim);
    end if;
    if drained then
        perform dblock.record(c.seq, 'Released');
    end if;
    return drained;
end $$;

-- Takes a claim's wants and ends its token, unless a fenced transaction is open. With
-- an outcome it records the turn or the wait, unless that has been done.
create or replace function dblock.vacate(claim_seq bigint, its_outcome text) returns boolean
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.state in ('held', 'revoked') and not dblock.unfence(c.token) then
        update dblock.claims set outcome = coalesce(outcome, its_outcome), note = null where seq = claim_seq;
        return dblock.revoke(c, null);
    end if;
    if its_outcome is not null and (c.state in ('held', 'revoked') or c.state = 'waiting' and c.outcome is null) then
        perform dblock.record(claim_seq, its_outcome);
    end if;
    perform dblock.drop_wants(claim_seq);
    return true;
end $$;

-- Removes a member's own claim. Only the outcome Succeeded records its once key. It wakes no
-- next holder: the member announces once it has dropped the advisory locks, which the next holder needs.
create or replace function dblock.finish(me int, claim_seq bigint, its_outcome text) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if its_outcome = 'Succeeded' and c.token is not null and c.claim ? 'once' then
        insert into dblock.successes
        values (dblock.once_key(c.claim), clock_timestamp() + make_interval(secs => (c.claim -> 'once' ->> 'retainSeconds')::bigint))
        on conflict (key) do update set expires_at = excluded.expires_at;
        -- Its duplicates need not wait for their turns to be skipped.
        perform dblock.rouse(c.claim, array(select seq from dblock.wants where key = dblock.once_key(c.claim) collate "C" and not held order by seq));
    end if;
    if not dblock.vacate(claim_seq, coalesce(its_outcome, case when c.token is not null then 'Released' end)) then
        return dblock.reply('Fenced', claim_seq);
    end if;
    delete from dblock.claims where seq = claim_seq;
    return jsonb_build_object('verdict', 'Released');
end $$;

-- Frees the hold with this token, with no proof that its work has stopped.
-- Returns whether there was one. Its controller, if it lives, stops the holder.
create or replace function dblock.force_release(token bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    c dblock.claims;
begin
    lock table dblock.turnstile in exclusive mode;
    select * into c from dblock.claims x where x.token = force_release.token and state in ('held', 'revoked');
    if not found then
        return false;
    end if;
    set local synchronous_commit = on;
    if not dblock.revoke(c, 'ForceReleased') then
        raise notice 'the lock is free once the fenced transaction of % ends', dblock.fencer(token);
    end if;
    return true;
end $$;
