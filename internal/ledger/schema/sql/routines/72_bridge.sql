-- Advisory locks can't move between sessions, but a session can outlive its client. A
-- bridge is a session that a controller left running dblock.bridge as it shut down. It
-- keeps the locks that dblock.carried lists for it, and ends rather than lack one of them.
-- So a hold has had no gap for as long as all its keys are listed for bridges that live.

create or replace function dblock.live_bridges(me int) returns int[]
language plpgsql as $$
begin
    return array(select id from dblock.bridges where case when member = me then not pg_try_advisory_xact_lock_shared(1684171883, id) end);
end $$;

-- Has the bridges let go of these holds' locks. The caller has the turnstile.
create or replace function dblock.uncarry(seqs bigint[]) returns void
language plpgsql as $$
declare
    affected int[];
begin
    with gone as (delete from dblock.carried where seq = any (seqs) returning bridge) select array_agg(bridge) into affected from gone;
    if affected is not null then
        update dblock.bridges set changes = changes + 1 where id = any (affected);
    end if;
end $$;

-- Forgets all of a member's bridges but some, which ends any that still run.
create or replace function dblock.end_bridges(me int, but int[]) returns void
language plpgsql as $$
declare
    ended int[] := array(select id from dblock.bridges where member = me and id <> all (but));
begin
    delete from dblock.carried where bridge = any (ended);
    delete from dblock.bridges where id = any (ended);
end $$;

-- Makes this session a bridge. locks has each count that it has of an advisory lock, under the
-- name "SEQ KEY". The member's own session comes last, so the others leave room for it.
create or replace function dblock.lay_bridge(me int, its_session uuid, locks jsonb) returns int
language plpgsql as $$
declare
    its_id int := -1 - floor(random() * 2147483647);
    live int[];
    own boolean;
begin
    lock table dblock.turnstile in exclusive mode;
    select pid = pg_backend_pid() into own from dblock.members where id = me and session = its_session and pid is not null;
    if not found or (select origin from dblock.ledger) is distinct from dblock.origin() then
        raise 'this connection is no longer the member''s' using errcode = 'DL001';
    end if;
    live := dblock.live_bridges(me);
    if cardinality(live) + (not own)::int >= {{most_bridges}} then
        raise 'the cluster has too many bridges on this database already' using errcode = 'DL005';
    end if;
    -- Whatever loses this commit ends the bridge too, so it need not wait for a standby.
    set local synchronous_commit = off;
    perform dblock.end_bridges(me, live);
    perform pg_advisory_lock(1684171883, its_id);
    insert into dblock.bridges (id, member, pid) values (its_id, me, pg_backend_pid());
    insert into dblock.carried (seq, key, shared, bridge)
    select w.seq, w.key, w.shared, its_id
    from jsonb_object_keys(locks) label, lateral (
        select * from dblock.wants where seq = split_part(label, ' ', 1)::bigint and key = split_part(label, ' ', 2) collate "C" offset 0) w
    where w.held;
    if own then
        update dblock.members set pid = null where id = me;
    end if;
    return its_id;
end $$;

-- Unlocks each exclusive lock that is asked for, in the order of dblock.take_over, once its taker
-- is first in the server's queue. The server then grants it in the same step. It returns their names.
create or replace function dblock.hand_over(asked jsonb, kept jsonb) returns text[]
language plpgsql as $$
declare
    wanted record;
    handed text[] := '{}';
    looks int;
    first boolean;
begin
    for wanted in select * from jsonb_to_recordset(asked) as x (name text, taker int, asked_at timestamptz) where kept ? name loop
        looks := 0;
        loop
            first := pg_blocking_pids(wanted.taker) = array[pg_backend_pid()];
            -- The taker waits for twice as long, so that it is still there.
            if clock_timestamp() > wanted.asked_at + interval '{{take_over_wait}}' / 2 then
                return handed;
            end if;
            exit when first;
            looks := looks + 1;
            perform pg_sleep(0.001) where looks > 50;
        end loop;
        perform dblock.advisory('unlock', kept -> wanted.name);
        if clock_timestamp() > wanted.asked_at + interval '{{take_over_wait}}' then
            raise 'the bridge may have unlocked % after its taker had given up', kept -> wanted.name ->> 'key';
        end if;
        handed := handed || wanted.name;
    end loop;
    return handed;
end $$;

-- Brings a bridge's locks in line with dblock.carried. It returns those that are left, or null if the bridge is to end.
create or replace function dblock.tend_bridge(its_id int, kept jsonb) returns jsonb
language plpgsql as $$
declare
    listed jsonb;
    asked jsonb;
    lacks boolean;
    unlisted text[];
begin
    -- All from one snapshot, or the bridge could mistake which lock its taker waits for.
    select jsonb_object_agg(name, true), bool_or(taker is null and not kept ? name),
        jsonb_agg(jsonb_build_object('name', name, 'taker', taker, 'asked_at', asked_at) order by seq, key) filter (where taker is not null and not shared)
    into listed, lacks, asked
    from (select *, seq || ' ' || key as name from dblock.carried where bridge = its_id) c;
    if listed is null or lacks then
        return null;
    end if;
    unlisted := array(select name from jsonb_object_keys(kept) name where not listed ? name);
    perform dblock.advisory('unlock', kept -> name) from unnest(unlisted) name;
    kept := kept - unlisted;
    return kept - dblock.hand_over(asked, kept);
end $$;

-- Runs until it has no lock, or its member has been absent for longer than patience. It
-- writes nothing once it is under way, and keeps no snapshot for longer than one sleep.
create or replace procedure dblock.bridge(me int, its_session uuid, locks jsonb, patience interval)
language plpgsql as $$
declare
    its_id int := dblock.lay_bridge(me, its_session, locks);
    -- The restore of a whole dump makes a new table.
    ledger oid := to_regclass('dblock.claims');
    seen bigint := -1;
    latest bigint;
    attended timestamptz := clock_timestamp();
begin
    commit;
    perform pg_advisory_unlock(1684171883, me) where not exists (select from dblock.members where id = me and pid is not null);
    -- A session that had retired must not mark the member's next one as retired too.
    perform pg_advisory_unlock(1684171885, me) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory' and (classid, objsubid) = (1684171885, 2);
    perform set_config('application_name', current_setting('application_name') || ' bridge', false);
    commit;
    raise info 'bridging';
    loop
        begin
            -- With one table in hand, any wait for the other could outlast a migration's wait for the first.
            lock table dblock.bridges, dblock.carried in access share mode nowait;
            select changes into latest from dblock.bridges where id = its_id;
            exit when not found or to_regclass('dblock.claims') is distinct from ledger;
            if latest <> seen then
                locks := dblock.tend_bridge(its_id, locks);
                exit when locks is null;
                seen := latest;
            end if;
        exception when lock_not_available then
            null;
        end;
        if not pg_try_advisory_xact_lock_shared(1684171883, me) then
            attended := clock_timestamp();
        end if;
        exit when clock_timestamp() > attended + patience;
        commit;
        perform pg_sleep(0.05);
        commit;
    end loop;
    perform pg_advisory_unlock_all();
end $$;
