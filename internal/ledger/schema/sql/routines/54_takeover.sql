-- takeoverAfterSeconds. A hold is taken over only by a waiter that could then run.

-- The holds that may be taken over. A member that has yet to arrive at this version of the ledger
-- is absent because it is shut out, so its cluster may be alive and its holders running.
-- One that has left for another ledger, or has yet to come to this copy, may be at work elsewhere.
create or replace function dblock.overdue(present int[]) returns setof dblock.claims
language plpgsql as $$
begin
    return query select c.* from dblock.absences a join dblock.claims c on c.member = a.member
    where c.state = 'held' and c.claim ? 'takeoverAfterSeconds' and a.member <> all (present)
        and exists (select from dblock.members m join dblock.ledger using (version) where m.id = a.member)
        and not dblock.elsewhere(a.member)
        and a.since >= pg_postmaster_start_time()
        and clock_timestamp() >= a.since + make_interval(secs => (c.claim ->> 'takeoverAfterSeconds')::bigint);
end $$;

-- The fewest of those whose end would let a waiter run. It is empty if there are not enough, or if it needs none.
create or replace function dblock.to_take_over(claim_seq bigint, present int[]) returns bigint[]
language plpgsql as $$
declare
    needed bigint[] := array(select seq from dblock.overdue(present));
    leaving bigint[];
    holder bigint;
begin
    if needed = '{}' or dblock.recovering() then
        return '{}';
    end if;
    needed := array(select unnest(needed) intersect select unnest(dblock.holders_in_way(claim_seq, present, null, 0)) order by 1 desc);
    leaving := array(select seq from dblock.claims where state = 'revoked');
    if needed = '{}' or not dblock.would_run(claim_seq, present, leaving || needed) then
        return '{}';
    end if;
    foreach holder in array needed loop
        if dblock.would_run(claim_seq, present, leaving || array_remove(needed, holder)) then
            needed := array_remove(needed, holder);
        end if;
    end loop;
    return needed;
end $$;

-- Returns whether it took any over.
create or replace function dblock.take_over_for(claim_seq bigint, present int[]) returns boolean
language plpgsql as $$
declare
    holders bigint[] := dblock.to_take_over(claim_seq, present);
begin
    if holders <> '{}' then
        perform dblock.revoke(c, 'TakenOver') from dblock.claims c where seq = any (holders);
    end if;
    return holders <> '{}';
end $$;
