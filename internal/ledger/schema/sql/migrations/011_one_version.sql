-- From here on dblock.ledger.version is the number of the last migration. It is 1 in every older ledger.
drop table if exists dblock.migrations, dblock.routines;
-- A digest of the functions as the last migration left them. See fingerprint.sql.
alter table dblock.ledger add column if not exists fingerprint bytea;

alter table dblock.members
    drop column if exists settled_at,
    -- The ledger's version when the member last arrived. If that is not the current one, it has yet to be upgraded.
    add column if not exists version int not null default 1;

drop function if exists
    dblock.acquire(int, jsonb, jsonb, boolean),
    dblock.release(int, bigint, boolean),
    dblock.admit(int, bigint, jsonb, boolean),
    dblock.reassert(int, jsonb, bigint, jsonb),
    dblock.remark(int, bigint, text, text, int),
    dblock.blame(int, bigint),
    dblock.tick(int, boolean),
    dblock.protocol_of(jsonb, jsonb),
    dblock.stated_protocol(),
    dblock.check_protocol(int),
    dblock.arrive(int, text),
    dblock.inherit(int, boolean);
