-- The ledger is the record of who holds and who waits. It outlives the
-- connections that hold the advisory locks.

create table dblock.ledger (
    only_row boolean primary key default true check (only_row),
    -- Only a controller of this version works here.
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
