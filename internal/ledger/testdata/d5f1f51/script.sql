begin isolation level read committed;
-- If this client hangs before its commit, the members must not wait for ever.
set local idle_in_transaction_session_timeout = '15000ms';

-- Installs dblock's ledger, or brings it up to revision 7. It changes nothing
-- in a ledger that is up to date or newer. Controllers may be running meanwhile.
do $upgrade$
declare
    -- Changes to tables. They run in order, and each but the first is safe to repeat.
    steps constant text[] := array[$sql$
-- The ledger is the record of who holds and who waits. It outlives the
-- connections that hold the advisory locks.

create table dblock.ledger (
    only_row boolean primary key default true check (only_row),
    -- The oldest protocol whose controllers still work here.
    version int not null,
    id uuid not null default gen_random_uuid(),
    last_token bigint not null default 0,
    -- How many rows of wants are held.
    held int not null default 0,
    -- See dblock.history. A change means that commits may have been lost.
    history text,
    recovered_at timestamptz
);

-- Has no rows: its table lock serialises changes. That writes nothing, and no
-- reader or pg_dump conflicts with it.
create table dblock.turnstile ();

-- A member is one cluster with one database reference.
create table dblock.members (
    id int generated always as identity primary key,
    cluster text not null,
    reference text not null,
    cluster_name text not null,
    pid int,
    session uuid,
    -- It has squared its rows with its cluster since the history last changed.
    settled boolean not null default false,
    unique (cluster, reference)
);

-- Unlogged, so that a crash or a promotion starts the count again.
create unlogged table dblock.absences (
    member int primary key,
    since timestamptz not null
);

create function dblock.ref_of(claim jsonb) returns text
language sql immutable as $$
    select (claim ->> 'kind') || '/' || (claim ->> 'namespace') || '/' || (claim ->> 'name') || '/' || (claim ->> 'uid')
$$;

create table dblock.claims (
    seq bigint generated always as identity primary key,
    member int not null references dblock.members,
    -- The claim as its member sent it: storedClaim in stored.go.
    claim jsonb not null,
    ref text generated always as (dblock.ref_of(claim)) stored,
    lock text generated always as ((claim ->> 'namespace') || '/' || (claim ->> 'lock')) stored,
    rank bigint generated always as (-coalesce((claim ->> 'priority')::bigint, 0)) stored,
    -- A revoked claim still blocks, until its fenced transactions end. An ended
    -- one blocks nobody: it stays as a mark for its member to find.
    state text not null default 'waiting' check (state in ('waiting', 'held', 'revoked', 'ended')),
    -- Why its member must stop it.
    mark text,
    token bigint unique,
    -- The pods that may be running under it.
    pods jsonb not null default '[]',
    -- The plain SQL session that has one of its advisory locks.
    blocker text,
    -- The session whose fenced transaction keeps its token alive.
    fencer text,
    -- What its member has to say about it.
    note text,
    -- How often its advisory locks were dropped under it.
    gaps int not null default 0,
    queued_at timestamptz not null default clock_timestamp(),
    granted_at timestamptz,
    pods_at timestamptz,
    reasserted_at timestamptz,
    unique (member, ref)
);
create index claims_queue on dblock.claims (lock, rank, seq) where state = 'waiting';
create index claims_holding on dblock.claims (lock) where state in ('held', 'revoked');
create index claims_revoked on dblock.claims (seq) where state = 'revoked';
create index claims_marked on dblock.claims (member) where mark is not null;
create index claims_reasserted on dblock.claims (seq) where reasserted_at is not null;
create index claims_takeover on dblock.claims (member) where state = 'held' and claim ? 'takeoverAfterSeconds';

-- One row for each mutex of each claim. The queue's order is (rank, seq).
create table dblock.wants (
    seq bigint not null references dblock.claims,
    -- An advisory key as text, or a key that only the ledger knows: once:HASH.
    key text collate "C" not null,
    name text not null,
    shared boolean not null,
    cap int,
    member int not null,
    rank bigint not null,
    held boolean not null default false,
    primary key (seq, key)
);
create index wants_held on dblock.wants (key, shared) where held;
create index wants_queue on dblock.wants (key, rank, seq) where not held;
create index wants_writers on dblock.wants (key, rank, seq) where not held and not shared;
create index wants_capped on dblock.wants (key, rank, seq) where not held and cap is not null;

create table dblock.fences (
    token bigint primary key,
    revoked boolean not null default false
);

-- Run-once keys that have succeeded.
create table dblock.successes (
    key text primary key,
    expires_at timestamptz not null
);
create index successes_expiry on dblock.successes (expires_at);

insert into dblock.ledger (version) values (1);

-- Any role that can connect may call the few functions that are public.
grant usage on schema dblock to public;
$sql$, $sql$
-- The record of upgrades. It is apart from dblock.ledger.version, which every
-- controller refuses if it is above its own protocol.

-- The files of sql/migrations that have run, by number.
create table if not exists dblock.migrations (
    step int primary key,
    recorded_at timestamptz not null default now()
);

-- Which revision's functions and views were applied last, and the fingerprints
-- that the catalog had just afterwards.
create table if not exists dblock.routines (
    only_row boolean primary key default true check (only_row),
    revision int not null,
    functions bytea not null,
    views bytea not null
);
$sql$, $sql$
-- A waiter that can't run steps aside: it keeps its seq, and has no wants.
alter table dblock.claims
    add column if not exists aside boolean not null default false,
    -- The cause was its lock's, so all that have it return together.
    add column if not exists aside_with_lock boolean not null default false;
create index if not exists claims_aside on dblock.claims (member, lock) where aside_with_lock;

-- The waiters that were aside when their member resigned, in case it returns.
create table if not exists dblock.places (
    seq bigint primary key,
    cluster text not null,
    reference text not null,
    claim jsonb not null,
    with_lock boolean not null,
    queued_at timestamptz not null
);

-- For dblock.blame and dblock.rekeyed.
create index if not exists claims_blocked on dblock.claims (seq) where blocker is not null;
create index if not exists claims_entity on dblock.claims (lock, coalesce(claim ->> 'id', '')) where state in ('held', 'revoked');
$sql$, $sql$
alter table dblock.ledger
    -- The server's start, as last seen. A disk snapshot changes nothing else.
    add column if not exists started timestamptz,
    -- How many members there were before the latest loss, if it took some of them.
    add column if not exists expected int not null default 0;
update dblock.ledger set started = pg_postmaster_start_time() where started is null and history is not null;
$sql$, $sql$
-- Its last session told the server that it writes UTF-8. See dblock.mend.
alter table dblock.members add column if not exists utf8 boolean not null default false;
$sql$, $sql$
-- A waiter that is shut out of one mutex (stuck) is left out of the search for who
-- is next on its shared ones (dormant). See sql/35_dormant.sql.
alter table dblock.wants
    add column if not exists stuck boolean not null default false,
    add column if not exists dormant boolean not null default false;
create index if not exists wants_awake on dblock.wants (key, rank, seq) where not held and not dormant;
create index if not exists wants_stuck on dblock.wants (key, member, rank, seq) where stuck;
create index if not exists wants_own on dblock.wants (member, key, rank, seq) where not held;
$sql$, $sql$
alter table dblock.claims
    -- A waiter whose lock is paused has no wants. Unlike one that is aside, it is counted.
    add column if not exists paused boolean not null default false,
    -- A holder's number among those of its mutexes that have a limit.
    add column if not exists slot int,
    -- The newer claim that gave it the mark Superseded or Replaced.
    add column if not exists displaced_by text,
    -- On a waiter, how it was turned away, which dblock.turns has already. On a
    -- revoked hold, what to record once its fenced transactions have ended.
    add column if not exists outcome text;
-- The expression is that of dblock.line_of.
create index if not exists claims_lines on dblock.claims
    (lock, (jsonb_path_query_array(claim, '$.mutexes[*].key') || (claim #> '{newest,policy}'))) where claim ? 'newest';

-- Locks, as NAMESPACE/NAME, through which nobody new starts.
create table if not exists dblock.pauses (
    lock text primary key,
    reason text not null,
    since timestamptz not null,
    until timestamptz
);
create index if not exists pauses_expiry on dblock.pauses (until) where until is not null;
-- When each lock was last resumed, which tells a pause that has ended from one that a restore has lost.
create table if not exists dblock.resumptions (
    lock text primary key,
    at timestamptz not null
);

-- Turns that have ended, and waiters that left without one. People read the view dblock.past.
create table if not exists dblock.turns (
    id bigint generated always as identity primary key,
    lock text not null,
    entity text,
    holder text not null,
    cluster text not null,
    cluster_name text not null,
    token bigint,
    queued_at timestamptz not null,
    granted_at timestamptz,
    ended_at timestamptz not null,
    outcome text not null,
    displaced_by text,
    -- For a turn under Supersede or Replace, so that no older claim runs after it.
    line jsonb,
    created bigint,
    rank bigint not null
);
create index if not exists turns_lock on dblock.turns (lock, id);
create index if not exists turns_lines on dblock.turns (lock, line, created) where line is not null;
-- The turns up to this id have been checked against the caps.
alter table dblock.ledger add column if not exists pruned bigint not null default 0;
$sql$, $sql$
-- See sql/72_bridge.sql. No bridge outlives the server's process, so these are unlogged.
create unlogged table if not exists dblock.bridges (
    -- Negative. While it lives, its session has the advisory lock of this number in the class for presence.
    id int primary key,
    member int not null,
    pid int not null,
    -- Goes up with each change of its rows in dblock.carried, which it reads only then.
    changes bigint not null default 0
);

-- The advisory locks that bridges are to keep: one row for each mutex of each hold.
create unlogged table if not exists dblock.carried (
    seq bigint not null,
    key text collate "C" not null,
    shared boolean not null,
    bridge int not null,
    -- The pid of the session that is taking it over, and since when.
    taker int,
    asked_at timestamptz,
    primary key (seq, key)
);
create index if not exists carried_bridge on dblock.carried (bridge, seq, key);

-- Which of its cluster's leaders last left in good order, if none has arrived since.
alter table dblock.members add column if not exists left_in_term bigint;
$sql$, $sql$
-- When its latest session settled, or null if that never did. See dblock.rejoining.
alter table dblock.members add column if not exists settled_at timestamptz;
$sql$, $sql$
-- Until when its cluster's other members wait for it to come back. It is null while its
-- session is settled, and -infinity once one of them has waited in vain. See dblock.rejoining.
-- It takes the place of settled_at, which no routine uses.
alter table dblock.members add column if not exists awaited_until timestamptz;
$sql$];
    -- Functions and views. They are all applied again after any change.
    definitions constant text := $sql$
-- Text in a database that is not UTF8. The first release sent UTF-8 without saying
-- so, and the server took each byte for a character of its own encoding.

-- Returns what that release meant, as far as this database can store it.
create or replace function dblock.mend(garbled text) returns text
language plpgsql stable as $$
begin
    return convert_from(convert_to(garbled, current_setting('server_encoding')), 'UTF8');
exception
    when character_not_in_repertoire then
        return garbled;
    when untranslatable_character then
        return regexp_replace(garbled, '[^\x01-\x7f]', '?', 'g');
end $$;

-- Whether the server converts this session's text.
create or replace function dblock.converts() returns boolean
language sql stable as $$
    select current_setting('client_encoding') = 'UTF8' and current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII')
$$;

-- The bytes that the first release hashed for a text, so that its run-once records still match.
create or replace function dblock.hashed_bytes(plain text) returns bytea
language plpgsql stable as $$
begin
    if dblock.converts() then
        begin
            return convert_to(convert_from(convert_to(plain, 'UTF8'), current_setting('server_encoding')), 'UTF8');
        exception when character_not_in_repertoire or untranslatable_character then
            -- That release failed on this text, and so recorded nothing.
            null;
        end;
    end if;
    return convert_to(plain, 'UTF8');
end $$;

-- Mends a member's claims when it first comes with a session that converts.
create or replace function dblock.mend_claims(me int) returns void
language plpgsql as $$
begin
    if dblock.converts() and not (select utf8 from dblock.members where id = me) then
        update dblock.claims set claim = dblock.mend(claim::text)::jsonb, note = null where member = me;
        update dblock.wants set name = dblock.mend(name) where member = me;
    end if;
    update dblock.members set utf8 = dblock.converts() where id = me and utf8 <> dblock.converts();
end $$;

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

-- A member's waiters that name a SQL client which no longer has or wants any of their keys.
-- A MySQL client, which is named by its connection, is for the member to watch.
create or replace function dblock.misblamed(me int) returns bigint[]
language plpgsql as $$
begin
    if not exists (select from dblock.claims where blocker is not null and state = 'waiting' and member = me) then
        return '{}';
    end if;
    return array(
        select seq from dblock.claims where blocker is not null and state = 'waiting' and member = me and not starts_with(blocker, 'connection ')
        except
        select c.seq from dblock.client_locks() l
            join dblock.wants w on w.key = l.key collate "C" and not w.held and w.member = me
            join dblock.claims c using (seq)
        where case when c.blocker is not null then c.blocker = dblock.client_name(l.pid) end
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

-- Members, their presence, and the history of the server.
--
-- dblock reserves three classes of two-int advisory keys: 1684171883 ('dblk')
-- for presence, which bridges have too, the next for fenced transactions, and the next for installing.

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

-- A restore can bring back this very session's row, but in a new table.
create or replace function dblock.check_session(me int) returns void
language plpgsql as $$
begin
    if not exists (select from dblock.members where id = me and pid = pg_backend_pid())
        or (select split_part(history, '/', 1) from dblock.ledger) <> 'dblock.claims'::regclass::oid::text then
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

-- Changes on a promotion (the timeline) and on a restore (that, or the oid).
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
    return exists (select from dblock.ledger where recovered_at > clock_timestamp() - interval '30000ms')
        and (exists (select from dblock.members where not settled)
            or (select expected from dblock.ledger) > (select count(*) from dblock.members));
end $$;

-- A member says how many there were when it was last here. If a loss has taken
-- the rows of some, the recovery waits for them all the same.
create or replace function dblock.expect(me int, known int, same_ledger boolean) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.ledger set expected = known, recovered_at = clock_timestamp()
    where known > greatest(expected, (select count(*) from dblock.members))
        and (not same_ledger or recovered_at > clock_timestamp() - interval '30000ms');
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
    select id into me from dblock.members where cluster = its_cluster and reference = its_reference;
    if not found then
        insert into dblock.members (cluster, reference, cluster_name)
        values (its_cluster, its_reference, '') returning id into me;
    end if;
    return me;
end $$;

-- The oldest protocol whose controllers handle this claim correctly. A claim can
-- state it, and a rule that depends on its pods belongs here too.
create or replace function dblock.protocol_of(claim jsonb, pods jsonb) returns int
language sql stable as $$
    select greatest((claim ->> 'protocol')::int, case when claim ? 'mysql' then 5 when claim ? 'newest' then 3
        when claim ->> 'kind' = 'Run' or pods @> '[{"joined": true}]' then 2 else 1 end)
$$;

-- A controller states its protocol in the setting dblock.protocol. The first release states none.
create or replace function dblock.stated_protocol() returns int
language sql stable as $$
    select coalesce(nullif(current_setting('dblock.protocol', true), '')::int, 1)
$$;

-- Refuses a controller that would mishandle one of its member's claims. The first release
-- shows the message as it is, to every namespace, so the message names no claim.
-- A claim that is aside has only its place to lose, and a drain leaves those.
create or replace function dblock.check_protocol(me int) returns void
language plpgsql as $$
declare
    stated int := dblock.stated_protocol();
begin
    if exists (select from dblock.claims c where member = me and not aside and dblock.protocol_of(c.claim, c.pods) > stated) then
        raise 'this cluster has claims that only a newer controller can handle: go back to that controller, and drain first (kubectl dblock drain)'
            using errcode = 'DL004';
    end if;
end $$;

-- Makes this connection the member's only session. Its commit also waits for
-- the standby to have all that an earlier session wrote and got no answer to.
create or replace function dblock.arrive(me int, name text) returns jsonb
language plpgsql as $$
declare
    now_history text := dblock.history();
    mine uuid := gen_random_uuid();
    bequeathed bigint;
    carried bigint[];
begin
    -- Before taking the presence: a refused controller keeps trying, and its
    -- waiters would block others, and put off a takeover, while it looked present.
    perform dblock.check_protocol(me);
    begin
        set local lock_timeout = '1000ms';
        perform pg_advisory_lock(1684171883, me);
    exception when lock_not_available then
        raise 'another session has the member''s presence' using errcode = 'DL002';
    end;
    set local lock_timeout = '4000ms';
    lock table dblock.turnstile in exclusive mode;
    -- Again, since the last session could add claims until it ended.
    perform dblock.check_protocol(me);

    update dblock.ledger
    set history = now_history, started = pg_postmaster_start_time(), expected = 0,
        recovered_at = case when history is not null then clock_timestamp() end
    where (history, started) is distinct from (now_history, pg_postmaster_start_time());
    if found then
        update dblock.members set settled = false, pid = null, left_in_term = null;
        perform dblock.end_bridges(member, '{}') from (select member from dblock.bridges offset 0) b;
    end if;
    select left_in_term into bequeathed from dblock.members where id = me;
    -- The server reuses pids.
    update dblock.members set pid = null where pid = pg_backend_pid();
    update dblock.members set pid = pg_backend_pid(), session = mine, cluster_name = name, left_in_term = null,
        awaited_until = coalesce(awaited_until, clock_timestamp() + interval '5000ms')
    where id = me;
    perform dblock.take_places(me);
    perform dblock.mend_claims(me);
    delete from dblock.absences where member = me;
    -- A controller that knows nothing of bridges would wait for one as for a SQL client.
    carried := dblock.inherit(me, dblock.stated_protocol() >= 4);
    update dblock.claims set blocker = null where member = me and blocker is not null;
    return jsonb_build_object('ledger', (select id from dblock.ledger), 'session', mine,
        'recovering', dblock.recovering(), 'members', (select count(*) from dblock.members),
        'budget', dblock.budget(), 'now', clock_timestamp(), 'carried', carried, 'bequeathed', bequeathed);
end $$;

create or replace function dblock.settle(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.members set settled = true, awaited_until = null where id = me;
    perform dblock.await_siblings(me, dblock.present());
end $$;

-- Forgets a member that has nothing, so that no recovery waits for it.
create or replace function dblock.resign(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    if not exists (select from dblock.claims where member = me and not aside) then
        perform dblock.leave_places(me);
        perform dblock.end_bridges(me, '{}');
        delete from dblock.members where id = me;
    end if;
end $$;

-- A controller has a member for each reference, and their sessions come back one by one.
-- So each waits a moment for its siblings, after it has settled and after one has gone,
-- before it passes their waiters. One that keeps failing before it settles gains no time by that.

create or replace function dblock.absent_siblings(me int, present int[]) returns int[]
language plpgsql as $$
begin
    return array(
        select other.id from dblock.members m join dblock.members other using (cluster)
        where m.id = me and other.id <> all (present));
end $$;

-- Those whose waiters the member must not pass yet. One that has arrived may have yet to settle.
create or replace function dblock.rejoining(me int, present int[]) returns int[]
language plpgsql as $$
begin
    return array(
        select other.id from dblock.members m join dblock.members other using (cluster)
        where m.id = me and other.id <> me and coalesce(other.awaited_until > clock_timestamp(), other.id <> all (present))
        order by 1);
end $$;

-- Starts the wait afresh, for a member that may have been away with them.
create or replace function dblock.await_siblings(me int, present int[]) returns void
language plpgsql as $$
declare
    absent int[] := dblock.absent_siblings(me, present);
begin
    update dblock.members set awaited_until = clock_timestamp() + interval '5000ms'
    where id = any (absent) and awaited_until is distinct from '-infinity';
end $$;

-- Those whose wait has yet to start, or has run out. Only a settled member is the judge of that.
create or replace function dblock.waits_due(me int, present int[]) returns int[]
language plpgsql as $$
declare
    absent int[] := dblock.absent_siblings(me, present);
begin
    return array(
        select id from dblock.members
        where id = any (absent) and (awaited_until is null or isfinite(awaited_until) and awaited_until <= clock_timestamp())
            and (select awaited_until is null from dblock.members where id = me));
end $$;

create or replace function dblock.tend_waits(me int, present int[]) returns void
language plpgsql as $$
declare
    due int[] := dblock.waits_due(me, present);
begin
    update dblock.members
    set awaited_until = case when awaited_until is null then clock_timestamp() + interval '5000ms' else '-infinity' end
    where id = any (due);
end $$;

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
        where key = w.key and not held and not dormant and member + 0 = any (present) order by rank, seq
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

-- A holder in any cluster came through the same lock, for the same id, and has a
-- mutex of the same name under another key: the lock was edited under it. This is
-- for members that have turned the setting dblock.by_name on.
create or replace function dblock.rekeyed(asked jsonb) returns boolean
language plpgsql stable as $$
begin
    if current_setting('dblock.by_name', true) is distinct from 'on' then
        return false;
    end if;
    return exists (
        select from dblock.claims h
        where h.lock = (asked ->> 'namespace') || '/' || (asked ->> 'lock') and coalesce(h.claim ->> 'id', '') = coalesce(asked ->> 'id', '')
            and h.state in ('held', 'revoked')
            and case when h.claim -> 'mutexes' <> asked -> 'mutexes' then exists (
                select from dblock.wants was join dblock.wants_of(asked) now on now.name = was.name
                where was.seq = h.seq and was.key not like 'once:%' and now.key not like 'once:%'
                    and not (was.shared and now.shared and was.cap is null and now.cap is null)
                    and not exists (select from dblock.wants same where same.seq = h.seq and same.key = now.key collate "C")) end);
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
        where key = its_key and not held and not dormant and member + 0 = any (present) order by rank, seq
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

-- Keeps the search for a shared mutex's next holder short, however many of its waiters
-- are shut out of some other mutex. It never changes who may run.

-- A holder, or an earlier waiter of its own member, shuts this want out. Unlike
-- another member's waiter, neither can stop counting while its row stays.
create or replace function dblock.pinned(its_key text, is_shared boolean, me int, its_rank bigint, its_seq bigint) returns boolean
language plpgsql stable as $$
begin
    if is_shared then
        return exists (select from dblock.wants where key = its_key and held and not shared)
            or (select (rank, seq) < (its_rank, its_seq) from dblock.wants
                where key = its_key and not held and not shared and member + 0 = me order by rank, seq limit 1) is true;
    end if;
    return exists (select from dblock.wants where key = its_key and held)
        or (select (rank, seq) < (its_rank, its_seq) from dblock.wants
            where member = me and key = its_key and not held order by rank, seq limit 1) is true;
end $$;

-- A mutex that a waiter is pinned on, if it has another that is shared. It is then
-- stuck on that one, and dormant on the shared ones.
create or replace function dblock.stuck_on(asked jsonb, me int, its_rank bigint, its_seq bigint) returns text
language plpgsql stable as $$
declare
    shared_ones int := jsonb_array_length(jsonb_path_query_array(asked, '$.mutexes[*].shared'));
    w record;
begin
    if shared_ones > 0 then
        for w in select key, shared from dblock.wants_of(asked) where shared_ones > shared::int order by shared, key loop
            if dblock.pinned(w.key, w.shared, me, its_rank, its_seq) then
                return w.key;
            end if;
        end loop;
    end if;
    return null;
end $$;

create or replace function dblock.doze(claim_seq bigint) returns void
language plpgsql as $$
declare
    stuck_on text := (select dblock.stuck_on(claim, member, rank, seq) from dblock.claims where seq = claim_seq);
begin
    update dblock.wants set stuck = (key = stuck_on) is true, dormant = (shared and key <> stuck_on) is true
    where seq = claim_seq and (stuck, dormant) <> ((key = stuck_on) is true, (shared and key <> stuck_on) is true);
end $$;

-- Looks again at those who are stuck on a mutex that a claim has left. Once one of
-- them is still pinned there, so are all of its member's that come after it.
create or replace function dblock.stir(its_key text) returns void
language plpgsql as $$
declare
    its_member int := 0;
    w dblock.wants;
begin
    loop
        select * into w from dblock.wants where key = its_key and stuck and member > its_member order by member, rank, seq limit 1;
        exit when not found;
        if dblock.pinned(w.key, w.shared, w.member, w.rank, w.seq) then
            its_member := w.member;
        else
            perform dblock.doze(w.seq);
        end if;
    end loop;
end $$;

-- Fencing tokens.

-- Keeps the next holder out until this transaction ends, or fails if the
-- token's hold is over. It runs as the ledger's owner, so any role may call it.
create or replace function dblock.fence(token bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform from dblock.fences f where f.token = fence.token and not revoked for key share;
    if not found then
        raise 'dblock: token % no longer holds its lock', token using errcode = 'DL003';
    end if;
    -- pg_locks doesn't show row locks. This lets status name the transaction.
    perform pg_try_advisory_xact_lock_shared(1684171884, (token % 2147483648)::int);
end $$;

-- Ends a token without waiting. While a fenced transaction is open it returns
-- false, and refuses new ones so that a later call succeeds.
create or replace function dblock.unfence(its_token bigint) returns boolean
language plpgsql as $$
begin
    delete from dblock.fences
    where token = (select token from dblock.fences where token = its_token for update skip locked);
    if found then
        return true;
    end if;
    update dblock.fences set revoked = true where token = its_token and not revoked;
    return not exists (select from dblock.fences where token = its_token);
end $$;

-- The clock keeps tokens growing even when the last one was lost in a failover.
create or replace function dblock.new_token() returns bigint
language plpgsql as $$
declare
    fresh bigint;
begin
    update dblock.ledger
    set last_token = greatest(last_token + 1, (extract(epoch from clock_timestamp()) * 1000000)::bigint)
    returning last_token into fresh;
    insert into dblock.fences (token) values (fresh);
    return fresh;
end $$;

create or replace function dblock.fencer(token bigint) returns text
language sql as $$
    select coalesce(dblock.sql_client(array['1684171884,' || token % 2147483648]), 'pid unknown')
$$;

-- The advisory locks on a member's own session. They stack, and each hold has one
-- count of each of its keys. No rollback undoes any of this.

-- Calls one of the server's lock functions: try, unlock, or pin (try, for this transaction).
create or replace function dblock.advisory(action text, mutex jsonb) returns boolean
language plpgsql as $$
declare
    shared boolean := coalesce((mutex ->> 'shared')::boolean, false);
    parts text[] := string_to_array(mutex ->> 'key', ',');
    a bigint := parts[1];
    b int := parts[2];
begin
    if b is null then
        return case action
            when 'try' then case when shared then pg_try_advisory_lock_shared(a) else pg_try_advisory_lock(a) end
            when 'pin' then case when shared then pg_try_advisory_xact_lock_shared(a) else pg_try_advisory_xact_lock(a) end
            when 'unlock' then case when shared then pg_advisory_unlock_shared(a) else pg_advisory_unlock(a) end end;
    end if;
    return case action
        when 'try' then case when shared then pg_try_advisory_lock_shared(a::int, b) else pg_try_advisory_lock(a::int, b) end
        when 'pin' then case when shared then pg_try_advisory_xact_lock_shared(a::int, b) else pg_try_advisory_xact_lock(a::int, b) end
        when 'unlock' then case when shared then pg_advisory_unlock_shared(a::int, b) else pg_advisory_unlock(a::int, b) end end;
end $$;

create or replace function dblock.drop_locks(mutexes jsonb, how_many int) returns void
language plpgsql as $$
begin
    for i in 0 .. how_many - 1 loop
        if not dblock.advisory('unlock', mutexes -> i) then
            raise 'the session did not have the advisory lock %', mutexes -> i ->> 'key';
        end if;
    end loop;
end $$;

-- Takes all of a waiter's locks, or none. The server would let a session share a lock
-- once more past a waiting writer, and holders that overlap would keep that out for ever.
create or replace function dblock.take_locks(me int, mutexes jsonb) returns boolean
language plpgsql as $$
declare
    mutex jsonb;
    busy boolean;
begin
    for i in 0 .. jsonb_array_length(mutexes) - 1 loop
        mutex := mutexes -> i;
        busy := false;
        if mutex ? 'shared' then
            if exists (select from dblock.wants where key = mutex ->> 'key' and held and member = me) then
                busy := dblock.sql_writer(array[mutex ->> 'key']) is not null;
            end if;
        end if;
        if (case when busy then true else not dblock.advisory('try', mutex) end) then
            perform dblock.drop_locks(mutexes, i);
            return false;
        end if;
    end loop;
    return true;
end $$;

-- After a failure, sets the count of each of these locks to its "holds", without
-- letting go of one that has any. It says which the session had, and takes no other.
create or replace function dblock.square_locks(me int, mutexes jsonb) returns boolean[]
language plpgsql as $$
declare
    mutex jsonb;
    had boolean[] := '{}';
    has boolean;
begin
    perform dblock.check_session(me);
    for mutex in select jsonb_array_elements(mutexes) loop
        has := false;
        if (mutex ->> 'holds')::int > 0 then
            perform dblock.advisory('pin', mutex);
        end if;
        while dblock.advisory('unlock', mutex) loop
            has := true;
        end loop;
        perform dblock.advisory('try', mutex) from generate_series(1, (mutex ->> 'holds')::int) where has;
        had := had || has;
    end loop;
    return had;
end $$;

-- Semaphores as pools.

-- The lowest number that no other holder has, on any of the claim's mutexes with a limit.
create or replace function dblock.free_slot(claim_seq bigint) returns int
language plpgsql stable as $$
declare
    taken int[] := array(
        select (select slot from dblock.claims where seq = other.seq) from dblock.wants other
        where other.held and other.seq <> claim_seq and other.key = any (array(
            select key from dblock.wants where seq = claim_seq and cap is not null)));
begin
    return (select min(slot) from (select generate_series(0, cardinality(taken)) except select unnest(taken)) free (slot));
end $$;

-- Gives a hold the higher limits that its own lock has by now. Its keys stay the same.
create or replace function dblock.raise_limits(me int, claim_seq bigint, mutexes jsonb) returns jsonb
language plpgsql as $$
declare
    raised jsonb;
begin
    update dblock.claims set claim = jsonb_set(claim, '{mutexes}', mutexes) where seq = claim_seq and member = me
    returning claim into strict raised;
    update dblock.wants w set cap = now.cap from dblock.wants_of(raised) now where w.seq = claim_seq and w.key = now.key collate "C";
    perform dblock.announce(raised);
    return dblock.reply('Noted', claim_seq);
end $$;

-- Queueing, granting and admitting pods.

create or replace function dblock.reply(verdict text, claim_seq bigint) returns jsonb
language plpgsql as $$
begin
    return jsonb_build_object('verdict', verdict, 'row', (select to_jsonb(c) from dblock.claims c where seq = claim_seq));
end $$;

create or replace function dblock.drop_wants(claim_seq bigint) returns void
language plpgsql as $$
declare
    freed int;
    keys text[];
begin
    with dropped as (delete from dblock.wants where seq = claim_seq returning key, held)
    select count(*) filter (where held), array_agg(key) into freed, keys from dropped;
    if freed > 0 then
        update dblock.ledger set held = held - freed;
        if exists (select from dblock.carried where seq = claim_seq) then
            perform dblock.uncarry(array[claim_seq]);
        end if;
    end if;
    perform dblock.stir(key) from unnest(keys) key;
end $$;

-- Enters a claim, or brings a waiting one up to date and back from aside. It keeps its place.
create or replace function dblock.enqueue(me int, asked jsonb) returns dblock.claims
language plpgsql as $$
declare
    c dblock.claims;
    before jsonb;
    stuck_on text;
begin
    select * into c from dblock.claims where member = me and ref = dblock.ref_of(asked);
    if not found then
        insert into dblock.claims (member, claim) values (me, asked) returning * into c;
    elsif (c.claim -> 'name', c.claim -> 'owner') is distinct from (asked -> 'name', asked -> 'owner') then
        -- Only a forged annotation or owner reference comes to this. It must fail alone.
        raise unique_violation using message = 'another claim has the same reference';
    elsif c.state = 'waiting' and (c.aside or c.paused or c.claim <> asked) then
        before := case when not c.aside and not c.paused then c.claim end;
        perform dblock.drop_wants(c.seq);
        update dblock.claims set claim = asked, blocker = null, aside = false, aside_with_lock = false, paused = false,
            mark = null, displaced_by = null, outcome = null
        where seq = c.seq returning * into c;
    else
        return c;
    end if;
    stuck_on := dblock.stuck_on(asked, me, c.rank, c.seq);
    insert into dblock.wants (seq, key, name, shared, cap, member, rank, stuck, dormant)
    select c.seq, w.*, me, c.rank, (w.key = stuck_on) is true, (w.shared and w.key <> stuck_on) is true from dblock.wants_of(asked) w;
    if before is null then
        perform dblock.tell(asked, '{}', false);
    else
        perform dblock.announce(asked);
        perform dblock.announce(before);
    end if;
    return c;
end $$;

-- dblock.enqueue for a claim that wants its turn.
create or replace function dblock.ask(me int, asked jsonb) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    its_lock text := (asked ->> 'namespace') || '/' || (asked ->> 'lock');
begin
    if exists (select from dblock.claims where member = me and lock = its_lock and aside_with_lock) then
        perform dblock.bring_back(me, asked);
    end if;
    if asked ? 'newest' then
        select * into c from dblock.claims where member = me and ref = dblock.ref_of(asked) and mark = 'Superseded';
        if found then
            return c.seq;
        end if;
    end if;
    c := dblock.enqueue(me, asked);
    if c.state <> 'waiting' then
        raise 'the claim was granted already';
    elsif exists (select from dblock.pauses where lock = its_lock) then
        perform dblock.park(array[c.seq], asked);
    end if;
    return c.seq;
end $$;

-- The claim's once key has succeeded.
create or replace function dblock.done(asked jsonb) returns boolean
language plpgsql as $$
begin
    return case when asked ? 'once' then
        exists (select from dblock.successes where key = dblock.once_key(asked) and expires_at > clock_timestamp()) else false end;
end $$;

-- How a waiter stands. Next means that it lacks only its advisory locks.
create or replace function dblock.judge(claim_seq bigint, asked jsonb, present int[]) returns text
language plpgsql as $$
declare
    waiter record;
begin
    select mark, paused into waiter from dblock.claims where seq = claim_seq;
    if waiter.mark = 'Superseded' then
        return 'Superseded';
    elsif asked ? 'once' and dblock.done(asked) then
        return 'Done';
    elsif waiter.paused then
        return 'Paused';
    end if;
    if not dblock.may_run(claim_seq, present) or dblock.rekeyed(asked) then
        return 'Waiting';
    end if;
    if dblock.recovering() then
        return 'Recovering';
    end if;
    if (select held from dblock.ledger) + jsonb_array_length(asked -> 'mutexes') > dblock.budget() then
        return 'BudgetFull';
    end if;
    return 'Next';
end $$;

-- Forgets the SQL client that a waiter no longer waits for.
create or replace function dblock.unblame(claim_seq bigint, asked jsonb) returns void
language plpgsql as $$
begin
    if (select blocker is not null from dblock.claims where seq = claim_seq) then
        update dblock.claims set blocker = null where seq = claim_seq;
        perform dblock.tell(asked, '{}', false);
    end if;
end $$;

-- Records the client, or none, that a waiter's member has found in its way outside this database.
create or replace function dblock.name_blocker(claim_seq bigint, asked jsonb, client text) returns void
language plpgsql as $$
begin
    update dblock.claims set blocker = client where seq = claim_seq and blocker is distinct from client;
    if found then
        perform dblock.announce(asked);
    end if;
end $$;

-- The caller announces it.
create or replace function dblock.hold(claim_seq bigint, its_token bigint, its_pods jsonb) returns void
language plpgsql as $$
declare
    taken int;
begin
    update dblock.wants set held = true, stuck = false, dormant = false where seq = claim_seq;
    get diagnostics taken = row_count;
    update dblock.ledger set held = held + taken;
    update dblock.claims
    set state = 'held', token = its_token, pods = its_pods, blocker = null,
        granted_at = clock_timestamp(), pods_at = clock_timestamp(),
        slot = case when claim @? '$.mutexes[*].limit' then dblock.free_slot(seq) end
    where seq = claim_seq;
end $$;

-- One call of dblock.batch, for the first release's controllers, which take the
-- advisory locks themselves (locked).
create or replace function dblock.acquire(me int, asked jsonb, its_pods jsonb, locked boolean) returns jsonb
language plpgsql as $$
declare
    its_seq bigint;
    verdict text;
begin
    perform dblock.enter(me);
    its_seq := dblock.ask(me, asked);
    verdict := dblock.judge(its_seq, asked, dblock.present());
    if verdict <> 'Next' then
        perform dblock.unblame(its_seq, asked);
    elsif locked then
        perform dblock.hold(its_seq, dblock.new_token(), its_pods);
        perform dblock.announce(asked);
        verdict := 'Granted';
    else
        -- The caller's next commit flushes this one too.
        set local synchronous_commit = off;
    end if;
    return dblock.reply(verdict, its_seq);
end $$;

-- Records which plain SQL client keeps the claim from its advisory locks. If only
-- dblock's own sessions are in the way, as they can be for a moment, it names nobody.
create or replace function dblock.blame(me int, claim_seq bigint) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
    present int[] := dblock.present();
    keys text[] := array(select key from dblock.wants where seq = claim_seq);
    to_share text[] := array(select key from dblock.wants where seq = claim_seq and shared);
    passed bigint[];
    client text;
begin
    perform dblock.check_session(me);
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    -- A waiter that was next keeps some of its locks while it waits for the rest.
    -- If it has been passed since, it lets go once it is woken.
    passed := array(
        select seq from dblock.claims other
        where blocker is not null and state = 'waiting' and seq <> claim_seq and member = any (present)
            and case when exists (select from dblock.wants where seq = other.seq and key = any (keys))
                then not dblock.may_run(other.seq, present) end
        limit 256);
    if cardinality(passed) > 0 then
        perform dblock.tell(c.claim, passed, false);
        return dblock.reply('SQLClient', claim_seq);
    end if;
    client := coalesce(dblock.sql_holder(keys, to_share), dblock.sql_writer(to_share), c.blocker);
    if (case when client is distinct from c.blocker then not dblock.just_won(claim_seq) end) then
        perform dblock.enter(me);
        update dblock.claims set blocker = client where seq = claim_seq;
        perform dblock.announce(c.claim);
    end if;
    return dblock.reply('SQLClient', claim_seq);
end $$;

-- A Job between its pods, or a run between its steps.
create or replace function dblock.idle(claim jsonb, pods jsonb) returns boolean
language sql immutable as $$
    select pods = '[]' and claim ->> 'kind' in ('Job', 'Run')
$$;

-- Whether the claim and other holders break the rule, as only lost commits can
-- make them. With older_only, it counts the holders that were granted before it,
-- but for those that have given way.
create or replace function dblock.in_conflict(c dblock.claims, older_only boolean) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dblock.wants w
        join dblock.wants h on h.key = w.key and h.held and h.seq <> w.seq
        join dblock.claims other on other.seq = h.seq
        where w.seq = c.seq and (not older_only or other.token < c.token and not (other.mark is not null and dblock.idle(other.claim, other.pods)))
        group by w.key, w.shared, w.cap
        having not w.shared or bool_or(not h.shared) or count(*) + 1 > least(min(h.cap), w.cap));
end $$;

-- Marks a hold under which nothing runs, if a later one that it conflicts with has been put
-- back. That shows that it had ended, and that a restore has only brought its row back.
create or replace function dblock.give_way(claim_seq bigint) returns void
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into c from dblock.claims where seq = claim_seq and state = 'held' and mark is null and reasserted_at is null;
    if found and exists (
        select from dblock.claims later
        where later.reasserted_at is not null and later.token > c.token and later.mark is null
            and exists (select from dblock.wants w join dblock.wants h on h.key = w.key and h.seq = later.seq where w.seq = c.seq)) then
        update dblock.claims set mark = 'Conflict' where seq = c.seq and dblock.in_conflict(c, false);
    end if;
end $$;

-- Replaces a holder's list of pods. The verdict Granted means that they may
-- start. With renew, the old token ends first, and the list waits for that.
create or replace function dblock.admit(me int, claim_seq bigint, its_pods jsonb, renew boolean) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    perform dblock.enter(me);
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if c.state <> 'held' or c.mark is not null then
        -- A holder that was only told to stop may take long, and its pods that have stopped must be able to go.
        update dblock.claims set pods = its_pods where seq = claim_seq and mark = 'Replaced' and pods @> its_pods;
        return dblock.reply('Revoked', claim_seq);
    end if;
    if renew then
        perform dblock.announce(c.claim);
        if not dblock.unfence(c.token) then
            update dblock.claims set fencer = dblock.fencer(token) where seq = claim_seq;
            return dblock.reply('Fenced', claim_seq);
        end if;
        c.token := dblock.new_token();
    end if;
    update dblock.claims set pods = its_pods, token = c.token, pods_at = clock_timestamp(),
        fencer = case when not renew then fencer end
    where seq = claim_seq;
    -- Status names the pods that have joined.
    if its_pods <> c.pods and its_pods || c.pods @> '[{"joined": true}]' then
        perform dblock.tell(c.claim, '{}', false);
    end if;
    if dblock.recovering() or dblock.in_conflict(c, false) then
        return dblock.reply('Recovering', claim_seq);
    end if;
    return dblock.reply('Granted', claim_seq);
end $$;

-- Puts back a hold that the cluster shows and the ledger lacks. It asks nobody:
-- the work is running, and the row keeps others out until it stops.
create or replace function dblock.reassert(me int, asked jsonb, its_token bigint, its_pods jsonb) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    perform dblock.enter(me);
    c := dblock.enqueue(me, asked);
    -- The token comes from an object that its owner can edit. One from the far
    -- future, or another claim's, must not spoil the ledger.
    if its_token not between 1 and (extract(epoch from clock_timestamp() + interval '1 day') * 1000000)::bigint
        or exists (select from dblock.claims where token = its_token and seq <> c.seq) then
        its_token := dblock.new_token();
    end if;
    update dblock.ledger set last_token = greatest(last_token, its_token);

    if c.state = 'waiting' then
        insert into dblock.fences (token) values (its_token) on conflict do nothing;
        perform dblock.hold(c.seq, its_token, its_pods);
        perform dblock.announce(asked);
    else
        if c.state = 'held' and its_token > c.token then
            perform dblock.unfence(c.token);
            insert into dblock.fences (token) values (its_token) on conflict do nothing;
            c.token := its_token;
        end if;
        update dblock.claims set pods = its_pods, token = c.token where seq = c.seq;
    end if;
    update dblock.claims set reasserted_at = clock_timestamp(), gaps = greatest(gaps, 1) where seq = c.seq;
    return dblock.reply('Granted', c.seq);
end $$;

-- Sets what the member alone knows about a hold.
create or replace function dblock.remark(me int, claim_seq bigint, its_note text, its_blocker text, its_gaps int) returns jsonb
language plpgsql as $$
declare
    changed jsonb;
begin
    perform dblock.enter(me);
    update dblock.claims set note = nullif(its_note, ''), blocker = nullif(its_blocker, ''), gaps = its_gaps
    where seq = claim_seq and member = me returning claim into strict changed;
    perform dblock.announce(changed);
    return dblock.reply('Noted', claim_seq);
end $$;

-- Newest wins: the policies Supersede and Replace.

-- Claims of one lock displace each other only within a line: one policy, on the same keys.
create or replace function dblock.line_of(claim jsonb) returns jsonb
language sql immutable as $$
    select jsonb_path_query_array(claim, '$.mutexes[*].key') || (claim #> '{newest,policy}')
$$;

-- When a claim was created, in seconds. A cluster whose clock is far ahead must not outrank the others for long.
create or replace function dblock.created(claim jsonb, queued_at timestamptz) returns bigint
language sql stable as $$
    select least((claim #>> '{newest,created}')::bigint, extract(epoch from queued_at)::bigint + 60)
$$;

-- The other claims of a claim's line that wait or hold, oldest first. Ties go by arrival,
-- and one that queues again after a turn arrived before any that it finds.
create or replace function dblock.kin(claim_seq bigint)
returns table (seq bigint, rank bigint, state text, mark text, older boolean)
language plpgsql stable as $$
#variable_conflict use_column
declare
    c dblock.claims;
begin
    select * into c from dblock.claims where seq = claim_seq;
    return query select o.seq, o.rank, o.state, o.mark,
        (dblock.created(o.claim, o.queued_at), not o.claim -> 'newest' ? 'rerun', o.queued_at, o.seq)
            < (dblock.created(c.claim, c.queued_at), not c.claim -> 'newest' ? 'rerun', c.queued_at, c.seq)
    from dblock.claims o
    where o.lock = c.lock and dblock.line_of(o.claim) = dblock.line_of(c.claim) and o.claim ? 'newest' and o.seq <> c.seq
        and o.state <> 'ended' and o.outcome is null and not o.claim ? 'dismissal'
    order by dblock.created(o.claim, o.queued_at), o.queued_at, o.seq;
end $$;

-- How a displaced claim knows the newer one.
create or replace function dblock.title(holder text, cluster_name text, displaced_seq bigint) returns text
language sql stable as $$
    select holder || case when m.cluster_name <> title.cluster_name then ' of cluster ' || title.cluster_name else '' end
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = displaced_seq
$$;

create or replace function dblock.title(newer_seq bigint, displaced_seq bigint) returns text
language sql stable as $$
    select dblock.title(c.claim ->> 'holder', m.cluster_name, displaced_seq)
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = newer_seq
$$;

-- Takes a waiter out of the queue for good. Its row stays, as a mark for its member to find.
create or replace function dblock.turn_away(claim_seq bigint, newer text) returns void
language plpgsql as $$
declare
    its_claim jsonb;
begin
    perform dblock.drop_wants(claim_seq);
    update dblock.claims
    set mark = 'Superseded', outcome = 'Superseded', displaced_by = newer, aside = true, aside_with_lock = false, paused = false, blocker = null
    where seq = claim_seq returning claim into its_claim;
    perform dblock.record(claim_seq, 'Superseded');
    perform dblock.tell(its_claim, array[claim_seq], false);
    perform dblock.announce(its_claim);
end $$;

-- Turns a waiter away if a newer claim of its line waits, holds or has held, and otherwise the
-- older waiters. It takes the best of their places, or a steady stream of newcomers would
-- keep the line at the back of the queue for ever. Returns the seq that it has then.
create or replace function dblock.supersede(me int, claim_seq bigint) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    newer text;
    other record;
    place bigint := claim_seq;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.mark is not null or dblock.done(c.claim) then
        return claim_seq;
    end if;
    for other in select seq from dblock.kin(claim_seq) where not older and rank <= c.rank loop
        newer := dblock.title(other.seq, claim_seq);
    end loop;
    newer := coalesce(newer, (
        select dblock.title(holder, cluster_name, claim_seq) from dblock.turns
        where lock = c.lock and line = dblock.line_of(c.claim) and created > dblock.created(c.claim, c.queued_at) and rank <= c.rank
        order by created desc limit 1));
    if newer is not null then
        perform dblock.turn_away(claim_seq, newer);
        return claim_seq;
    end if;

    for other in select seq, rank from dblock.kin(claim_seq)
        where older and rank >= c.rank and state = 'waiting' and not c.claim -> 'newest' ? 'rerun'
    loop
        perform dblock.turn_away(other.seq, dblock.title(claim_seq, other.seq));
        place := least(place, case when other.rank = c.rank then other.seq end);
    end loop;
    if place = claim_seq then
        return claim_seq;
    end if;
    update dblock.claims set seq = default where seq = place;
    perform dblock.drop_wants(claim_seq);
    delete from dblock.claims where seq = claim_seq;
    insert into dblock.claims (seq, member, claim, queued_at, aside) overriding system value values (place, me, c.claim, c.queued_at, true);
    return dblock.ask(me, c.claim);
end $$;

-- The older holder that a waiter under Replace may stop: one whose end would let it run.
create or replace function dblock.replaceable(claim_seq bigint, present int[]) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    holder bigint;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.claim #>> '{newest,policy}' <> 'Replace' or c.claim -> 'newest' ? 'rerun' or c.aside or c.paused
        or exists (select from dblock.kin(claim_seq) where mark is not null) then
        return null;
    end if;
    holder := (select seq from dblock.kin(claim_seq) where older and rank >= c.rank and state = 'held' limit 1);
    if holder is null or dblock.recovering() or dblock.rekeyed(c.claim) or dblock.may_run(claim_seq, present) or exists (
        select from dblock.wants w cross join lateral (
            select shared, cap from dblock.wants where key = w.key and held and seq <> holder
            union all select shared, cap from dblock.wants
            where key = w.key and not held and not dormant and member + 0 = any (present) and (rank, seq) < (w.rank, w.seq)) o
        where w.seq = claim_seq
        group by w.key, w.shared, w.cap
        having not w.shared or bool_or(not o.shared) or count(*) + 1 > least(min(o.cap), w.cap)) then
        return null;
    end if;
    return holder;
end $$;

-- Marks that holder, if there is one. It holds on until its member has proof that it has stopped.
create or replace function dblock.replace_holder(claim_seq bigint, present int[]) returns void
language plpgsql as $$
declare
    holder bigint := dblock.replaceable(claim_seq, present);
    its_claim jsonb;
begin
    update dblock.claims set mark = 'Replaced', displaced_by = dblock.title(claim_seq, holder) where seq = holder returning claim into its_claim;
    if found then
        perform dblock.tell(its_claim, '{}', false);
    end if;
end $$;

-- Waiters that keep their places while they can't run.

-- Takes a claim out of everybody's way, and ends its token if it has one. Like
-- dblock.release, it wakes nobody.
create or replace function dblock.step_aside(me int, claim_seq bigint, with_lock boolean, its_outcome text) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if c.mark = 'Superseded' and not c.claim ? 'dismissal' then
        return dblock.reply('Aside', claim_seq);
    elsif not dblock.vacate(claim_seq, its_outcome) then
        return dblock.reply('Fenced', claim_seq);
    end if;
    update dblock.claims
    set state = 'waiting', aside = true, aside_with_lock = with_lock, paused = false, mark = null, token = null, pods = '[]',
        blocker = null, fencer = null, note = null, gaps = 0, granted_at = null, pods_at = null, reasserted_at = null,
        slot = null, displaced_by = null, outcome = case when claim ? 'dismissal' then coalesce(outcome, its_outcome) end
    where seq = claim_seq;
    return dblock.reply('Aside', claim_seq);
end $$;

-- Gives waiters of one lock their wants back, all at once. One by one, the first
-- to return would pass the rest. told is any claim of that lock.
create or replace function dblock.requeue(seqs bigint[], told jsonb) returns void
language plpgsql as $$
declare
    keys text[];
    sharers bigint[];
begin
    with wanted as (
        insert into dblock.wants (seq, key, name, shared, cap, member, rank)
        select c.seq, w.*, c.member, c.rank from dblock.claims c, dblock.wants_of(c.claim) w where c.seq = any (seqs)
        returning seq, key, shared)
    select array_agg(distinct key), array_agg(distinct seq) filter (where shared) into keys, sharers from wanted;
    perform dblock.doze(seq) from unnest(sharers) seq;
    perform dblock.rouse_heads(told, keys);
end $$;

-- Returns to the queue all of a member's claims that stepped aside with the lock that this one comes through.
create or replace function dblock.bring_back(me int, asked jsonb) returns void
language plpgsql as $$
declare
    its_lock text := (asked ->> 'namespace') || '/' || (asked ->> 'lock');
    seqs bigint[];
begin
    with returned as (
        update dblock.claims set aside = false, aside_with_lock = false, paused = exists (select from dblock.pauses where lock = its_lock)
        where member = me and lock = its_lock and aside_with_lock
        returning seq, paused)
    select array_agg(seq) filter (where not paused) into seqs from returned;
    perform dblock.requeue(seqs, asked);
end $$;

-- Keeps the places of a member that resigns, apart from the claims that others see.
create or replace function dblock.leave_places(me int) returns void
language plpgsql as $$
begin
    with gone as (delete from dblock.claims where member = me returning *)
    insert into dblock.places
    select gone.seq, m.cluster, m.reference, gone.claim, gone.aside_with_lock, gone.queued_at from gone join dblock.members m on m.id = me;
end $$;

-- Gives a member that returns its places back.
create or replace function dblock.take_places(me int) returns void
language plpgsql as $$
begin
    with taken as (
        delete from dblock.places p using dblock.members m
        where m.id = me and (p.cluster, p.reference) = (m.cluster, m.reference) returning p.*)
    insert into dblock.claims (seq, member, claim, aside, aside_with_lock, queued_at) overriding system value
    select seq, me, claim, true, with_lock, queued_at from taken
    on conflict do nothing;
end $$;

-- Pausing one lock, in every cluster. Its waiters keep their seqs and lose their wants.

-- told is any claim of the waiters' lock.
create or replace function dblock.park(seqs bigint[], told jsonb) returns void
language plpgsql as $$
declare
    keys text[];
begin
    update dblock.claims set paused = true, blocker = null where seq = any (seqs);
    with dropped as (delete from dblock.wants where seq = any (seqs) returning key)
    select array_agg(distinct key) into keys from dropped;
    perform dblock.stir(key) from unnest(keys) key;
    perform dblock.rouse_heads(told, keys);
end $$;

-- What to tell members with, when a lock's waiters change together.
create or replace function dblock.sample(its_lock text, seqs bigint[]) returns jsonb
language sql stable as $$
    select coalesce((select claim from dblock.claims where seq = seqs[1]),
        jsonb_build_object('namespace', split_part(its_lock, '/', 1), 'lock', split_part(its_lock, '/', 2)))
$$;

-- Lets nobody new start through a lock, for so long or, given null, until it is resumed.
-- Pausing it again replaces the reason and the end.
create or replace function dblock.pause(namespace text, name text, reason text, lasts interval default null) returns void
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
    seqs bigint[];
begin
    lock table dblock.turnstile in exclusive mode;
    -- A pause outlasts its DBLock, so nothing else bounds their number.
    if (select count(*) from dblock.pauses where starts_with(lock, namespace || '/') and lock <> its_lock) >= 1000 then
        raise program_limit_exceeded using message = 'the namespace has 1,000 paused locks, which is the most';
    end if;
    insert into dblock.pauses values (its_lock, pause.reason, clock_timestamp(), clock_timestamp() + lasts)
    on conflict (lock) do update set reason = excluded.reason, until = excluded.until;
    seqs := array(select seq from dblock.claims where lock = its_lock and state = 'waiting' and not aside and not paused order by rank, seq);
    perform dblock.park(seqs, dblock.sample(its_lock, seqs));
    perform dblock.rouse(dblock.sample(its_lock, seqs), seqs);
end $$;

-- Puts back a pause that a cluster shows, unless the ledger knows of its end or of a later one. Returns whether it did.
create or replace function dblock.repause(namespace text, name text, reason text, began timestamptz, ends timestamptz) returns boolean
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
begin
    lock table dblock.turnstile in exclusive mode;
    if ends <= clock_timestamp() or began > clock_timestamp() + interval '1 day'
        or exists (select from dblock.pauses where lock = its_lock and since >= began)
        or exists (select from dblock.resumptions where lock = its_lock and at >= began) then
        return false;
    end if;
    perform dblock.pause(namespace, name, reason);
    update dblock.pauses set since = least(began, since), until = ends where lock = its_lock;
    return true;
exception when program_limit_exceeded then
    -- One namespace's pauses must not keep its member from serving the rest.
    return false;
end $$;

-- Returns whether the lock was paused.
create or replace function dblock.resume(namespace text, name text) returns boolean
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
    seqs bigint[];
begin
    lock table dblock.turnstile in exclusive mode;
    delete from dblock.pauses where lock = its_lock;
    if not found then
        return false;
    end if;
    insert into dblock.resumptions values (its_lock, clock_timestamp()) on conflict (lock) do update set at = excluded.at;
    delete from dblock.resumptions where lock in (
        select lock from dblock.resumptions where starts_with(lock, namespace || '/') order by at desc offset 1000);
    seqs := array(select seq from dblock.claims where lock = its_lock and state = 'waiting' and paused order by rank, seq);
    update dblock.claims set paused = false where seq = any (seqs);
    perform dblock.requeue(seqs, dblock.sample(its_lock, seqs));
    perform dblock.rouse(dblock.sample(its_lock, seqs), seqs);
    return true;
end $$;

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
        update dblock.claims set outcome = coalesce(outcome, its_outcome) where seq = claim_seq;
        return dblock.revoke(c, null);
    end if;
    if its_outcome is not null and (c.state in ('held', 'revoked') or c.state = 'waiting' and c.outcome is null) then
        perform dblock.record(claim_seq, its_outcome);
    end if;
    perform dblock.drop_wants(claim_seq);
    return true;
end $$;

-- Removes a member's own claim. It wakes nobody: the member announces once it
-- has dropped the advisory locks, which the next holder needs.
create or replace function dblock.finish(me int, claim_seq bigint, succeeded boolean, its_outcome text) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if succeeded and c.token is not null and c.claim ? 'once' then
        insert into dblock.successes
        values (dblock.once_key(c.claim), clock_timestamp() + make_interval(secs => (c.claim -> 'once' ->> 'retainSeconds')::bigint))
        on conflict (key) do update set expires_at = excluded.expires_at;
    end if;
    if not dblock.vacate(claim_seq, coalesce(its_outcome, case when c.token is null then null when succeeded then 'Succeeded' else 'Released' end)) then
        return dblock.reply('Fenced', claim_seq);
    end if;
    delete from dblock.claims where seq = claim_seq;
    return jsonb_build_object('verdict', 'Released');
end $$;

-- The same, for the first release's controllers, which name no outcome.
create or replace function dblock.release(me int, claim_seq bigint, succeeded boolean) returns jsonb
language plpgsql as $$
begin
    perform dblock.enter(me);
    return dblock.finish(me, claim_seq, succeeded, null);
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

-- The history of turns.

-- Adds a claim's turn, or its wait. An override, or an outcome that its member
-- gave while the hold was fenced, comes before its_outcome.
create or replace function dblock.record(claim_seq bigint, its_outcome text) returns void
language plpgsql as $$
begin
    insert into dblock.turns (lock, entity, holder, cluster, cluster_name, token, queued_at, granted_at, ended_at, outcome, displaced_by, line, created, rank)
    select coalesce(c.lock, ''), c.claim ->> 'id', coalesce(c.claim ->> 'holder', ''), m.cluster, m.cluster_name, c.token, c.queued_at, c.granted_at,
        clock_timestamp(), case when c.mark in ('ForceReleased', 'TakenOver') then c.mark else coalesce(c.outcome, its_outcome) end, c.displaced_by,
        case when c.token is not null then dblock.line_of(c.claim) end, dblock.created(c.claim, c.queued_at), c.rank
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = claim_seq;
end $$;

create or replace function dblock.pruning_due() returns boolean
language plpgsql as $$
begin
    return (select max(id) from dblock.turns) - (select pruned from dblock.ledger) >= 500
        or (select ended_at from dblock.turns order by id limit 1) < now() - interval '30 days';
end $$;

-- One small step, since grants wait for it: it looks at the locks of the next 1,000 turns, and at the oldest turns of all.
create or replace function dblock.prune() returns void
language plpgsql as $$
declare
    its_lock text;
    since bigint := (select pruned from dblock.ledger);
    upto bigint := (select max(id) from (select id from dblock.turns where id > since order by id limit 1000) step);
    surplus bigint;
begin
    for its_lock in select distinct lock from dblock.turns where id > since and id <= upto loop
        delete from dblock.turns where id = any (array(
            select id from dblock.turns where lock = its_lock order by lock desc, id desc offset 1000 limit 2000));
    end loop;
    update dblock.ledger set pruned = upto where upto is not null;
    if (select max(id) - min(id) from dblock.turns) >= 100000 then
        surplus := (select id from dblock.turns order by id desc offset 100000 limit 1);
    end if;
    delete from dblock.turns where id = any (array(
        select id from (select id, ended_at from dblock.turns order by id limit 2000) oldest
        where id <= surplus or ended_at < now() - interval '30 days'));
end $$;

-- A lock's latest turns, newest first.
create or replace function dblock.latest_turns(its_lock text, most int) returns jsonb
language plpgsql stable as $$
begin
    return (select jsonb_agg(t order by id desc) from (select * from dblock.turns where lock = its_lock order by lock desc, id desc limit most) t);
end $$;

create or replace view dblock.past as
select split_part(lock, '/', 1) as namespace,
    split_part(lock, '/', 2) as dblock,
    entity as id,
    holder,
    cluster_name as cluster,
    token,
    queued_at as queued,
    granted_at as granted,
    ended_at as ended,
    outcome,
    displaced_by
from dblock.turns
order by turns.id;

-- All of a member's pending calls, in one round trip and one commit. batch.go defines
-- the JSON of a request.

-- Answers a call as far as that takes no advisory lock. share is how many more
-- mutexes the claim's namespace may hold, or null.
create or replace function dblock.answer(me int, request jsonb, present int[], share int) returns jsonb
language plpgsql as $$
declare
    its_seq bigint := request ->> 'seq';
    asked jsonb := request -> 'claim';
    verdict text;
begin
    if asked ? 'newest' then
        -- A waiter that was superseded may have a new seq, which its member has yet to see.
        its_seq := coalesce((select seq from dblock.claims where member = me and ref = dblock.ref_of(asked)), its_seq);
    end if;
    case request ->> 'op'
    when 'acquire', 'enqueue' then
        its_seq := dblock.ask(me, asked);
        if asked ? 'newest' then
            its_seq := dblock.supersede(me, its_seq);
        end if;
        verdict := dblock.judge(its_seq, asked, present);
        if verdict = 'Waiting' and request ->> 'op' = 'acquire' and asked ? 'newest' then
            perform dblock.replace_holder(its_seq, present);
        end if;
        if verdict = 'Next' and request ? 'lacking' then
            perform dblock.name_blocker(its_seq, asked, request ->> 'blocker');
            return dblock.reply(verdict, its_seq);
        elsif verdict = 'Next' and request ->> 'op' = 'acquire' then
            if jsonb_array_length(asked -> 'mutexes') <= share is not false then
                return jsonb_build_object('verdict', 'Locking', 'seq', its_seq);
            end if;
            verdict := 'ShareFull';
        end if;
        perform dblock.unblame(its_seq, asked);
        return dblock.reply(verdict, its_seq);
    when 'release' then
        return dblock.finish(me, its_seq, request ? 'succeeded', request ->> 'outcome');
    when 'aside' then
        if request ? 'dismissal' then
            its_seq := coalesce(its_seq, dblock.ask(me, asked));
            update dblock.claims set claim = claim || jsonb_build_object('dismissal', request -> 'dismissal') where seq = its_seq and member = me;
        end if;
        return dblock.step_aside(me, its_seq, request ? 'withLock', request ->> 'outcome');
    when 'admit' then
        if request ? 'idle' then
            perform dblock.give_way(its_seq);
        end if;
        return dblock.admit(me, its_seq, request -> 'pods', request ? 'renew');
    when 'reassert' then
        its_seq := dblock.reassert(me, asked, coalesce((request ->> 'token')::bigint, 0), request -> 'pods') #>> '{row,seq}';
        update dblock.claims set slot = (request ->> 'slot')::int where seq = its_seq and request ? 'slot';
        return dblock.reply('Granted', its_seq);
    when 'raise' then
        return dblock.raise_limits(me, its_seq, asked -> 'mutexes');
    when 'remark' then
        return dblock.remark(me, its_seq, request ->> 'note', request ->> 'blocker', coalesce((request ->> 'gaps')::int, 0));
    when 'blame' then
        return dblock.blame(me, its_seq);
    when 'announce' then
        return jsonb_build_object('verdict', 'Announced');
    end case;
end $$;

-- Grants a claim that lacks only its advisory locks, if it has them or can take them.
create or replace function dblock.lock_and_hold(me int, claim_seq bigint, request jsonb) returns jsonb
language plpgsql as $$
declare
    locked boolean := request ->> 'locks' = 'spare';
begin
    if request ->> 'locks' = 'none' then
        locked := dblock.take_locks(me, request -> 'claim' -> 'mutexes');
    end if;
    if not locked then
        return dblock.blame(me, claim_seq);
    end if;
    perform dblock.hold(claim_seq, dblock.new_token(), request -> 'pods');
    return dblock.reply('Granted', claim_seq);
end $$;

-- Each call comes as bytes, so that text which the database can't store fails that
-- call alone. shares has the room of each namespace that has a limit.
create or replace function dblock.batch(me int, calls bytea[], shares jsonb) returns jsonb
language plpgsql as $$
declare
    present int[];
    counted int[];
    unsettled int[];
    sent bytea;
    request jsonb;
    reply jsonb;
    replies jsonb[] := '{}';
    -- The call may have changed the session's advisory locks.
    touched boolean;
    namespace text;
    mutexes int;
    changes jsonb[] := '{}';
    searched text[] := '{}';
    keys text[];
begin
    perform dblock.enter(me);
    present := dblock.present();
    unsettled := dblock.rejoining(me, present);
    counted := present || unsettled;
    foreach sent in array calls loop
        touched := false;
        begin
            request := convert_from(sent, 'UTF8');
            namespace := request -> 'claim' ->> 'namespace';
            mutexes := jsonb_array_length(request -> 'claim' -> 'mutexes');
            reply := dblock.answer(me, request, counted, (shares ->> namespace)::int);
            if reply ->> 'verdict' = 'Locking' then
                touched := true;
                reply := dblock.lock_and_hold(me, (reply ->> 'seq')::bigint, request);
                if reply ->> 'verdict' = 'Granted' then
                    shares := shares || jsonb_build_object(namespace, (shares ->> namespace)::int - mutexes);
                    changes := changes || request;
                    reply := reply || jsonb_build_object('yields', (
                        select member <> me from dblock.wants where key = request -> 'claim' -> 'mutexes' -> 0 ->> 'key'
                            and not held and not dormant and member + 0 = any (present) order by rank, seq limit 1));
                end if;
            elsif reply ->> 'verdict' in ('Released', 'Aside') then
                -- A SQL client that waits has the lock as soon as it is dropped, before a later call can try.
                if request ->> 'locks' = 'main' then
                    touched := true;
                    perform dblock.drop_locks(request -> 'claim' -> 'mutexes', mutexes);
                end if;
                if request ? 'held' then
                    shares := shares || jsonb_build_object(namespace, (shares ->> namespace)::int + mutexes);
                end if;
                -- Locks on a spare connection have yet to be dropped, so the member announces later.
                if request ->> 'locks' in ('main', 'none') then
                    changes := changes || request;
                end if;
            elsif reply ->> 'verdict' = 'Announced' then
                changes := changes || request;
            elsif reply ->> 'verdict' = 'Waiting' and unsettled <> '{}' then
                -- Their holders may have ended, and their waiters may never return.
                if exists (select from dblock.wants ours join dblock.wants theirs using (key)
                    where ours.seq = (reply #>> '{row,seq}')::bigint and theirs.member + 0 = any (unsettled)) then
                    reply := reply || '{"verdict": "Rejoining"}';
                end if;
            end if;
        exception when others then
            reply := jsonb_build_object('failure', jsonb_build_object('code', sqlstate, 'message', sqlerrm), 'touched', touched);
        end;
        replies := replies || reply;
    end loop;

    -- Only now, so as to search each queue once, and to wake nobody who has been granted.
    foreach request in array changes loop
        keys := '{}';
        if request ->> 'op' <> 'acquire' or request -> 'claim' @> '{"mutexes": [{"shared": true}]}' then
            keys := array(select key from dblock.wants_of(request -> 'claim') where key <> all (searched));
            searched := searched || keys;
        end if;
        perform dblock.tell(request -> 'claim', dblock.next_up(keys, present), request ? 'held');
    end loop;
    return jsonb_build_object('replies', replies, 'room', (select dblock.budget() - held from dblock.ledger));
end $$;

-- Upkeep, which every member does once a second on behalf of all.

-- An absence counts from when it was first seen, and never from before the
-- server started: the member may only have been waiting for it.
create or replace function dblock.observe_absences(present int[]) returns void
language plpgsql as $$
begin
    insert into dblock.absences
    select id, clock_timestamp() from dblock.members where id <> all (present)
    on conflict (member) do update set since = excluded.since where absences.since < pg_postmaster_start_time();
    -- It may have come and gone between two ticks of another member.
    if found then
        perform pg_notify('dblock', '{}');
    end if;
end $$;

create or replace function dblock.overdue(present int[]) returns setof dblock.claims
language plpgsql as $$
begin
    return query select c.* from dblock.absences a join dblock.claims c on c.member = a.member
    where c.state = 'held' and c.claim ? 'takeoverAfterSeconds' and a.member <> all (present)
        and a.since >= pg_postmaster_start_time()
        and clock_timestamp() >= a.since + make_interval(secs => (c.claim ->> 'takeoverAfterSeconds')::bigint);
end $$;

-- Holders that clash with an older one since a re-assertion. The pause lets
-- members first release rows that only came back because their release was lost.
create or replace function dblock.usurpers() returns setof dblock.claims
language plpgsql as $$
begin
    return query select * from dblock.claims c
    where c.seq = any (array(
            select seq from dblock.wants where held and key = any (array(
                select key from dblock.wants where seq = any (array(
                    select seq from dblock.claims where reasserted_at < clock_timestamp() - interval '3 seconds'))))))
        and case when c.state = 'held' and c.mark is null then dblock.in_conflict(c, true) else false end;
end $$;

create or replace function dblock.tidy(me int) returns void
language plpgsql as $$
declare
    present int[];
    c dblock.claims;
begin
    perform dblock.enter(me);
    present := dblock.present();
    perform dblock.observe_absences(present);
    perform dblock.tend_waits(me, present);
    for c in select * from dblock.claims where state = 'revoked' loop
        perform dblock.revoke(c, null);
    end loop;
    for c in select * from dblock.overdue(present) loop
        perform dblock.revoke(c, 'TakenOver');
    end loop;
    if exists (select from dblock.usurpers()) then
        perform dblock.give_way(seq) from dblock.claims where state = 'held' and dblock.idle(claim, pods);
    end if;
    for c in select * from dblock.usurpers() where not dblock.recovering() loop
        update dblock.claims set mark = 'Conflict' where seq = c.seq;
        perform dblock.announce(c.claim);
    end loop;
    perform dblock.resume(split_part(lock, '/', 1), split_part(lock, '/', 2)) from dblock.pauses where until <= now();
    if dblock.pruning_due() then
        perform dblock.prune();
    end if;
    delete from dblock.successes
    where key = any (array(select key from dblock.successes where expires_at < now() order by expires_at limit 1000));
end $$;

-- Does any upkeep that is due, and reports what no notification would: a dying
-- session sends none. Given keys, it sweeps: it names the member's waiters for them that
-- may run, may replace a holder or blame the wrong client, and the SQL clients that wait for its holds, and sums its rows up.
create or replace function dblock.upkeep(me int, keys text[]) returns jsonb
language plpgsql as $$
declare
    sweep boolean := keys is not null;
    present int[];
begin
    perform dblock.check_session(me);
    present := dblock.present();
    if exists (select from dblock.members m where id <> all (present) and not exists (
            select from dblock.absences where member = m.id and since >= pg_postmaster_start_time()))
        or dblock.waits_due(me, present) <> '{}'
        or exists (select from dblock.claims where state = 'revoked')
        or exists (select from dblock.overdue(present))
        or exists (select from dblock.usurpers())
        or exists (select from dblock.pauses where until <= now())
        or dblock.pruning_due()
        or exists (select from dblock.successes where expires_at < now()) then
        perform dblock.tidy(me);
    end if;
    return jsonb_build_object(
        'version', (select version from dblock.ledger),
        'now', clock_timestamp(),
        'present', present,
        'rejoining', dblock.rejoining(me, present),
        'members', (select count(*) from dblock.members),
        'read_only', current_setting('transaction_read_only')::boolean,
        'sql_waiters', case when sweep and (select held from dblock.ledger) > 0 then dblock.sql_waiters(me) end,
        'census', case when sweep then (
            select jsonb_build_object('seqs', coalesce(sum(seq), 0), 'granted', count(*) filter (where state <> 'waiting'))
            from dblock.claims where member = me) end,
        'recovering', dblock.recovering(),
        'room', (select least(16, dblock.budget() - held) from dblock.ledger),
        'marked', (select jsonb_agg(c) from dblock.claims c where member = me and mark is not null),
        'heads', case when sweep then dblock.misblamed(me) || array(
            select seq from dblock.claims
            where claim ? 'newest' and case when member = me and state = 'waiting' then dblock.replaceable(seq, present) is not null end) || array(
            select head from (select distinct head from unnest(keys) key, unnest(dblock.front(key, present, null)) head) front
            where (select case when member = me and blocker is null then dblock.may_run(seq, present) and not dblock.rekeyed(claim) end
                from dblock.claims where seq = head)) end);
end $$;

-- The same, for the first release's controllers, which name no keys.
create or replace function dblock.tick(me int, sweep boolean) returns jsonb
language plpgsql as $$
begin
    return dblock.upkeep(me, case when sweep then array(select distinct key from dblock.wants where not held and member = me) end);
end $$;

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
    if not found or (select split_part(history, '/', 1) from dblock.ledger) <> 'dblock.claims'::regclass::oid::text then
        raise 'this connection is no longer the member''s' using errcode = 'DL001';
    end if;
    live := dblock.live_bridges(me);
    if cardinality(live) + (not own)::int >= 16 then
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
            if clock_timestamp() > wanted.asked_at + interval '900ms' / 2 then
                return handed;
            end if;
            exit when first;
            looks := looks + 1;
            perform pg_sleep(0.001) where looks > 50;
        end loop;
        perform dblock.advisory('unlock', kept -> wanted.name);
        if clock_timestamp() > wanted.asked_at + interval '900ms' then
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
    -- A restore makes a new table.
    ledger oid := to_regclass('dblock.claims');
    seen bigint := -1;
    latest bigint;
    attended timestamptz := clock_timestamp();
begin
    commit;
    perform pg_advisory_unlock(1684171883, me) where not exists (select from dblock.members where id = me and pid is not null);
    perform set_config('application_name', current_setting('application_name') || ' bridge', false);
    -- It gives way to an upgrade or a restore, long before the server would look for a deadlock.
    set lock_timeout = '200ms';
    commit;
    raise info 'bridging';
    loop
        begin
            lock table dblock.bridges, dblock.carried in access share mode;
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

-- What a member does with the bridges that its predecessors left.

-- Counts a gap for each of an arriving member's holds that no bridge has kept whole, and
-- returns the others. One whose taking over was cut short may have gone with that session.
create or replace function dblock.inherit(me int, use_bridges boolean) returns bigint[]
language plpgsql as $$
declare
    whole bigint[];
    broken bigint[];
begin
    perform dblock.end_bridges(me, case when use_bridges then dblock.live_bridges(me) else '{}' end);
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

    set local lock_timeout = '900ms';
    for wanted in select * from unnest(asked) loop
        -- Before the bridge stops handing over, or this would wait in vain.
        exit when clock_timestamp() > wanted.asked_at + interval '900ms' / 3;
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
    c.paused
from (
    select seq, key, name, shared, cap, rank, held from dblock.wants
    union all
    select seq, m ->> 'key', m ->> 'name', m ? 'shared', (m ->> 'limit')::int, rank, false
    from dblock.claims, jsonb_array_elements(claim -> 'mutexes') m where paused) w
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
            'cluster', m.cluster, 'cluster_name', m.cluster_name, 'absent_since', dblock.absent_since(c.member)) order by s.position)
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
            union select rank, seq from dblock.claims where lock = its_lock and state = 'waiting' and not aside) waiter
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
        'pause', (select to_jsonb(p) from dblock.pauses p where lock = its_lock));
end $$;
$sql$;
    -- The functions that any role may call. With absent_since among them, a grant
    -- of select on dblock.locks is all that a reader needs.
    open_to_all constant name[] := '{key, fence, absent_since}';

    applied int := 0;
    its_owner oid;
    known_functions oid[];
    known_relations oid[];
    added record;
    member_role text;
    blockers text;
begin
    for attempt in 1 .. 3 loop
        begin
            set local search_path = pg_catalog, pg_temp;
            -- One installer at a time. Waiting for this lock holds up no member.
            set local lock_timeout = '4000ms';
            perform pg_advisory_xact_lock(1684171885, 0);

            -- A query of the catalog sees what the last installer committed, where
            -- to_regclass could answer from this backend's cache.
            if not exists (select from pg_namespace where nspname = 'dblock') then
                create schema dblock;
            end if;
            select relowner into its_owner from pg_class where relnamespace = 'dblock'::regnamespace and relname = 'ledger';
            if found then
                if (select version from dblock.ledger) > 5 then
                    return;
                elsif not exists (select from pg_tables where schemaname = 'dblock' and tablename = 'routines') then
                    -- The first release kept no record of its one step.
                    applied := 1;
                elsif exists (select from dblock.routines r, (
-- Digests of the ledger's functions and of its views, as the catalog has them.
-- They hold no oid, so a dump and restore keeps them. The search path must be
-- pg_catalog alone, since it decides which names are printed with their schema.
select
    (select sha256(convert_to(coalesce(string_agg(definition, e'\n' order by definition collate "C"), ''), 'UTF8'))
    from (select row(proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
            prosrc, provolatile, proisstrict, prosecdef, proconfig)::text as definition
        from pg_proc where pronamespace = 'dblock'::regnamespace) each_function) as functions,
    (select sha256(convert_to(coalesce(string_agg(relname || pg_get_viewdef(oid), e'\n' order by relname), ''), 'UTF8'))
    from pg_class where relnamespace = 'dblock'::regnamespace and relkind = 'v') as views

                    ) live where r.revision > 7 or (r.revision, r.functions, r.views) = (7, live.functions, live.views)) then
                    return;
                else
                    -- If the functions are not as recorded, an older dump may have been restored
                    -- over this ledger, and the record of steps can't be trusted either.
                    select coalesce(max(step), 1) into applied from dblock.migrations
                    where exists (select from dblock.routines r join (
-- Digests of the ledger's functions and of its views, as the catalog has them.
-- They hold no oid, so a dump and restore keeps them. The search path must be
-- pg_catalog alone, since it decides which names are printed with their schema.
select
    (select sha256(convert_to(coalesce(string_agg(definition, e'\n' order by definition collate "C"), ''), 'UTF8'))
    from (select row(proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
            prosrc, provolatile, proisstrict, prosecdef, proconfig)::text as definition
        from pg_proc where pronamespace = 'dblock'::regnamespace) each_function) as functions,
    (select sha256(convert_to(coalesce(string_agg(relname || pg_get_viewdef(oid), e'\n' order by relname), ''), 'UTF8'))
    from pg_class where relnamespace = 'dblock'::regnamespace and relkind = 'v') as views

                        ) live using (functions));
                end if;

                if not pg_has_role(its_owner, 'usage') then
                    raise 'only role %, which owns the ledger, or a superuser can upgrade it', its_owner::regrole
                        using errcode = 'insufficient_privilege';
                end if;
                -- What an administrator adds must belong to the ledger's owner too, or the
                -- owner could not replace it in the next upgrade.
                if has_schema_privilege(its_owner, 'dblock', 'create') then
                    begin
                        perform set_config('role', pg_get_userbyid(its_owner), true);
                    exception when insufficient_privilege then
                        -- From PostgreSQL 16 a role can have another's rights and not be allowed to become it.
                        null;
                    end;
                end if;
                -- No member changes a row while the tables and functions change.
                set local lock_timeout = '1000ms';
                lock table dblock.turnstile in exclusive mode;
            end if;

            -- Members and fenced transactions queue behind a wait for a table, so give up soon.
            set local lock_timeout = '200ms';
            known_functions := array(select oid from pg_proc where pronamespace = 'dblock'::regnamespace);
            known_relations := array(select oid from pg_class where relnamespace = 'dblock'::regnamespace);
            for i in applied + 1 .. cardinality(steps) loop
                execute steps[i];
            end loop;
            execute definitions;

            -- PostgreSQL lets anyone call a new function. One that was there before keeps
            -- the rights that it had, which an administrator may have narrowed.
            for added in select oid::regprocedure as signature, proname from pg_proc
                where pronamespace = 'dblock'::regnamespace and oid <> all (known_functions)
            loop
                execute format(case when added.proname = any (open_to_all)
                    then 'grant execute on routine %s to public' else 'revoke all on routine %s from public' end, added.signature);
            end loop;
            -- Whoever may use an object of the first release may use the new ones of its kind.
            -- That keeps a backup role working, and members whose rights come through groups.
            for added in
                select acl.privilege_type, 'routine ' || p.oid::regprocedure as object, acl.grantee
                from pg_proc p, pg_proc model, aclexplode(coalesce(model.proacl, acldefault('f', model.proowner))) acl
                where p.pronamespace = 'dblock'::regnamespace and p.oid <> all (known_functions)
                    and model.oid = any (known_functions) and model.proname = 'arrive'
                union all
                select acl.privilege_type, c.oid::regclass::text, acl.grantee
                from pg_class c join pg_class model using (relnamespace, relkind), aclexplode(model.relacl) acl
                where c.relnamespace = 'dblock'::regnamespace and c.oid <> all (known_relations)
                    and model.oid = any (known_relations) and model.relname in ('claims', 'claims_seq_seq')
            loop
                execute format('grant %s on %s to %s', added.privilege_type, added.object,
                    case when added.grantee = 0 then 'public' else added.grantee::regrole::text end);
            end loop;
            -- A member role is one that was granted functions, and may add claims.
            for member_role in select distinct acl.grantee::regrole::text
                from pg_proc p, aclexplode(p.proacl) acl
                where p.pronamespace = 'dblock'::regnamespace
                    and case when acl.grantee <> 0 then has_table_privilege(acl.grantee, 'dblock.claims', 'insert') end
            loop
                execute format($sql$
grant select, insert, update, delete on all tables in schema dblock to %1$s;
grant execute on all routines in schema dblock to %1$s;
$sql$, member_role);
            end loop;

            insert into dblock.migrations (step) select generate_series(1, cardinality(steps)) on conflict do nothing;
            delete from dblock.routines;
            insert into dblock.routines (revision, functions, views) select 7, live.functions, live.views from (
-- Digests of the ledger's functions and of its views, as the catalog has them.
-- They hold no oid, so a dump and restore keeps them. The search path must be
-- pg_catalog alone, since it decides which names are printed with their schema.
select
    (select sha256(convert_to(coalesce(string_agg(definition, e'\n' order by definition collate "C"), ''), 'UTF8'))
    from (select row(proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
            prosrc, provolatile, proisstrict, prosecdef, proconfig)::text as definition
        from pg_proc where pronamespace = 'dblock'::regnamespace) each_function) as functions,
    (select sha256(convert_to(coalesce(string_agg(relname || pg_get_viewdef(oid), e'\n' order by relname), ''), 'UTF8'))
    from pg_class where relnamespace = 'dblock'::regnamespace and relkind = 'v') as views

            ) live;
            return;
        exception when lock_not_available or deadlock_detected then
            select string_agg(who, ', ' order by who) into blockers from (
                select distinct coalesce('pid ' || l.pid || coalesce(' (' || nullif(a.application_name, '') || ')', ''), 'a prepared transaction') as who
                from pg_locks l left join pg_stat_activity a on a.pid = l.pid
                where l.granted and l.pid is distinct from pg_backend_pid()
                    and l.database = (select oid from pg_database where datname = current_database())
                    and (l.locktype = 'advisory' and (l.classid, l.objsubid) = (1684171885, 2)
                        or l.relation in (select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace where n.nspname = 'dblock')
                        and not exists (select from pg_locks presence where presence.pid = l.pid and presence.locktype = 'advisory'
                            and (presence.classid, presence.objsubid, presence.mode) = (1684171883, 2, 'ExclusiveLock')))
                order by who limit 5) others;
            -- A member that read a table and then waited for the turnstile is through in a moment.
            exit when blockers is not null;
        end;
    end loop;
    raise 'the upgrade gave way to a transaction that is using the ledger: %', coalesce(blockers, 'pid unknown')
        using errcode = 'lock_not_available', hint = 'Nothing was changed. Run this again once that transaction has ended.';
end $upgrade$;

grant select, insert, update, delete on all tables in schema dblock to "MEMBER_ROLE";
grant execute on all routines in schema dblock to "MEMBER_ROLE";
commit;
