-- What a member does with the bridges that its predecessors left.

-- Counts a gap for each of an arriving member's holds that no bridge has kept whole, and
-- returns the others. One whose taking over was cut short may have gone with that session.
create or replace function dblock.inherit(me int) returns bigint[]
language plpgsql as $$
declare
    whole bigint[];
    broken bigint[];
begin
    perform dblock.end_bridges(me, dblock.live_bridges(me));
    if not exists (select from dblock.bridges where member = me) then
        update dblock.claims set gaps = gaps + 1 where member = me and state = 'held';
        return '{}';
    end if;
    select array_agg(seq) filter (where kept), array_agg(seq) filter (where not kept) into whole, broken
    from (
        select seq, jsonb_array_length(claim -> 'mutexes') = (select count(*) from dblock.carried where seq = c.seq and taker is null) as kept
        from dblock.claims c where member = me and state in ('held', 'revoked') offset 0) hold;
    update dblock.claims set gaps = gaps + 1 where seq = any (broken) and state = 'held';
    perform dblock.uncarry(broken);
    return coalesce(whole, '{}');
end $$;

-- Of some holds that a member believes to be on bridges, those that no longer are. Any
-- bridge that has others of their locks lets go, so that the member can start afresh.
create or replace function dblock.stranded(me int, seqs bigint[]) returns bigint[]
language plpgsql as $$
declare
    live int[] := dblock.live_bridges(me);
    lost bigint[];
begin
    lost := array(
        select s from unnest(seqs) s
        where case when (select bool_and(bridge = any (live)) from dblock.carried where seq = s) is not true
            then exists (select from dblock.wants where seq = s and held) end);
    if cardinality(lost) > 0 then
        perform dblock.enter(me);
        perform dblock.uncarry(lost);
    end if;
    return lost;
end $$;

-- Picks up to 1,000 locks of one bridge that nobody waits for, and tells the bridge. It returns the bridge, if any.
create or replace function dblock.ask_bridge(me int) returns int
language plpgsql as $$
declare
    awaited jsonb := (select coalesce(jsonb_object_agg(key, true), '{}') from dblock.client_locks() where not granted);
    its_id int;
    picked tid[];
begin
    -- The least changed first, so that one which doesn't answer keeps no other waiting.
    for its_id in select id from dblock.bridges where id = any (dblock.live_bridges(me)) order by changes loop
        picked := array(
            select ctid from dblock.carried c
            where bridge = its_id and not awaited ? key
                -- Only lost commits give a key two holders that conflict, and one unlock would not free it.
                and (shared or (select count(*) from dblock.wants where key = c.key and held) = 1)
            limit 1000);
        continue when cardinality(picked) = 0;
        perform dblock.enter(me);
        update dblock.carried set taker = pg_backend_pid(), asked_at = (select clock_timestamp()) where ctid = any (picked) and bridge = its_id;
        update dblock.bridges set changes = changes + 1 where id = its_id;
        return its_id;
    end loop;
    return null;
end $$;

-- Waits in the server's queue for an exclusive lock, and reports whether the session has it.
create or replace function dblock.await_lock(its_key text) returns boolean
language plpgsql as $$
declare
    parts bigint[] := string_to_array(its_key, ',');
begin
    if parts[2] is null then
        perform pg_advisory_lock(parts[1]);
    else
        perform pg_advisory_lock(parts[1]::int, parts[2]::int);
    end if;
    return true;
exception when lock_not_available then
    -- A wait that timed out may have got the lock all the same.
    return exists (select from pg_locks where pid = pg_backend_pid() and locktype = 'advisory' and granted
        and dblock.key_text(classid, objid, objsubid) = its_key);
end $$;

-- Moves some locks from one bridge to this session, with no moment in which they are free. The result has how
-- many it asked for, and those that it got. If the bridge has ended meanwhile, dblock.stranded names their holds.
create or replace procedure dblock.take_over(me int, inout result jsonb)
language plpgsql as $$
declare
    its_id int;
    asked dblock.carried[];
    wanted record;
    taken jsonb[] := '{}';
    unbroken boolean;
begin
    result := '{}';
    begin
        its_id := dblock.ask_bridge(me);
    exception when others then
        -- Any later error costs the member its session. So far nothing has moved.
        result := '{"asked": 1}';
    end;
    if its_id is null then
        return;
    end if;
    asked := array(select c from dblock.carried c where bridge = its_id and taker is not null order by seq, key);
    commit;

    set local lock_timeout = '{{take_over_wait}}';
    for wanted in select * from unnest(asked) loop
        -- Before the bridge stops handing over, or this would wait in vain.
        exit when clock_timestamp() > wanted.asked_at + interval '{{take_over_wait}}' / 3;
        if wanted.shared then
            continue when not dblock.advisory('try', to_jsonb(wanted));
        else
            exit when not dblock.await_lock(wanted.key);
        end if;
        taken := taken || jsonb_build_object('seq', wanted.seq, 'key', wanted.key, 'shared', wanted.shared);
    end loop;
    unbroken := its_id = any (dblock.live_bridges(me));
    commit;

    perform dblock.enter(me);
    if unbroken then
        for wanted in select (t ->> 'seq')::bigint as seq, t ->> 'key' as key from unnest(taken) t loop
            delete from dblock.carried where seq = wanted.seq and key = wanted.key collate "C";
        end loop;
    end if;
    update dblock.carried set taker = null, asked_at = null where bridge = its_id and taker is not null;
    update dblock.bridges set changes = changes + 1 where id = its_id;
    result := jsonb_build_object('asked', cardinality(asked), 'taken', taken, 'unbroken', unbroken);
end $$;

-- Says that this ledger has every hold of the member's cluster, and that its leader of this term grants no more.
create or replace function dblock.bequeath(me int, term bigint) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    set local synchronous_commit = off;
    update dblock.members set left_in_term = term where id = me and settled;
end $$;
