-- What people and status read.

-- The advisory key of a mutex. A null or empty namespace means scope Global.
create or replace function dblock.key(namespace text, name text) returns bigint
language sql immutable parallel safe as $$
    select ('x' || encode(substr(sha256(convert_to(coalesce(namespace, '') || '/' || name, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint
$$;

-- A standby can't read an unlogged table, and the view below should work there.
create or replace function dblock.absent_since(its_member int) returns timestamptz
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    if pg_is_in_recovery() then
        return null;
    end if;
    return (select since from dblock.absences where member = its_member);
end $$;

-- One row for each mutex of each holder and waiter, holders first.
create or replace view dblock.locks as
select w.name as mutex,
    w.key,
    case when w.shared then 'Shared' else 'Exclusive' end as mode,
    w.cap as "limit",
    c.state,
    c.claim ->> 'holder' as holder,
    c.claim ->> 'namespace' as namespace,
    c.claim ->> 'lock' as dblock,
    m.cluster_name as cluster,
    c.token,
    -c.rank as priority,
    coalesce(c.granted_at, c.queued_at) as since,
    dblock.absent_since(c.member) as controller_absent_since,
    coalesce(c.fencer, c.blocker) as waits_for,
    c.note,
    c.slot,
    c.inactive is not distinct from 'Paused' as paused
from (
    select seq, key, name, shared, cap, rank, held from dblock.wants
    union all
    select seq, m ->> 'key', m ->> 'name', m ? 'shared', (m ->> 'limit')::int, rank, false
    from dblock.claims, jsonb_array_elements(claim -> 'mutexes') m where inactive = 'Paused') w
join dblock.claims c on c.seq = w.seq
join dblock.members m on m.id = c.member
where w.key not like 'once:%'
order by w.key, w.held desc, w.rank, w.seq;

create or replace function dblock.entries(seqs bigint[]) returns jsonb
language plpgsql stable as $$
begin
    return (
        select jsonb_agg(to_jsonb(c) - 'pods' || jsonb_build_object(
            'joined', jsonb_path_query_array(jsonb_path_query_array(c.pods, '$[*] ? (@.joined == true).name'), '$[0 to 9]'),
            'cluster', m.cluster, 'cluster_name', m.cluster_name, 'absent_since', dblock.absent_since(c.member),
            'awaits_upgrade', m.version <> (select version from dblock.ledger),
            'elsewhere', dblock.elsewhere(m.id)) order by s.position)
        from unnest(seqs) with ordinality s (seq, position)
        join dblock.claims c on c.seq = s.seq
        join dblock.members m on m.id = c.member);
end $$;

-- All who hold or want one of keys, or who came through the lock NAMESPACE/NAME:
-- its mutexes may have been edited since, or depend on an id. Those who hold what
-- its first waiters want count too. Being stable, it reads all from one snapshot.
create or replace function dblock.describe(keys text[], its_lock text, most int) returns jsonb
language plpgsql stable as $$
declare
    queue bigint[] := array(
        select seq from (
            select rank, seq from dblock.wants where key = any (keys) and not held
            union select rank, seq from dblock.claims where lock = its_lock and state = 'waiting' and coalesce(inactive, 'Paused') = 'Paused') waiter
        order by rank, seq);
    awaited text[] := array(
        select w.key from dblock.claims c join dblock.wants w on w.seq = c.seq
        where c.seq = any (queue[:most]) and c.lock = its_lock);
    holders bigint[] := array(
        select seq from dblock.claims where seq = any (array(
            select seq from dblock.wants where key = any (keys || awaited) and held
            union all select seq from dblock.claims where lock = its_lock and state in ('held', 'revoked')))
        order by token);
begin
    return jsonb_build_object(
        'holders', dblock.entries(holders[:most]), 'holder_count', cardinality(holders),
        'queue', dblock.entries(queue[:most]), 'waiting', cardinality(queue),
        'moves', (select jsonb_agg(m order by cluster, lock, key) from dblock.moves m where key = any (dblock.move_keys(its_lock, keys))),
        'pause', (select to_jsonb(p) from dblock.pauses p where lock = its_lock));
end $$;
