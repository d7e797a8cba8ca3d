-- Semaphores as pools.

-- The lowest number that no other holder has, on any of the claim's mutexes with a limit.
create or replace function dblock.free_slot(claim_seq bigint) returns int
language plpgsql stable as $$
declare
    taken int[] := array(
        select (select slot from dblock.claims where seq = other.seq) from dblock.wants other
        where other.held and other.seq <> claim_seq and other.key = any (array(
            select key from dblock.wants where seq = claim_seq and cap is not null)));
begin
    return (select min(slot) from (select generate_series(0, cardinality(taken)) except select unnest(taken)) free (slot));
end $$;
