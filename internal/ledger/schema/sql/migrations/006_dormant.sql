-- A waiter that is shut out of one mutex (stuck) is left out of the search for who
-- is next on its shared ones (dormant). Migration 016 renames both.
alter table dblock.wants
    add column if not exists stuck boolean not null default false,
    add column if not exists dormant boolean not null default false;
create index if not exists wants_awake on dblock.wants (key, rank, seq) where not held and not dormant;
create index if not exists wants_stuck on dblock.wants (key, member, rank, seq) where stuck;
create index if not exists wants_own on dblock.wants (member, key, rank, seq) where not held;
