-- See routines/72_bridge.sql. No bridge outlives the server's process, so these are unlogged.
create unlogged table if not exists dblock.bridges (
    -- Negative. While it lives, its session has the advisory lock of this number in the class for presence.
    id int primary key,
    member int not null,
    pid int not null,
    -- Goes up with each change of its rows in dblock.carried, which it reads only then.
    changes bigint not null default 0
);

-- The advisory locks that bridges are to keep: one row for each mutex of each hold.
create unlogged table if not exists dblock.carried (
    seq bigint not null,
    key text collate "C" not null,
    shared boolean not null,
    bridge int not null,
    -- The pid of the session that is taking it over, and since when.
    taker int,
    asked_at timestamptz,
    primary key (seq, key)
);
create index if not exists carried_bridge on dblock.carried (bridge, seq, key);

-- Which of its cluster's leaders last left in good order, if none has arrived since.
alter table dblock.members add column if not exists left_in_term bigint;
