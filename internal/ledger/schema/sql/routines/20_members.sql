-- Members, their presence, and the history of the server.
--
-- dblock reserves three classes of two-int advisory keys: 1684171883 ('dblk')
-- for presence, which bridges have too, the next for fenced transactions, and the next for installing (0) and for members that have retired.

-- The members whose sessions live. Trying their presence locks is far cheaper
-- than reading pg_locks, but a session's own lock never stops it.
create or replace function dblock.present() returns int[]
language plpgsql as $$
begin
    return array(
        select id from dblock.members
        where pid = pg_backend_pid() or not pg_try_advisory_xact_lock_shared(1684171883, id)
        order by id);
end $$;

-- Tells a ledger from its copies. One that was loaded from a dump has new rows, and one from a template is in another database.
create or replace function dblock.origin() returns text
language plpgsql stable as $$
begin
    return concat((select oid from pg_database where datname = current_database()), '/', (select string_agg(xmin::text, '/') from dblock.first_row));
end $$;

-- Fails unless this is the session that the member arrived on, and the ledger has been neither migrated
-- nor restored since. A restore can bring back this very session's row.
create or replace function dblock.check_session(me int) returns void
language plpgsql as $$
begin
    if not exists (
        select from dblock.members m, dblock.ledger l
        where m.id = me and m.pid = pg_backend_pid() and m.version = l.version and l.origin = dblock.origin()) then
        raise 'this connection is no longer the member''s session' using errcode = 'DL001';
    end if;
end $$;

-- Every change by a member starts here.
create or replace function dblock.enter(me int) returns void
language plpgsql as $$
begin
    lock table dblock.turnstile in exclusive mode;
    perform dblock.check_session(me);
end $$;

-- Changes on a promotion or a recovery to a point in time (the timeline), which keep the origin, and on a restore into new tables.
create or replace function dblock.history() returns text
language plpgsql as $$
declare
    place text := 'dblock.claims'::regclass::oid;
begin
    return place || '/' || (select system_identifier from pg_control_system())
        || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when feature_not_supported or insufficient_privilege or object_not_in_prerequisite_state then
    -- Some hosted servers have no WAL to ask about.
    return place;
end $$;

-- After a start of the server or a change of history, nothing starts until every
-- known member has put back any holds that were lost, or the time allowed for that has passed.
create or replace function dblock.recovering() returns boolean
language plpgsql as $$
begin
    return exists (select from dblock.ledger where recovered_at > clock_timestamp() - interval '{{recovery}}')
        and (exists (select from dblock.members where not settled) or (select lost_members <> '[]' from dblock.ledger));
end $$;

-- A member says that it was on another instance at this address, which it joined that long ago. A database
-- that was set aside and is now back can't tell by itself that it has missed commits.
create or replace function dblock.begin_recovery(me int, joined_ago interval) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.ledger set recovered_at = clock_timestamp(), lost_members = '[]'
    where recovered_at is null or recovered_at < clock_timestamp() - joined_ago;
    if found then
        update dblock.members set settled = resigned;
        -- They may have been at work on the other instance since.
        delete from dblock.absences;
    end if;
end $$;

-- A member says which others it has seen here. If a loss has taken the rows of some, the recovery waits for them all the same.
-- A new ledger in the old one's place has no recovery yet, so this begins one.
create or replace function dblock.expect(me int, seen jsonb, same_ledger boolean) returns void
language plpgsql as $$
declare
    lost jsonb;
begin
    perform dblock.enter(me);
    select jsonb_agg(s) into lost from (
        select cluster, reference from jsonb_to_recordset(seen) as (cluster text, reference text)
        except select cluster, reference from dblock.members where not resigned) s;
    update dblock.ledger set lost_members = lost_members || lost, recovered_at = case when same_ledger then recovered_at else clock_timestamp() end
    where not lost_members @> lost and (not same_ledger or recovered_at > clock_timestamp() - interval '{{recovery}}');
end $$;

-- The other references of a member's cluster that a recovery is waiting for.
create or replace function dblock.awaited(me int) returns text[]
language plpgsql as $$
begin
    return array(
        select other.reference from dblock.members other join dblock.members m using (cluster)
        where m.id = me and not other.settled and other.id <> all (dblock.present()) order by 1);
end $$;

-- Settles one of those, which the cluster knows to have no holds here.
create or replace function dblock.excuse(me int, its_reference text) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.members set settled = true
    where cluster = (select cluster from dblock.members where id = me) and reference = its_reference and id <> all (dblock.present());
end $$;

-- Half the server's lock table, which the application needs too.
create or replace function dblock.budget() returns int
language sql stable as $$
    select current_setting('max_locks_per_transaction')::int
        * (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int) / 2
$$;

create or replace function dblock.enrol(its_cluster text, its_reference text) returns int
language plpgsql as $$
declare
    me int;
begin
    lock table dblock.turnstile in exclusive mode;
    select id into me from dblock.members where cluster = its_cluster and reference = its_reference and not resigned;
    if not found then
        insert into dblock.members (cluster, reference, cluster_name) values (its_cluster, its_reference, '')
        on conflict (cluster, reference) do update set resigned = false, settled = false, awaited_until = null
        returning id into me;
        update dblock.ledger set lost_members = (
            select coalesce(jsonb_agg(m), '[]') from jsonb_array_elements(lost_members) m
            where (m ->> 'cluster', m ->> 'reference') <> (its_cluster, its_reference))
        where lost_members <> '[]';
    end if;
    return me;
end $$;

-- Makes this connection the member's only session. Its commit also waits for
-- the standby to have all that an earlier session wrote and got no answer to.
create or replace function dblock.arrive(me int, name text, its_version int) returns jsonb
language plpgsql as $$
declare
    now_history text := dblock.history();
    now_origin text := dblock.origin();
    mine uuid := gen_random_uuid();
    bequeathed bigint;
    carried bigint[];
begin
    begin
        set local lock_timeout = '{{presence_wait}}';
        perform pg_advisory_lock(1684171883, me);
    exception when lock_not_available then
        raise 'another session has the member''s presence' using errcode = 'DL002';
    end;
    set local lock_timeout = '{{lock_wait}}';
    lock table dblock.turnstile in exclusive mode;
    if its_version <> (select version from dblock.ledger) then
        raise 'the ledger was migrated while the controller connected' using errcode = 'DL001';
    end if;

    -- A copy has the holds of long ago. After its restore, a pod that is missing has most likely just ended since.
    update dblock.claims set claim = claim - 'letIn', pods = (select coalesce(jsonb_agg(pod - 'letIn'), '[]') from jsonb_array_elements(pods) pod)
    where state = 'held' and (select origin is distinct from now_origin from dblock.ledger);
    update dblock.ledger
    set history = now_history, origin = now_origin, started = pg_postmaster_start_time(), lost_members = '[]',
        recovered_at = case when history is not null then clock_timestamp() end
    where (history, origin, started) is distinct from (now_history, now_origin, pg_postmaster_start_time());
    if found then
        update dblock.members set settled = resigned, pid = null, left_in_term = null;
        perform dblock.end_bridges(member, '{}') from (select member from dblock.bridges offset 0) b;
    end if;
    select left_in_term into bequeathed from dblock.members where id = me;
    -- The server reuses pids.
    update dblock.members set pid = null where pid = pg_backend_pid();
    update dblock.members set pid = pg_backend_pid(), session = mine, cluster_name = name, version = its_version, origin = now_origin, left_in_term = null,
        awaited_until = coalesce(awaited_until, clock_timestamp() + interval '{{rejoin}}')
    where id = me;
    perform dblock.mend_claims(me);
    delete from dblock.absences where member = me;
    carried := dblock.inherit(me);
    update dblock.claims set blocker = null, asked_by = 0, live_for = 0 where member = me and (blocker is not null or asked_by > 0);
    return jsonb_build_object('ledger', (select id from dblock.ledger), 'session', mine,
        'instance', concat_ws('/', now_origin, now_history, extract(epoch from pg_postmaster_start_time())),
        'recovering', dblock.recovering(), 'recovered_at', (select recovered_at from dblock.ledger),
        'budget', dblock.budget(), 'now', clock_timestamp(), 'carried', carried, 'bequeathed', bequeathed);
end $$;

create or replace function dblock.settle(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.members set settled = true, awaited_until = null where id = me;
    perform dblock.await_siblings(me, dblock.present());
end $$;

-- Has no recovery wait for a member that neither holds nor waits. Its inactive waiters keep their places, in case it returns.
create or replace function dblock.resign(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    if not exists (select from dblock.claims where member = me and coalesce(inactive, 'Paused') = 'Paused') then
        perform dblock.end_bridges(me, '{}');
        update dblock.members set resigned = true, settled = true, awaited_until = '-infinity', pid = null where id = me;
        delete from dblock.members where id = me and not exists (select from dblock.claims where member = me);
    end if;
end $$;
