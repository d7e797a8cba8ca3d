-- Newest wins: the policies Supersede and Replace.

-- Claims of one lock displace each other only within a line: one policy, on the same keys.
create or replace function dblock.line_of(claim jsonb) returns jsonb
language sql immutable as $$
    select jsonb_path_query_array(claim, '$.mutexes[*].key') || (claim #> '{newest,policy}')
$$;

-- Whether a was created after b, by their clusters' clocks. A cluster whose clock is far ahead must not outrank another.
-- So between two clusters, a's time is not believed if it alone was over a minute ahead of the database's when it queued.
create or replace function dblock.created_later(a bigint, a_queued timestamptz, b bigint, b_queued timestamptz, one_cluster boolean) returns boolean
language sql stable as $$
    select a > b and (one_cluster or a <= extract(epoch from a_queued) + 60 or b > extract(epoch from b_queued) + 60)
$$;

-- The other claims of a claim's line that wait or hold, oldest first. Where their times of creation don't say
-- which is older, arrival does, and one that queues again after a turn arrived before any that it finds.
-- A duplicate of the claim's own work is no rival. A waiter displaces nobody if it is a duplicate or can't run.
create or replace function dblock.rivals(claim_seq bigint)
returns table (seq bigint, rank bigint, state text, mark text, displaces boolean, done boolean, older boolean)
language plpgsql stable as $$
#variable_conflict use_column
declare
    c dblock.claims;
    created bigint;
begin
    select * into c from dblock.claims where seq = claim_seq;
    created := c.claim #>> '{newest,created}';
    return query select o.seq, o.rank, o.state, o.mark,
        o.state <> 'waiting' or not o.duplicate and o.inactive is null and not dblock.done(o.claim), dblock.done(o.claim), case
        when dblock.created_later(created, c.queued_at, (o.claim #>> '{newest,created}')::bigint, o.queued_at, o.member = c.member) then true
        when dblock.created_later((o.claim #>> '{newest,created}')::bigint, o.queued_at, created, c.queued_at, o.member = c.member) then false
        else (not o.claim -> 'newest' ? 'rerun', coalesce(o.arrival, o.seq)) < (not c.claim -> 'newest' ? 'rerun', coalesce(c.arrival, c.seq)) end
    from dblock.claims o
    where o.lock = c.lock and dblock.line_of(o.claim) = dblock.line_of(c.claim) and o.claim ? 'newest' and o.seq <> c.seq
        and o.state <> 'ended' and o.outcome is null and o.inactive is distinct from 'TurnedAway'
        and (o.claim #>> '{once,key}' = c.claim #>> '{once,key}') is not true
    order by (o.claim #>> '{newest,created}')::bigint, coalesce(o.arrival, o.seq);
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

-- Names a newer claim of the waiter's line that waits, holds or has held, if there is one.
create or replace function dblock.newer_than(claim_seq bigint) returns text
language plpgsql stable as $$
declare
    c dblock.claims;
    its_created bigint;
    newer text;
    other record;
begin
    select * into c from dblock.claims where seq = claim_seq;
    its_created := c.claim #>> '{newest,created}';
    for other in select seq from dblock.rivals(claim_seq) where not older and rank <= c.rank and displaces loop
        newer := dblock.title(other.seq, claim_seq);
    end loop;
    return coalesce(newer, (
        select dblock.title(holder, cluster_name, claim_seq) from dblock.turns
        where lock = c.lock and line = dblock.line_of(c.claim) and created > its_created and rank <= c.rank
            and dblock.created_later(created, queued_at, its_created, c.queued_at, cluster = (select m.cluster from dblock.members m where m.id = c.member))
        order by created desc limit 1));
end $$;

-- Turns the older waiters away. The newcomer takes the best of their places, or a steady stream of
-- newcomers would keep the line at the back of the queue for ever. Returns the seq that it has then.
create or replace function dblock.supersede_older(me int, claim_seq bigint) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    other record;
    place bigint := claim_seq;
begin
    select * into c from dblock.claims where seq = claim_seq;
    for other in select seq, rank from dblock.rivals(claim_seq) where older and rank >= c.rank and state = 'waiting' and not done loop
        perform dblock.turn_away(other.seq, 'Superseded', dblock.title(claim_seq, other.seq));
        perform dblock.tell(c.claim, array[other.seq], false);
        place := least(place, case when other.rank = c.rank then other.seq end);
    end loop;
    if place <> claim_seq then
        update dblock.claims set seq = default where seq = place;
        perform dblock.drop_wants(claim_seq);
        delete from dblock.claims where seq = claim_seq;
        insert into dblock.claims (seq, member, claim, queued_at, arrival, inactive) overriding system value
        values (place, me, c.claim, c.queued_at, coalesce(c.arrival, c.seq), 'NotReady');
        perform dblock.enqueue(me, c.claim);
    end if;
    return place;
end $$;

-- The older holder that a waiter under Replace may stop: one whose end would let it run.
create or replace function dblock.replaceable(claim_seq bigint, present int[]) returns bigint
language plpgsql as $$
declare
    c dblock.claims;
    holder bigint;
begin
    select * into c from dblock.claims where seq = claim_seq;
    if c.claim #>> '{newest,policy}' <> 'Replace' or c.inactive is not null or not dblock.newcomer(claim_seq)
        or exists (select from dblock.rivals(claim_seq) where mark is not null) then
        return null;
    end if;
    holder := (select seq from dblock.rivals(claim_seq) where older and rank >= c.rank and state = 'held' limit 1);
    if holder is null or dblock.recovering() or dblock.rekeyed(c.claim)
        or dblock.would_run(claim_seq, present, '{}') or not dblock.would_run(claim_seq, present, array[holder]) then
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
