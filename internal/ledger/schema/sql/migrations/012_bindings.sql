-- Locks, as NAMESPACE/NAME, that a cluster has moved to another database. See routines/58_move.sql.
create table if not exists dblock.moves (
    lock text not null,
    cluster text not null,
    cluster_name text not null,
    -- The new database's address, for people.
    destination text not null,
    primary key (lock, cluster)
);

-- For dblock.rekeyed.
create index if not exists claims_keys on dblock.claims (lock, (claim ->> 'keyDigest')) where state in ('held', 'revoked');
drop index if exists dblock.claims_entity;
