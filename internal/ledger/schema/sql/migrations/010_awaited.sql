-- Until when its cluster's other members wait for it to come back. It is null while its
-- session is settled, and -infinity once one of them has waited in vain. See dblock.rejoining.
alter table dblock.members add column if not exists awaited_until timestamptz;
