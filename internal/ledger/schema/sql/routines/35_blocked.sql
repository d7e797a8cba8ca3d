-- Keeps the search for a shared mutex's next holder short, however many of its waiters are shut
-- out of some other mutex. It is an index, and no state: such a waiter is still in the order.

-- A holder, or an earlier waiter of its own member, shuts this want out. Unlike
-- another member's waiter, neither can stop counting while its row stays.
create or replace function dblock.pinned(its_key text, is_shared boolean, me int, its_rank bigint, its_seq bigint) returns boolean
language plpgsql stable as $$
begin
    if is_shared then
        return exists (select from dblock.wants where key = its_key and held and not shared)
            or (select (rank, seq) < (its_rank, its_seq) from dblock.wants
                where key = its_key and not held and not shared and member + 0 = me order by rank, seq limit 1) is true;
    end if;
    return exists (select from dblock.wants where key = its_key and held)
        or (select (rank, seq) < (its_rank, its_seq) from dblock.wants
            where member = me and key = its_key and not held order by rank, seq limit 1) is true;
end $$;

-- A mutex that a waiter is pinned on, if it has another that is shared. Its want for that one
-- is then blocked_here, and those for the shared ones are blocked_elsewhere.
create or replace function dblock.blocked_on(asked jsonb, me int, its_rank bigint, its_seq bigint) returns text
language plpgsql stable as $$
declare
    shared_ones int := jsonb_array_length(jsonb_path_query_array(asked, '$.mutexes[*].shared'));
    w record;
begin
    if shared_ones > 0 then
        for w in select key, shared from dblock.wants_of(asked) where shared_ones > shared::int order by shared, key loop
            if dblock.pinned(w.key, w.shared, me, its_rank, its_seq) then
                return w.key;
            end if;
        end loop;
    end if;
    return null;
end $$;

create or replace function dblock.note_blocked(claim_seq bigint) returns void
language plpgsql as $$
declare
    blocked_on text := (select dblock.blocked_on(claim, member, rank, seq) from dblock.claims where seq = claim_seq);
begin
    update dblock.wants set blocked_here = (key = blocked_on) is true, blocked_elsewhere = (shared and key <> blocked_on) is true
    where seq = claim_seq and (blocked_here, blocked_elsewhere) <> ((key = blocked_on) is true, (shared and key <> blocked_on) is true);
end $$;

-- Looks again at those who are blocked on a mutex that a claim has left. Once one of
-- them is still pinned there, so are all of its member's that come after it.
create or replace function dblock.recheck_blocked(its_key text) returns void
language plpgsql as $$
declare
    its_member int := 0;
    w dblock.wants;
begin
    loop
        select * into w from dblock.wants where key = its_key and blocked_here and member > its_member order by member, rank, seq limit 1;
        exit when not found;
        if dblock.pinned(w.key, w.shared, w.member, w.rank, w.seq) then
            its_member := w.member;
        else
            perform dblock.note_blocked(w.seq);
        end if;
    end loop;
end $$;
