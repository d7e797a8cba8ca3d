begin;
create schema if not exists dblock;

-- The ledger is the record of who holds and who waits. It outlives the
-- connections that hold the advisory locks.

create table dblock.ledger (
    only_row boolean primary key default true check (only_row),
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
    -- The claim as its member sent it: Claim in claim.go.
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

-- Members, their presence, and the history of the server.
--
-- dblock reserves three classes of two-int advisory keys: 1684171883 ('dblk')
-- for presence, the next for fenced transactions, and the next for installing.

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

create or replace function dblock.check_session(me int) returns void
language plpgsql as $$
begin
    if not exists (select from dblock.members where id = me and pid = pg_backend_pid()) then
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

-- After a change of history, nothing starts until every known member has put
-- back the holds that were lost, or has had 30 seconds to.
create or replace function dblock.recovering() returns boolean
language plpgsql as $$
begin
    return exists (select from dblock.ledger where recovered_at > clock_timestamp() - interval '30 seconds')
        and exists (select from dblock.members where not settled);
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

-- Makes this connection the member's only session. Its commit also waits for
-- the standby to have all that an earlier session wrote and got no answer to.
create or replace function dblock.arrive(me int, name text) returns jsonb
language plpgsql as $$
declare
    now_history text := dblock.history();
    mine uuid := gen_random_uuid();
begin
    begin
        set local lock_timeout = '1s';
        perform pg_advisory_lock(1684171883, me);
    exception when lock_not_available then
        raise 'another session has the member''s presence' using errcode = 'DL002';
    end;
    set local lock_timeout = '4s';
    lock table dblock.turnstile in exclusive mode;

    update dblock.ledger
    set history = now_history, recovered_at = case when history is not null then clock_timestamp() end
    where history is distinct from now_history;
    if found then
        update dblock.members set settled = false, pid = null;
    end if;
    -- The server reuses pids.
    update dblock.members set pid = null where pid = pg_backend_pid();
    update dblock.members set pid = pg_backend_pid(), session = mine, cluster_name = name where id = me;
    delete from dblock.absences where member = me;
    update dblock.claims set gaps = gaps + 1 where member = me and state = 'held';
    update dblock.claims set blocker = null where member = me and blocker is not null;
    return jsonb_build_object('ledger', (select id from dblock.ledger), 'session', mine,
        'budget', dblock.budget(), 'now', clock_timestamp());
end $$;

create or replace function dblock.settle(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.members set settled = true where id = me and not settled;
end $$;

-- Forgets a member that has nothing, so that no recovery waits for it.
create or replace function dblock.resign(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    delete from dblock.members where id = me and not exists (select from dblock.claims where member = me);
end $$;

-- The grant rule. In all of it, the waiters of absent members don't count.
--
-- To find an earlier waiter, it fetches the first and compares. An index scan
-- for (rank, seq) < (a, b) stops only at the next rank, so it reads the whole queue.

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
                    where key = w.key and not held and not shared and member = any (present) order by rank, seq limit 1) then
                return true;
            end if;
        elsif exists (select from dblock.wants where key = w.key and held)
            or (select (rank, seq) < (w.rank, w.seq) from dblock.wants
                where key = w.key and not held and member = any (present) order by rank, seq limit 1) then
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
        where key = w.key and not held and member = any (present) order by rank, seq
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
begin
    if dblock.shut_out(claim_seq, present) then
        return false;
    end if;
    return not exists (select from dblock.wants w where seq = claim_seq
        and case when shared then not dblock.has_room(w, present) else false end);
end $$;

-- The waiters worth waking for one key. It may name one that can't run yet. It
-- stops at 32, because each of their grants wakes the next.
create or replace function dblock.heads(its_key text, present int[]) returns bigint[]
language plpgsql stable as $$
declare
    heads bigint[] := '{}';
    taken int;
    lowest int;
    exclusive boolean;
    waiter record;
begin
    select count(*), min(cap), bool_or(not shared) into taken, lowest, exclusive
    from dblock.wants where key = its_key and held;
    if exclusive or taken >= lowest then
        return heads;
    end if;
    for waiter in select seq, shared, cap from dblock.wants
        where key = its_key and not held and member = any (present) order by rank, seq
    loop
        if not dblock.shut_out(waiter.seq, present) then
            if waiter.shared and dblock.reserves(waiter.seq, present) then
                taken := taken + 1;
                lowest := least(lowest, waiter.cap);
                exit when taken > lowest;
            end if;
            heads := heads || waiter.seq;
        end if;
        exit when not waiter.shared or cardinality(heads) = 32;
    end loop;
    return heads;
end $$;

-- Null for a claim that may run any number of times. The mutexes are part of
-- it, so it reaches no further than they do.
create or replace function dblock.once_key(claim jsonb) returns text
language sql stable as $$
    select 'once:' || encode(sha256(convert_to(
        string_agg(m ->> 'key', ' ' order by m ->> 'key' collate "C") || '/' || (claim -> 'once' ->> 'key'), 'UTF8')), 'hex')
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
declare
    present int[] := dblock.present();
    heads bigint[] := '{}';
begin
    for i in 0 .. jsonb_array_length(claim -> 'mutexes') - 1 loop
        heads := heads || dblock.heads(claim -> 'mutexes' -> i ->> 'key', present);
    end loop;
    if claim ? 'once' then
        heads := heads || dblock.heads(dblock.once_key(claim), present);
    end if;
    if cardinality(heads) > 1 then
        -- A notification has 8,000 bytes at most.
        heads := array(select distinct head from unnest(heads) head order by head limit 256);
    end if;
    perform dblock.tell(claim, heads, released);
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

-- Names the oldest other session that has one of these advisory keys, if any does.
create or replace function dblock.sql_client(keys text[]) returns text
language plpgsql as $$
begin
    return (
        select 'pid ' || l.pid || coalesce(' (' || nullif(a.application_name, '') || ')', '')
        from pg_locks l left join pg_stat_activity a on a.pid = l.pid
        where l.locktype = 'advisory' and l.granted and l.pid <> pg_backend_pid()
            and l.database = (select oid from pg_database where datname = current_database())
            and case l.objsubid
                when 1 then (l.classid::bigint << 32 | l.objid::bigint)::text
                else l.classid::int || ',' || l.objid::int end = any (keys)
        order by a.backend_start limit 1);
end $$;

create or replace function dblock.fencer(token bigint) returns text
language sql as $$
    select coalesce(dblock.sql_client(array['1684171884,' || token % 2147483648]), 'pid unknown')
$$;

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
begin
    with dropped as (delete from dblock.wants where seq = claim_seq returning held)
    select count(*) filter (where held) into freed from dropped;
    update dblock.ledger set held = held - freed where freed > 0;
end $$;

-- Enters a claim, or brings a waiting one up to date. It keeps its place.
create or replace function dblock.enqueue(me int, asked jsonb) returns dblock.claims
language plpgsql as $$
declare
    c dblock.claims;
    before jsonb;
begin
    select * into c from dblock.claims where member = me and ref = dblock.ref_of(asked);
    if not found then
        insert into dblock.claims (member, claim) values (me, asked) returning * into c;
    elsif c.state = 'waiting' and c.claim <> asked then
        before := c.claim;
        perform dblock.drop_wants(c.seq);
        update dblock.claims set claim = asked, blocker = null where seq = c.seq returning * into c;
    else
        return c;
    end if;
    insert into dblock.wants (seq, key, name, shared, cap, member, rank)
    select c.seq, w.*, me, c.rank from dblock.wants_of(asked) w;
    perform dblock.announce(asked);
    if before is not null then
        perform dblock.announce(before);
    end if;
    return c;
end $$;

create or replace function dblock.hold(claim_seq bigint, its_token bigint, its_pods jsonb) returns void
language plpgsql as $$
declare
    taken int;
    granted jsonb;
begin
    update dblock.wants set held = true where seq = claim_seq;
    get diagnostics taken = row_count;
    update dblock.ledger set held = held + taken;
    update dblock.claims
    set state = 'held', token = its_token, pods = its_pods, blocker = null,
        granted_at = clock_timestamp(), pods_at = clock_timestamp()
    where seq = claim_seq returning claim into granted;
    if granted @> '{"mutexes": [{"shared": true}]}' then
        perform dblock.announce(granted);
    else
        perform dblock.tell(granted, '{}', false);
    end if;
end $$;

-- Queues a claim and says how it stands. If it is next, and the caller has its
-- advisory locks (locked), it is granted, with its_pods recorded.
create or replace function dblock.acquire(me int, asked jsonb, its_pods jsonb, locked boolean) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    perform dblock.enter(me);
    c := dblock.enqueue(me, asked);
    if c.state <> 'waiting' then
        raise 'the claim was granted already';
    end if;
    if asked ? 'once' and exists (
        select from dblock.successes where key = dblock.once_key(asked) and expires_at > clock_timestamp()) then
        return dblock.reply('Done', c.seq);
    end if;
    if not dblock.may_run(c.seq, dblock.present()) then
        update dblock.claims set blocker = null where seq = c.seq and blocker is not null;
        return dblock.reply('Waiting', c.seq);
    end if;
    if dblock.recovering() then
        return dblock.reply('Recovering', c.seq);
    end if;
    if (select held from dblock.ledger) + jsonb_array_length(asked -> 'mutexes') > dblock.budget() then
        return dblock.reply('BudgetFull', c.seq);
    end if;
    if not locked then
        -- The caller's next commit flushes this one too.
        set local synchronous_commit = off;
        return dblock.reply('Next', c.seq);
    end if;
    perform dblock.hold(c.seq, dblock.new_token(), its_pods);
    return dblock.reply('Granted', c.seq);
end $$;

-- Records which plain SQL client keeps the claim from its advisory locks.
create or replace function dblock.blame(me int, claim_seq bigint) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
    client text;
begin
    perform dblock.check_session(me);
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    client := coalesce(dblock.sql_client(array(select key from dblock.wants where seq = claim_seq)), c.blocker, 'pid unknown');
    if client is distinct from c.blocker then
        perform dblock.enter(me);
        update dblock.claims set blocker = client where seq = claim_seq;
        perform dblock.announce(c.claim);
    end if;
    return dblock.reply('SQLClient', claim_seq);
end $$;

-- Whether the claim and other holders break the rule, as only lost commits can
-- make them. With older_only, it counts the holders that were granted before it.
create or replace function dblock.in_conflict(c dblock.claims, older_only boolean) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dblock.wants w
        join dblock.wants h on h.key = w.key and h.held and h.seq <> w.seq
        join dblock.claims other on other.seq = h.seq
        where w.seq = c.seq and (not older_only or other.token < c.token)
        group by w.key, w.shared, w.cap
        having not w.shared or bool_or(not h.shared) or count(*) + 1 > least(min(h.cap), w.cap));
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
    return drained;
end $$;

-- Removes a member's own claim. It wakes nobody: the member announces once it
-- has dropped the advisory locks, which the next holder needs.
create or replace function dblock.release(me int, claim_seq bigint, succeeded boolean) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    perform dblock.enter(me);
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if succeeded and c.token is not null and c.claim ? 'once' then
        insert into dblock.successes
        values (dblock.once_key(c.claim), clock_timestamp() + make_interval(secs => (c.claim -> 'once' ->> 'retainSeconds')::bigint))
        on conflict (key) do update set expires_at = excluded.expires_at;
    end if;
    if c.state in ('held', 'revoked') and not dblock.unfence(c.token) then
        if not dblock.revoke(c, null) then
            return dblock.reply('Fenced', claim_seq);
        end if;
    end if;
    perform dblock.drop_wants(claim_seq);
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

-- Upkeep, which every member does once a second on behalf of all.

-- An absence counts from when it was first seen, and never from before the
-- server started: the member may only have been waiting for it.
create or replace function dblock.observe_absences(present int[]) returns void
language plpgsql as $$
begin
    insert into dblock.absences
    select id, clock_timestamp() from dblock.members where id <> all (present)
    on conflict (member) do update set since = excluded.since where absences.since < pg_postmaster_start_time();
end $$;

create or replace function dblock.overdue(present int[]) returns setof dblock.claims
language sql as $$
    select c.* from dblock.absences a join dblock.claims c on c.member = a.member
    where c.state = 'held' and c.claim ? 'takeoverAfterSeconds' and a.member <> all (present)
        and a.since >= pg_postmaster_start_time()
        and clock_timestamp() >= a.since + make_interval(secs => (c.claim ->> 'takeoverAfterSeconds')::bigint)
$$;

-- Holders that clash with an older one since a re-assertion. The pause lets
-- members first release rows that only came back because their release was lost.
create or replace function dblock.usurpers() returns setof dblock.claims
language sql as $$
    select * from dblock.claims c
    where c.seq = any (array(
            select seq from dblock.wants where held and key = any (array(
                select key from dblock.wants where seq = any (array(
                    select seq from dblock.claims where reasserted_at < clock_timestamp() - interval '3 seconds'))))))
        and case when c.state = 'held' and c.mark is null then dblock.in_conflict(c, true) else false end
$$;

create or replace function dblock.tidy(me int) returns void
language plpgsql as $$
declare
    present int[];
    c dblock.claims;
begin
    perform dblock.enter(me);
    present := dblock.present();
    perform dblock.observe_absences(present);
    for c in select * from dblock.claims where state = 'revoked' loop
        perform dblock.revoke(c, null);
    end loop;
    for c in select * from dblock.overdue(present) loop
        perform dblock.revoke(c, 'TakenOver');
    end loop;
    for c in select * from dblock.usurpers() where not dblock.recovering() loop
        update dblock.claims set mark = 'Conflict' where seq = c.seq;
        perform dblock.announce(c.claim);
    end loop;
    delete from dblock.successes
    where key = any (array(select key from dblock.successes where expires_at < now() order by expires_at limit 1000));
end $$;

-- Does any upkeep that is due, and reports what no notification would: a dying
-- session sends none. With sweep, it also names the member's waiters that may run.
create or replace function dblock.tick(me int, sweep boolean) returns jsonb
language plpgsql as $$
declare
    present int[];
begin
    perform dblock.check_session(me);
    present := dblock.present();
    if exists (select from dblock.members m where id <> all (present) and not exists (
            select from dblock.absences where member = m.id and since >= pg_postmaster_start_time()))
        or exists (select from dblock.claims where state = 'revoked')
        or exists (select from dblock.overdue(present))
        or exists (select from dblock.usurpers())
        or exists (select from dblock.successes where expires_at < now()) then
        perform dblock.tidy(me);
    end if;
    return jsonb_build_object(
        'version', (select version from dblock.ledger),
        'now', clock_timestamp(),
        'present', present,
        'recovering', dblock.recovering(),
        'room', (select least(16, dblock.budget() - held) from dblock.ledger),
        'marked', (select jsonb_agg(c) from dblock.claims c where member = me and mark is not null),
        'heads', case when sweep then array(
            select distinct head
            from (select distinct key from dblock.wants where not held and member = me) queue,
                unnest(case when not exists (select from dblock.wants where key = queue.key and held and not shared)
                    then dblock.heads(queue.key, present) end) head) end);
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
    c.note
from dblock.wants w
join dblock.claims c on c.seq = w.seq
join dblock.members m on m.id = c.member
where w.key not like 'once:%'
order by w.key, w.held desc, w.rank, w.seq;

create or replace function dblock.entries(seqs bigint[]) returns jsonb
language plpgsql as $$
begin
    return (
        select jsonb_agg(to_jsonb(c) - 'pods' || jsonb_build_object(
            'cluster', m.cluster, 'cluster_name', m.cluster_name, 'absent_since', dblock.absent_since(c.member)) order by s.position)
        from unnest(seqs) with ordinality s (seq, position)
        join dblock.claims c on c.seq = s.seq
        join dblock.members m on m.id = c.member);
end $$;

-- All who hold or want one of keys, or who came through the lock NAMESPACE/NAME:
-- its mutexes may have been edited since, or depend on an id. Those who hold what
-- its first waiters want count too.
create or replace function dblock.describe(keys text[], its_lock text, most int) returns jsonb
language plpgsql as $$
declare
    queue bigint[] := array(
        select seq from (
            select rank, seq from dblock.wants where key = any (keys) and not held
            union select rank, seq from dblock.claims where lock = its_lock and state = 'waiting') waiter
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
        'queue', dblock.entries(queue[:most]), 'waiting', cardinality(queue));
end $$;

-- Any role that can connect may derive keys and fence. The rest is the owner's.
revoke all on all functions in schema dblock from public;
grant usage on schema dblock to public;
grant execute on function dblock.key(text, text), dblock.fence(bigint) to public;
-- So that a grant of select on dblock.locks is all that a reader needs.
grant execute on function dblock.absent_since(int) to public;

insert into dblock.ledger (version) values (1);

grant select, insert, update, delete on all tables in schema dblock to "MEMBER_ROLE";
grant execute on all functions in schema dblock to "MEMBER_ROLE";
commit;
