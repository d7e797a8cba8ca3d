-- Who keeps a waiter out, and what would happen without them. None of this is on the way to an ordinary grant.

-- The holds that a claim was made within, as by a kubectl dblock run inside another, and those that they were made within.
create or replace function dblock.enclosing(claim_seq bigint) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        with recursive chain as (
            select seq, claim -> 'within' as tokens from dblock.claims where seq = claim_seq
            union select h.seq, h.claim -> 'within' from chain, jsonb_array_elements_text(chain.tokens) t, dblock.claims h
            where h.token = t::bigint and h.state = 'held')
        select seq from chain where seq <> claim_seq);
end $$;

-- The holders that keep a waiter out. With among, it counts only those, so the result is empty unless they alone are enough.
-- With a depth, it adds those that keep out the first waiter ahead of it on each mutex, and so on, that many times.
create or replace function dblock.holders_in_way(claim_seq bigint, present int[], among bigint[], depth int default 4) returns bigint[]
language plpgsql stable as $$
declare
    holders bigint[] := '{}';
    own bigint[] := dblock.enclosing(claim_seq);
    w dblock.wants;
    ahead record;
begin
    for w in select * from dblock.wants where seq = claim_seq loop
        holders := holders || (
            select array_agg(seq order by seq) from dblock.wants where key = w.key and held and (among is null or seq = any (among))
            having not w.shared or bool_or(not shared) or count(*) >= least(min(cap), w.cap));
        continue when depth = 0;
        for ahead in select rank, seq, shared from dblock.wants where key = w.key and not held and member + 0 = any (present) order by rank, seq loop
            exit when (ahead.rank, ahead.seq) >= (w.rank, w.seq);
            continue when w.shared and ahead.shared;
            -- It will be turned away as soon as one of those holders is known to be live.
            continue when (select claim ? 'whenBusy' from dblock.claims where seq = ahead.seq);
            continue when case when own <> '{}' then dblock.holders_in_way(ahead.seq, present, null, depth - 1) && own else false end;
            holders := holders || dblock.holders_in_way(ahead.seq, present, among, depth - 1);
            exit;
        end loop;
    end loop;
    return holders;
end $$;

-- dblock.may_run, as if the holders in gone had ended. A claim that was made within
-- a hold passes the waiters that this hold keeps out, since it would wait for them for ever.
create or replace function dblock.would_run(claim_seq bigint, present int[], gone bigint[]) returns boolean
language plpgsql stable as $$
declare
    own bigint[] := dblock.enclosing(claim_seq);
    w dblock.wants;
    other record;
    taken int;
    lowest int;
begin
    for w in select * from dblock.wants where seq = claim_seq loop
        taken := 1;
        lowest := w.cap;
        for other in
            select seq, shared, cap, held from dblock.wants where key = w.key and held and seq <> all (gone)
            union all select seq, shared, cap, held from dblock.wants
            where key = w.key and not held and member + 0 = any (present) and (rank, seq) < (w.rank, w.seq)
        loop
            if not other.held then
                continue when case when w.shared and other.shared then not dblock.reserves(other.seq, present) else false end;
                continue when case when own <> '{}' then dblock.holders_in_way(other.seq, present, null) && own else false end;
            end if;
            taken := taken + 1;
            lowest := least(lowest, other.cap);
            if not w.shared or not other.shared or taken > lowest then
                return false;
            end if;
        end loop;
    end loop;
    return true;
end $$;

-- Describes the cycle that a waiter is stuck in or behind, or returns null. A hold can't end while a claim within it waits.
create or replace function dblock.deadlock(claim_seq bigint, present int[]) returns text
language plpgsql stable as $$
declare
    waiters bigint[] := array(
        select seq from dblock.claims where state = 'waiting' and inactive is null and claim ? 'within' and member = any (present) order by seq);
    stuck bigint[];
    still bigint[];
    waiter bigint := claim_seq;
    holder bigint;
    seen bigint[] := '{}';
    steps text[];
begin
    -- Leaves out the waiters that some hold's end would let in, until only those are left that keep each other out.
    loop
        stuck := array(select unnest(dblock.enclosing(w)) from unnest(waiters) w);
        still := array(select w from unnest(waiters) w where dblock.holders_in_way(w, present, stuck) <> '{}');
        if claim_seq <> all (still) then
            return null;
        end if;
        exit when still = waiters;
        waiters := still;
    end loop;
    while waiter <> all (seen) loop
        seen := seen || waiter;
        holder := (dblock.holders_in_way(waiter, present, stuck))[1];
        steps := steps || (
            select format('%s waits for %s, behind %s, which holds %s', w.claim ->> 'holder', w.claim ->> 'lock', h.claim ->> 'holder', h.claim ->> 'lock')
            from dblock.claims w, dblock.claims h where w.seq = waiter and h.seq = holder);
        waiter := (select w from unnest(waiters) w where holder = any (dblock.enclosing(w)) limit 1);
    end loop;
    return array_to_string(steps, '; within that hold, ');
end $$;
