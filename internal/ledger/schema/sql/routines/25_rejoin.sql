-- A controller has a member for each reference, and their sessions come back one by one.
-- So each waits a moment for its siblings, after it has settled and after one has gone,
-- before it passes their waiters. One that keeps failing before it settles gains no time by that.

create or replace function dblock.absent_siblings(me int, present int[]) returns int[]
language plpgsql as $$
begin
    return array(
        select other.id from dblock.members m join dblock.members other using (cluster)
        where m.id = me and other.id <> all (present));
end $$;

-- Those whose waiters the member must not pass yet. One that has arrived may have yet to settle.
create or replace function dblock.rejoining(me int, present int[]) returns int[]
language plpgsql as $$
begin
    return array(
        select other.id from dblock.members m join dblock.members other using (cluster)
        where m.id = me and other.id <> me and coalesce(other.awaited_until > clock_timestamp(), other.id <> all (present))
        order by 1);
end $$;

-- Starts the wait afresh, for a member that may have been away with them.
create or replace function dblock.await_siblings(me int, present int[]) returns void
language plpgsql as $$
declare
    absent int[] := dblock.absent_siblings(me, present);
begin
    update dblock.members set awaited_until = clock_timestamp() + interval '{{rejoin}}'
    where id = any (absent) and awaited_until is distinct from '-infinity';
end $$;

-- Those whose wait has yet to start, or has run out. Only a settled member is the judge of that.
create or replace function dblock.waits_due(me int, present int[]) returns int[]
language plpgsql as $$
declare
    absent int[] := dblock.absent_siblings(me, present);
begin
    return array(
        select id from dblock.members
        where id = any (absent) and (awaited_until is null or isfinite(awaited_until) and awaited_until <= clock_timestamp())
            and (select awaited_until is null from dblock.members where id = me));
end $$;

create or replace function dblock.tend_waits(me int, present int[]) returns void
language plpgsql as $$
declare
    due int[] := dblock.waits_due(me, present);
begin
    update dblock.members
    set awaited_until = case when awaited_until is null then clock_timestamp() + interval '{{rejoin}}' else '-infinity' end
    where id = any (due);
end $$;
