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
