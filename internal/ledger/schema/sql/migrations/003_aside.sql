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

-- For dblock.blame_client and dblock.rekeyed.
create index if not exists claims_blocked on dblock.claims (seq) where blocker is not null;
create index if not exists claims_entity on dblock.claims (lock, coalesce(claim ->> 'id', '')) where state in ('held', 'revoked');
