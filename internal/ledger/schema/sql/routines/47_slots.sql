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

-- Gives a hold the higher limits that its own lock has by now. Its keys stay the same.
create or replace function dblock.raise_limits(me int, claim_seq bigint, mutexes jsonb) returns jsonb
language plpgsql as $$
declare
    raised jsonb;
begin
    update dblock.claims set claim = jsonb_set(claim, '{mutexes}', mutexes) where seq = claim_seq and member = me
    returning claim into strict raised;
    update dblock.wants w set cap = now.cap from dblock.wants_of(raised) now where w.seq = claim_seq and w.key = now.key collate "C";
    perform dblock.announce(raised);
    return dblock.reply('Noted', claim_seq);
end $$;
