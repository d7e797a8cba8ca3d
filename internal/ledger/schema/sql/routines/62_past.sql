-- The history of turns.

-- Adds a claim's turn, or its wait. An override, or an outcome that its member
-- gave while the hold was fenced, comes before its_outcome.
create or replace function dblock.record(claim_seq bigint, its_outcome text) returns void
language plpgsql as $$
begin
    insert into dblock.turns (lock, entity, holder, cluster, cluster_name, token, queued_at, granted_at, ended_at, outcome, displaced_by, line, created, rank)
    select coalesce(c.lock, ''), c.claim ->> 'id', coalesce(c.claim ->> 'holder', ''), m.cluster, m.cluster_name, c.token, c.queued_at, c.granted_at,
        clock_timestamp(), case when c.mark in ('ForceReleased', 'TakenOver') then c.mark else coalesce(c.outcome, its_outcome) end, c.displaced_by,
        case when c.token is not null then dblock.line_of(c.claim) end, (c.claim #>> '{newest,created}')::bigint, c.rank
    from dblock.claims c join dblock.members m on m.id = c.member where c.seq = claim_seq;
end $$;

create or replace function dblock.pruning_due() returns boolean
language plpgsql as $$
begin
    return (select max(id) from dblock.turns) - (select pruned from dblock.ledger) >= 500
        or (select ended_at from dblock.turns order by id limit 1) < now() - interval '{{history_age}}';
end $$;

-- One small step, since grants wait for it: it looks at the locks of the next 1,000 turns, and at the oldest turns of all.
create or replace function dblock.prune() returns void
language plpgsql as $$
declare
    its_lock text;
    since bigint := (select pruned from dblock.ledger);
    upto bigint := (select max(id) from (select id from dblock.turns where id > since order by id limit 1000) step);
    surplus bigint;
begin
    for its_lock in select distinct lock from dblock.turns where id > since and id <= upto loop
        delete from dblock.turns where id = any (array(
            select id from dblock.turns where lock = its_lock order by lock desc, id desc offset {{history_each}} limit 2000));
    end loop;
    update dblock.ledger set pruned = upto where upto is not null;
    if (select max(id) - min(id) from dblock.turns) >= {{history_all}} then
        surplus := (select id from dblock.turns order by id desc offset {{history_all}} limit 1);
    end if;
    delete from dblock.turns where id = any (array(
        select id from (select id, ended_at from dblock.turns order by id limit 2000) oldest
        where id <= surplus or ended_at < now() - interval '{{history_age}}'));
end $$;

-- A lock's latest turns, newest first.
create or replace function dblock.latest_turns(its_lock text, most int) returns jsonb
language plpgsql stable as $$
begin
    return (select jsonb_agg(t order by id desc) from (select * from dblock.turns where lock = its_lock order by lock desc, id desc limit most) t);
end $$;

create or replace view dblock.past as
select split_part(lock, '/', 1) as namespace,
    split_part(lock, '/', 2) as dblock,
    entity as id,
    holder,
    cluster_name as cluster,
    token,
    queued_at as queued,
    granted_at as granted,
    ended_at as ended,
    outcome,
    displaced_by
from dblock.turns
order by turns.id;
