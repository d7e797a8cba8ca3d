-- Migration 011 drops this column.
alter table dblock.members add column if not exists settled_at timestamptz;
