-- What a cluster's lock has left for other keys or another database. See routines/58_move.sql.
create table if not exists dblock.moves (
    -- An advisory key; the NAMESPACE/NAME of a lock that has left the database; or that name with the keys that the lock had.
    key text collate "C" not null,
    cluster text not null,
    lock text not null,
    cluster_name text not null,
    reference text not null,
    -- The keys that the lock has now.
    new_keys text[] not null,
    -- The new database's address. It is empty if only the keys have changed.
    destination text not null,
    primary key (key, cluster, lock)
);
create index if not exists moves_lock on dblock.moves (lock);

-- For dblock.rekeyed.
create index if not exists claims_keys on dblock.claims (lock, (claim ->> 'lockKeys')) where state in ('held', 'revoked');
drop index if exists dblock.claims_entity;

-- Its Secret leads elsewhere now, and its session stays only for its holds.
alter table dblock.members add column if not exists retired boolean not null default false;
