-- Migration 011 drops both of these tables.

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
