alter table dblock.ledger
    drop column if exists expected,
    -- The members that the latest loss took, and that have yet to come back. See dblock.expect.
    add column if not exists lost_members jsonb not null default '[]';
drop function if exists dblock.expect(int, int, boolean);
