-- The grant rule. In all of it, only the waiters of the members in present count.
--
-- To find an earlier waiter, it fetches the first and compares. An index scan
-- for (rank, seq) < (a, b) stops only at the next rank, so it reads the whole queue.
-- "member + 0" keeps the planner from the index that is in order of member.

-- The claim conflicts outright with a holder or an earlier waiter: they share a
-- mutex that at least one of them wants exclusively.
create or replace function dblock.shut_out(claim_seq bigint, present int[]) returns boolean
language plpgsql stable as $$
declare
    w dblock.wants;
begin
    for w in select * from dblock.wants where seq = claim_seq loop
        if w.shared then
            if exists (select from dblock.wants where key = w.key and held and not shared)
                or (select (rank, seq) < (w.rank, w.seq) from dblock.wants
                    where key = w.key and not held and not shared and member + 0 = any (present) order by rank, seq limit 1) then
                return true;
            end if;
        elsif exists (select from dblock.wants where key = w.key and held)
            or (select (rank, seq) < (w.rank, w.seq) from dblock.wants
                where key = w.key and not held and member + 0 = any (present) order by rank, seq limit 1) then
            return true;
        end if;
    end loop;
    return false;
end $$;

-- A waiter keeps a semaphore slot for itself only while slots are all it lacks.
create or replace function dblock.reserves(claim_seq bigint, present int[]) returns boolean
language plpgsql stable as $$
begin
    return (select blocker is null from dblock.claims where seq = claim_seq)
        and not dblock.shut_out(claim_seq, present);
end $$;

-- With the holders and the earlier waiters that reserve, a shared want stays
-- within the lowest of all their limits.
create or replace function dblock.has_room(w dblock.wants, present int[]) returns boolean
language plpgsql stable as $$
declare
    taken int;
    lowest int;
    earlier record;
begin
    select count(*) + 1, least(min(cap), w.cap) into taken, lowest from dblock.wants where key = w.key and held;
    if taken > lowest then
        return false;
    end if;
    if lowest is null and (select (rank, seq) < (w.rank, w.seq) from dblock.wants
        where key = w.key and not held and cap is not null order by rank, seq limit 1) is not true then
        return true;
    end if;
    for earlier in select rank, seq, cap from dblock.wants
        where key = w.key and not held and not blocked_elsewhere and member + 0 = any (present) order by rank, seq
    loop
        exit when (earlier.rank, earlier.seq) >= (w.rank, w.seq);
        continue when not dblock.reserves(earlier.seq, present);
        taken := taken + 1;
        lowest := least(lowest, earlier.cap);
        if taken > lowest then
            return false;
        end if;
    end loop;
    return true;
end $$;

create or replace function dblock.may_run(claim_seq bigint, present int[]) returns boolean
language plpgsql stable as $$
declare
    w dblock.wants;
begin
    if dblock.shut_out(claim_seq, present) then
        return false;
    end if;
    -- The lowest limit is the likeliest to be reached, and the quickest to check.
    for w in select * from dblock.wants where seq = claim_seq and shared order by cap loop
        if not dblock.has_room(w, present) then
            return false;
        end if;
    end loop;
    return true;
end $$;

-- A holder came through the same lock when that had other keys, as in a cluster that an edit has yet to reach.
-- It looks twice, since the index serves < and >, and not <>.
create or replace function dblock.rekeyed(asked jsonb) returns boolean
language plpgsql stable as $$
declare
    its_lock text := (asked ->> 'namespace') || '/' || (asked ->> 'lock');
    keys text := asked ->> 'lockKeys';
begin
    return exists (select from dblock.claims where lock = its_lock and state in ('held', 'revoked') and claim ->> 'lockKeys' < keys)
        or exists (select from dblock.claims where lock = its_lock and state in ('held', 'revoked') and claim ->> 'lockKeys' > keys);
end $$;

-- The first waiters of one key that may be able to run. It leaves out those that wait
-- for a SQL client to share it, since their members watch that client.
create or replace function dblock.front(its_key text, present int[], most int) returns bigint[]
language plpgsql stable as $$
declare
    front bigint[] := '{}';
    taken int;
    lowest int;
    waiter record;
begin
    if exists (select from dblock.wants where key = its_key and held and not shared) then
        return front;
    end if;
    select count(*), min(cap) into taken, lowest from dblock.wants where key = its_key and held;
    if taken >= lowest then
        return front;
    end if;
    for waiter in select seq, shared, cap from dblock.wants
        where key = its_key and not held and not blocked_elsewhere and member + 0 = any (present) order by rank, seq
    loop
        if not waiter.shared then
            return case when dblock.shut_out(waiter.seq, present) then front else front || waiter.seq end;
        elsif dblock.reserves(waiter.seq, present) then
            taken := taken + 1;
            lowest := least(lowest, waiter.cap);
            exit when taken > lowest;
            front := front || waiter.seq;
            exit when cardinality(front) = most or taken = lowest;
        end if;
    end loop;
    return front;
end $$;

-- The waiters worth waking for one key. It stops at 32, because each of their grants wakes the next.
create or replace function dblock.heads(its_key text, present int[]) returns bigint[]
language plpgsql stable as $$
begin
    return dblock.front(its_key, present, 32);
end $$;

-- The same for several keys, without those that can't run yet.
create or replace function dblock.next_up(keys text[], present int[]) returns bigint[]
language plpgsql stable as $$
declare
    key text;
    head bigint;
    heads bigint[] := '{}';
begin
    foreach key in array keys loop
        foreach head in array dblock.heads(key, present) loop
            if (case when head <> all (heads) then dblock.may_run(head, present) end) then
                heads := heads || head;
            end if;
        end loop;
    end loop;
    -- A notification has 8,000 bytes at most.
    return heads[:256];
end $$;

-- Null for a claim that may run any number of times. The mutexes are part of
-- it, so it reaches no further than they do.
create or replace function dblock.once_key(claim jsonb) returns text
language sql stable as $$
    select 'once:' || encode(sha256(dblock.hashed_bytes(
        string_agg(m ->> 'key', ' ' order by m ->> 'key' collate "C") || '/' || (claim -> 'once' ->> 'key'))), 'hex')
    from jsonb_array_elements(claim -> 'mutexes') m
$$;

-- The claim's mutexes, and the exclusive one that makes run-once duplicates wait.
create or replace function dblock.wants_of(claim jsonb)
returns table (key text, name text, shared boolean, cap int)
language sql stable as $$
    select m ->> 'key', m ->> 'name', coalesce((m ->> 'shared')::boolean, false), (m ->> 'limit')::int
    from jsonb_array_elements(claim -> 'mutexes') m
    union all
    select dblock.once_key(claim), 'once', false, null where claim ? 'once'
$$;

-- Tells every member that the claim's lock changed, and which waiters to wake.
create or replace function dblock.tell(claim jsonb, heads bigint[], released boolean) returns void
language plpgsql as $$
begin
    perform pg_notify('dblock', json_build_object(
        'namespace', claim -> 'namespace', 'lock', claim -> 'lock',
        'keys', jsonb_path_query_array(claim, '$.mutexes[*].key'),
        'released', case when released then clock_timestamp() end, 'heads', heads)::text);
end $$;

-- The same, for those who may now be next on any of its mutexes.
create or replace function dblock.announce(claim jsonb, released boolean default false) returns void
language plpgsql as $$
begin
    perform dblock.tell(claim, dblock.next_up(array(select key from dblock.wants_of(claim)), dblock.present()), released);
end $$;

-- Wakes any number of claims. A notification has 8,000 bytes at most.
create or replace function dblock.rouse(claim jsonb, seqs bigint[]) returns void
language plpgsql as $$
begin
    for i in 0 .. cardinality(seqs) / 256 loop
        perform dblock.tell(claim, seqs[i * 256 + 1 : i * 256 + 256], false);
    end loop;
end $$;

-- Wakes the first waiters of any number of keys.
create or replace function dblock.rouse_heads(claim jsonb, keys text[]) returns void
language plpgsql as $$
declare
    present int[] := dblock.present();
begin
    perform dblock.rouse(claim, array(select distinct head from unnest(keys) k, unnest(dblock.heads(k, present)) head order by head));
end $$;
