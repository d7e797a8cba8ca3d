alter table dblock.ledger
    drop column if exists expected,
    -- The members that the latest loss took, and that have yet to come back. See dblock.expect.
    add column if not exists lost_members jsonb not null default '[]',
    -- What dblock.origin returned, as last seen.
    add column if not exists origin text;
drop function if exists dblock.expect(int, int, boolean);

-- Has one row, which is never changed. So its xmin changes only if the ledger's data is loaded again.
create table if not exists dblock.first_row ();
insert into dblock.first_row select where not exists (select from dblock.first_row);

-- Without this the next member would take the migration for a restore. If the oid in the history is out of date, there has been one.
update dblock.ledger
set origin = (select oid from pg_database where datname = current_database()) || '/' || (select string_agg(xmin::text, '/') from dblock.first_row)
where origin is null and split_part(history, '/', 1) = 'dblock.claims'::regclass::oid::text;

-- The ledger's origin when the member last arrived, or null once it has left for another ledger.
alter table dblock.members add column if not exists origin text, drop column if exists retired;
update dblock.members set origin = (select origin from dblock.ledger) where origin is null;
