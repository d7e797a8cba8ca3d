alter table dblock.claims
    -- Why a waiter is out of the order: Paused, LockUnusable, NotReady or TurnedAway. See routines/52_inactive.sql.
    add column if not exists inactive text,
    -- Its work has started, in this turn or an earlier one.
    add column if not exists begun boolean not null default false,
    -- It came while another claim with its once key was waiting or holding.
    add column if not exists duplicate boolean not null default false,
    -- Its first seq, if that has changed.
    add column if not exists arrival bigint,
    -- On a hold: the seq of the latest waiter to ask whether it is live, and of the latest that was told yes. See dblock.busy.
    add column if not exists asked_by bigint not null default 0,
    add column if not exists live_for bigint not null default 0;

-- It has left, and its row stays only because its inactive waiters keep their places.
alter table dblock.members add column if not exists resigned boolean not null default false;

-- These were stuck and dormant. See routines/35_blocked.sql.
alter table dblock.wants
    add column if not exists blocked_here boolean not null default false,
    add column if not exists blocked_elsewhere boolean not null default false;

-- The routines define this view again. Dropping it would lose the rights that readers have on it.
create or replace view dblock.locks as
select null::text as mutex, null::text collate "C" as key, null::text as mode, null::int as "limit", null::text as state,
    null::text as holder, null::text as namespace, null::text as dblock, null::text as cluster, null::bigint as token,
    null::bigint as priority, null::timestamptz as since, null::timestamptz as controller_absent_since,
    null::text as waits_for, null::text as note, null::int as slot, null::boolean as paused;

do $$
begin
    if to_regclass('dblock.places') is null then
        return;
    end if;
    insert into dblock.members (cluster, reference, cluster_name, resigned, settled, awaited_until)
    select distinct cluster, reference, '', true, true, '-infinity'::timestamptz from dblock.places
    on conflict do nothing;
    insert into dblock.claims (seq, member, claim, aside, aside_with_lock, queued_at) overriding system value
    select p.seq, m.id, p.claim, true, p.with_lock, p.queued_at from dblock.places p join dblock.members m using (cluster, reference)
    on conflict do nothing;
    drop table dblock.places;

    update dblock.claims set mark = nullif(mark, 'Superseded'), inactive = case
        when mark = 'Superseded' or claim ? 'dismissal' then 'TurnedAway'
        when aside_with_lock then 'LockUnusable'
        when aside then 'NotReady'
        else 'Paused' end
    where aside or paused;
    update dblock.claims set begun = true where state <> 'waiting' and claim ->> 'kind' = 'Run';
    update dblock.wants set blocked_here = stuck, blocked_elsewhere = dormant where stuck or dormant;
end $$;

alter table dblock.claims drop column if exists aside, drop column if exists aside_with_lock, drop column if exists paused;
alter table dblock.wants drop column if exists stuck, drop column if exists dormant;

create index if not exists wants_unblocked on dblock.wants (key, rank, seq) where not held and not blocked_elsewhere;
create index if not exists wants_blocked on dblock.wants (key, member, rank, seq) where blocked_here;
create index if not exists claims_unusable on dblock.claims (member, lock) where inactive = 'LockUnusable';
create index if not exists claims_once on dblock.claims (left(claim #>> '{once,key}', 200)) where claim ? 'once';
-- For dblock.to_decide_again and dblock.deadlock.
create index if not exists claims_impatient on dblock.claims (seq) where state = 'waiting' and inactive is null and claim ? 'whenBusy';
create index if not exists claims_nested on dblock.claims (seq) where state = 'waiting' and inactive is null and claim ? 'within';
-- The rows that another member may have changed.
drop index if exists dblock.claims_marked;
create index if not exists claims_news on dblock.claims (member) where mark is not null or displaced_by is not null or asked_by > live_for;

drop function if exists
    dblock.stuck_on(jsonb, int, bigint, bigint), dblock.doze(bigint), dblock.stir(text),
    dblock.ask(int, jsonb), dblock.judge(bigint, jsonb, int[]),
    dblock.step_aside(int, bigint, boolean, text), dblock.requeue(bigint[], jsonb), dblock.park(bigint[], jsonb),
    dblock.leave_places(int), dblock.take_places(int),
    dblock.created(jsonb, timestamptz), dblock.kin(bigint), dblock.turn_away(bigint, text), dblock.supersede(int, bigint),
    dblock.finish(int, bigint, boolean, text), dblock.raise_limits(int, bigint, jsonb),
    dblock.record_let_in(int, bigint, jsonb, jsonb), dblock.annotate_hold(int, bigint, text, text, int);
