-- The plain SQL sessions that hold or want advisory locks. Reading pg_locks briefly
-- stops the server's lock manager, so none of this is on the way to an ordinary grant.

-- An advisory key as the ledger writes it, from its columns in pg_locks.
create or replace function dblock.key_text(classid oid, objid oid, objsubid smallint) returns text
language sql immutable as $$
    select case objsubid when 1 then (classid::bigint << 32 | objid::bigint)::text else classid::int::text || ',' || objid::int::text end
$$;

-- This database's advisory locks, but for those of members' own sessions and of bridges.
create or replace function dblock.client_locks()
returns table (key text, pid int, exclusive boolean, granted boolean, since timestamptz)
language plpgsql as $$
#variable_conflict use_column
begin
    return query with advisory as materialized (
        select * from pg_locks
        where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database()))
    select dblock.key_text(l.classid, l.objid, l.objsubid), l.pid, l.mode = 'ExclusiveLock', l.granted, l.waitstart
    from advisory l
    where coalesce(l.pid, 0) <> all (array(
        select pid from advisory where (classid, objsubid, mode, granted) = (1684171883, 2, 'ExclusiveLock', true) and pid is not null));
end $$;

create or replace function dblock.client_name(its_pid int) returns text
language sql as $$
    select coalesce('pid ' || its_pid
        || coalesce((select ' (' || nullif(application_name, '') || ')' from pg_stat_get_activity(its_pid) where pid = its_pid), ''),
        'a prepared transaction')
$$;

-- Names the oldest session that has one of these advisory keys, if any does.
create or replace function dblock.sql_client(keys text[]) returns text
language plpgsql as $$
begin
    return dblock.sql_holder(keys, '{}');
end $$;

-- The same, leaving out those who only share a key that is to be shared.
create or replace function dblock.sql_holder(keys text[], to_share text[]) returns text
language plpgsql as $$
begin
    return (
        select dblock.client_name(l.pid)
        from dblock.client_locks() l left join pg_stat_activity a on a.pid = l.pid
        where l.granted and l.pid is distinct from pg_backend_pid() and l.key = any (keys) and (l.exclusive or l.key <> all (to_share))
        order by a.backend_start limit 1);
end $$;

-- Names a session that waits to have one of these keys to itself, if any does.
create or replace function dblock.sql_writer(keys text[]) returns text
language plpgsql as $$
begin
    return (select dblock.client_name(pid) from dblock.client_locks() where not granted and exclusive and key = any (keys) order by pid limit 1);
end $$;

-- A session of this member's name has just won one of a claim's keys, by the statement
-- that spare connections wait with. That is most likely the claim's own, whose news is on its way.
create or replace function dblock.just_won(claim_seq bigint) returns boolean
language plpgsql as $$
begin
    return exists (
        select from dblock.client_locks() l, pg_stat_get_activity(l.pid) a
        where l.granted and l.key = any (array(select key from dblock.wants where seq = claim_seq))
            and a.application_name = current_setting('application_name') and starts_with(a.query, 'set dblock.wait')
            and a.query_start > clock_timestamp() - interval '2 seconds');
end $$;

-- A member's waiters that name a SQL client, but no longer wait for it: the client neither has
-- nor wants any of their keys, or another claim has gone ahead of them.
-- A MySQL client, which is named by its connection, is for the member to watch.
create or replace function dblock.misblamed(me int) returns bigint[]
language plpgsql as $$
declare
    present int[];
begin
    if not exists (select from dblock.claims where blocker is not null and state = 'waiting' and member = me) then
        return '{}';
    end if;
    present := dblock.present();
    return array(
        select seq from dblock.claims where blocker is not null and state = 'waiting' and member = me and not starts_with(blocker, 'connection ')
        except
        select c.seq from dblock.client_locks() l
            join dblock.wants w on w.key = l.key collate "C" and not w.held and w.member = me
            join dblock.claims c using (seq)
        where case when c.blocker is not null then c.blocker = dblock.client_name(l.pid) and not dblock.shut_out(c.seq, present) end
        order by 1);
end $$;

-- The sessions that wait for a member's holds, and one that each of them holds up
-- in turn. dblock's own waits start afresh in less than a second, and are left out.
create or replace function dblock.sql_waiters(me int) returns jsonb
language plpgsql as $$
begin
    return (
        select jsonb_agg(jsonb_build_object('seq', seq, 'pid', pid, 'client', dblock.client_name(pid), 'holds_up', (
            select dblock.client_name(other.pid) from pg_locks other
            where case when not other.granted and other.locktype <> 'advisory' then waiter.pid = any (pg_blocking_pids(other.pid)) end
            order by other.pid limit 1)) order by seq, pid)
        from (
            select distinct w.seq, l.pid
            from dblock.client_locks() l join dblock.wants w on w.key = l.key collate "C" and w.held and w.member = me
            where not l.granted and l.since < clock_timestamp() - interval '1 second' and (l.exclusive or not w.shared)
            order by w.seq, l.pid limit 100) waiter);
end $$;
