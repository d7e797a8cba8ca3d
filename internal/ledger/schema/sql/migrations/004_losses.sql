alter table dblock.ledger
    -- The server's start, as last seen. A disk snapshot changes nothing else.
    add column if not exists started timestamptz,
    -- How many members there were before the latest loss, if it took some of them.
    add column if not exists expected int not null default 0;
update dblock.ledger set started = pg_postmaster_start_time() where started is null and history is not null;
