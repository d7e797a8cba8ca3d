-- When its latest session settled, or null if that never did. See dblock.rejoining.
alter table dblock.members add column if not exists settled_at timestamptz;
