-- Newest wins: the policies Supersede and Replace.

-- Claims of one lock displace each other only within a line: one policy, on the same keys.
create or replace function dblock.line_of(claim jsonb) returns jsonb
language sql immutable as $$
    select jsonb_path_query_array(claim, '$.mutexes[*].key') || (claim #> '{newest,policy}')
$$;

-- When a claim was created, in seconds. A cluster whose clock is far ahead must not outrank the others for long.
create or replace function dblock.created(claim jsonb, queued_at timestamptz) returns bigint
language sql stable as $$
    select least((claim #>> '{newest,created}')::bigint, extract(epoch from queued_at)::bigint + 60)
$$;

-- The other claims of a claim's line that wait or hold, oldest first. Ties go by arrival,
-- and one that queues again after a turn arrived before any that it finds.
create or replace function dblock.kin(claim_seq bigint)
returns table (seq bigint, rank bigint, state text, mark text, older boolean)
language plpgsql stable as $$
#variable_conflict use_column
declare
    c dblock.claims;
begin
    select * into c from dblock.claims where seq = claim_seq;
    return query select o.seq, o.rank, o.state, o.mark,
        (dblock.created(o.claim, o.queued_at), not o.claim -> 'newest' ? 'rerun', o.queued_at, o.seq)
            < (dblock.created(c.claim, c.queued_at), not c.claim -> 'newest' ? 'rerun', c.queued_at, c.seq)
    from dblock.claims o
    where o.lock = c.lock and dblock.line_of(o.claim) = dblock.line_of(c.claim) and o.claim ? 'newest' and o.seq <> c.seq
        and o.state <> 'ended' and o.outcome is null and not o.claim ? 'dismissal'
    order by dblock.created(o.claim, o.queued_at), o.queued_at, o.seq;
end $$;

-- How a displaced claim knows the newer one.
create or replace function dblock.title(holder text, cluster_name text, displaced_seq bigint) returns text
language sql stable as $$
    select holder || case when m.cluster_name <> title.cluster_name then ' of cluster ' || title.cluster_name else '' end
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = displaced_seq
$$;

create or replace function dblock.title(newer_seq bigint, displaced_seq bigint) returns text
language sql stable as $$
    select dblock.title(c.claim ->> 'holder', m.cluster_name, displaced_seq)
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = newer_seq
$$;

-- Takes a waiter out of the queue for good. Its row stays, as a mark for its member to find.
create or replace function dblock.turn_away(claim_seq bigint, newer text) returns void
language plpgsql as $$
declare
    its_claim jsonb;
begin
    perform dblock.drop_wants(claim_seq);
    update dblock.claims
    set mark = 'Superseded', outcome = 'Superseded', displaced_by = newer, aside = true, aside_with_lock = false, paused = false, blocker = null
    where seq = claim_seq returning claim into its_claim;
    perform dblock.record(claim_seq, 'Superseded');
    perform dblock.tell(its_claim, array[claim_seq], false);
    perform dblock.announce(its_claim);
end $$;

-- Turns a waiter away if a newer claim of its line waits, holds or has held, and otherwise the
-- older waiters. It takes the best of their places, or a steady stream of newcomers would
-- keep the line at the back of the queue for ever. Returns the seq that it has then.
create or replace function dblock.supersede(me int, claim_seq bigint) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    newer text;
    other record;
    place bigint := claim_seq;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.mark is not null or dblock.done(c.claim) then
        return claim_seq;
    end if;
    for other in select seq from dblock.kin(claim_seq) where not older and rank <= c.rank loop
        newer := dblock.title(other.seq, claim_seq);
    end loop;
    newer := coalesce(newer, (
        select dblock.title(holder, cluster_name, claim_seq) from dblock.turns
        where lock = c.lock and line = dblock.line_of(c.claim) and created > dblock.created(c.claim, c.queued_at) and rank <= c.rank
        order by created desc limit 1));
    if newer is not null then
        perform dblock.turn_away(claim_seq, newer);
        return claim_seq;
    end if;

    for other in select seq, rank from dblock.kin(claim_seq)
        where older and rank >= c.rank and state = 'waiting' and not c.claim -> 'newest' ? 'rerun'
    loop
        perform dblock.turn_away(other.seq, dblock.title(claim_seq, other.seq));
        place := least(place, case when other.rank = c.rank then other.seq end);
    end loop;
    if place = claim_seq then
        return claim_seq;
    end if;
    update dblock.claims set seq = default where seq = place;
    perform dblock.drop_wants(claim_seq);
    delete from dblock.claims where seq = claim_seq;
    insert into dblock.claims (seq, member, claim, queued_at, aside) overriding system value values (place, me, c.claim, c.queued_at, true);
    return dblock.ask(me, c.claim);
end $$;

-- The older holder that a waiter under Replace may stop: one whose end would let it run.
create or replace function dblock.replaceable(claim_seq bigint, present int[]) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    holder bigint;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.claim #>> '{newest,policy}' <> 'Replace' or c.claim -> 'newest' ? 'rerun' or c.aside or c.paused
        or exists (select from dblock.kin(claim_seq) where mark is not null) then
        return null;
    end if;
    holder := (select seq from dblock.kin(claim_seq) where older and rank >= c.rank and state = 'held' limit 1);
    if holder is null or dblock.recovering() or dblock.rekeyed(c.claim) or dblock.may_run(claim_seq, present) or exists (
        select from dblock.wants w cross join lateral (
            select shared, cap from dblock.wants where key = w.key and held and seq <> holder
            union all select shared, cap from dblock.wants
            where key = w.key and not held and not dormant and member + 0 = any (present) and (rank, seq) < (w.rank, w.seq)) o
        where w.seq = claim_seq
        group by w.key, w.shared, w.cap
        having not w.shared or bool_or(not o.shared) or count(*) + 1 > least(min(o.cap), w.cap)) then
        return null;
    end if;
    return holder;
end $$;

-- Marks that holder, if there is one. It holds on until its member has proof that it has stopped.
create or replace function dblock.replace_holder(claim_seq bigint, present int[]) returns void
language plpgsql as $$
declare
    holder bigint := dblock.replaceable(claim_seq, present);
    its_claim jsonb;
begin
    update dblock.claims set mark = 'Replaced', displaced_by = dblock.title(claim_seq, holder) where seq = holder returning claim into its_claim;
    if found then
        perform dblock.tell(its_claim, '{}', false);
    end if;
end $$;
