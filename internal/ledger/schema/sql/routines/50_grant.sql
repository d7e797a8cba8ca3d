-- Queueing, granting and admitting pods.

create or replace function dblock.reply(verdict text, claim_seq bigint) returns jsonb
language plpgsql as $$
begin
    return jsonb_build_object('verdict', verdict, 'row', (select to_jsonb(c) from dblock.claims c where seq = claim_seq));
end $$;

create or replace function dblock.drop_wants(claim_seq bigint) returns void
language plpgsql as $$
declare
    freed int;
    keys text[];
begin
    with dropped as (delete from dblock.wants where seq = claim_seq returning key, held)
    select count(*) filter (where held), array_agg(key) into freed, keys from dropped;
    if freed > 0 then
        update dblock.ledger set held = held - freed;
        if exists (select from dblock.carried where seq = claim_seq) then
            perform dblock.uncarry(array[claim_seq]);
        end if;
    end if;
    perform dblock.recheck_blocked(key) from unnest(keys) key;
end $$;

-- Enters a claim, or brings a waiting one up to date and makes it active. It keeps its place. One that was turned away stays so.
create or replace function dblock.enqueue(me int, asked jsonb) returns dblock.claims
language plpgsql as $$
declare
    c dblock.claims;
    before jsonb;
    blocked_on text;
begin
    select * into c from dblock.claims where member = me and ref = dblock.ref_of(asked);
    if not found then
        insert into dblock.claims (member, claim) values (me, asked) returning * into c;
    elsif (c.claim -> 'name', c.claim -> 'owner') is distinct from (asked -> 'name', asked -> 'owner') then
        -- Only a forged annotation or owner reference comes to this. It must fail alone.
        raise unique_violation using message = 'another claim has the same reference';
    elsif c.state = 'waiting' and c.inactive is distinct from 'TurnedAway' and (c.inactive is not null or c.claim <> asked) then
        before := case when c.inactive is null then c.claim end;
        perform dblock.drop_wants(c.seq);
        update dblock.claims set claim = asked, blocker = null, inactive = null, displaced_by = null, outcome = null
        where seq = c.seq returning * into c;
    else
        return c;
    end if;
    blocked_on := dblock.blocked_on(asked, me, c.rank, c.seq);
    insert into dblock.wants (seq, key, name, shared, cap, member, rank, blocked_here, blocked_elsewhere)
    select c.seq, w.*, me, c.rank, (w.key = blocked_on) is true, (w.shared and w.key <> blocked_on) is true from dblock.wants_of(asked) w;
    if before is null then
        perform dblock.tell(asked, '{}', false);
    else
        perform dblock.announce(asked);
        perform dblock.announce(before);
    end if;
    return c;
end $$;

-- Forgets the SQL client that a waiter no longer waits for.
create or replace function dblock.unblame(claim_seq bigint, asked jsonb) returns void
language plpgsql as $$
begin
    if (select blocker is not null from dblock.claims where seq = claim_seq) then
        update dblock.claims set blocker = null where seq = claim_seq;
        perform dblock.tell(asked, '{}', false);
    end if;
end $$;

-- Records the client, or none, that a waiter's member has found in its way outside this database.
create or replace function dblock.name_blocker(claim_seq bigint, asked jsonb, client text) returns void
language plpgsql as $$
begin
    update dblock.claims set blocker = client where seq = claim_seq and blocker is distinct from client;
    if found then
        perform dblock.announce(asked);
    end if;
end $$;

-- The caller announces it.
create or replace function dblock.hold(claim_seq bigint, its_token bigint, its_pods jsonb) returns void
language plpgsql as $$
declare
    taken int;
begin
    update dblock.wants set held = true, blocked_here = false, blocked_elsewhere = false where seq = claim_seq;
    get diagnostics taken = row_count;
    update dblock.ledger set held = held + taken;
    update dblock.claims
    set state = 'held', token = its_token, pods = its_pods, blocker = null, note = null,
        granted_at = clock_timestamp(), pods_at = clock_timestamp(),
        slot = case when claim @? '$.mutexes[*].limit' then dblock.free_slot(seq) end
    where seq = claim_seq;
end $$;

-- Records which plain SQL client keeps the claim from its advisory locks, and marks a holder
-- that must stop for that. If only dblock's own sessions are in the way, as they can be for a moment, it names nobody.
create or replace function dblock.blame_client(me int, claim_seq bigint) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
    present int[] := dblock.present();
    keys text[] := array(select key from dblock.wants where seq = claim_seq);
    to_share text[] := array(select key from dblock.wants where seq = claim_seq and shared);
    passed bigint[];
    client text;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    -- A waiter that was next keeps some of its locks while it waits for the rest.
    -- If it has been passed since, it lets go once it is woken.
    passed := array(
        select seq from dblock.claims other
        where blocker is not null and state = 'waiting' and seq <> claim_seq and member = any (present)
            and case when exists (select from dblock.wants where seq = other.seq and key = any (keys))
                then not dblock.may_run(other.seq, present) end
        limit 256);
    if cardinality(passed) > 0 then
        perform dblock.tell(c.claim, passed, false);
        return dblock.reply('SQLClient', claim_seq);
    end if;
    client := coalesce(dblock.sql_holder(keys, to_share), dblock.sql_writer(to_share));
    if (case when client is null or client = c.blocker then true else dblock.just_won(claim_seq) end) then
        return dblock.reply('SQLClient', claim_seq);
    end if;
    -- It looks again, since a spare connection that let go just before that check would pass for a client.
    if client = coalesce(dblock.sql_holder(keys, to_share), dblock.sql_writer(to_share)) then
        update dblock.claims set blocker = client, mark = coalesce(mark, case when state = 'held' and claim ? 'stopForClient' then 'SessionLost' end)
        where seq = claim_seq;
        perform dblock.announce(c.claim);
    end if;
    return dblock.reply('SQLClient', claim_seq);
end $$;

-- A Job between its pods, or a run between its steps.
create or replace function dblock.idle(claim jsonb, pods jsonb) returns boolean
language sql immutable as $$
    select pods = '[]' and claim ->> 'kind' in ('Job', 'Run')
$$;

-- Whether the claim and other holders break the rule, as only lost commits can
-- make them. With older_only, it counts the holders that were granted before it,
-- but for those that have given way.
create or replace function dblock.in_conflict(c dblock.claims, older_only boolean) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dblock.wants w
        join dblock.wants h on h.key = w.key and h.held and h.seq <> w.seq
        join dblock.claims other on other.seq = h.seq
        where w.seq = c.seq and (not older_only or other.token < c.token and not (other.mark is not null and dblock.idle(other.claim, other.pods)))
        group by w.key, w.shared, w.cap
        having not w.shared or bool_or(not h.shared) or count(*) + 1 > least(
            -- A hold that is put back has the limit of its grant, which its own lock may have raised since.
            min(h.cap) filter (where other.member <> c.member or other.lock <> c.lock or other.token > c.token), w.cap));
end $$;

-- Marks a hold under which nothing runs, if a later one that it conflicts with, or that has its slot, has been put
-- back. That shows that it had ended, and that a restore has only brought its row back.
create or replace function dblock.give_way(claim_seq bigint) returns void
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into c from dblock.claims where seq = claim_seq and state = 'held' and mark is null and reasserted_at is null;
    if found and exists (
        select from dblock.claims later
        where later.reasserted_at is not null and later.token > c.token and later.mark is null
            and exists (select from dblock.wants w join dblock.wants h on h.key = w.key and h.seq = later.seq
                where w.seq = c.seq and (w.cap is not null and h.cap is not null and later.slot = c.slot or dblock.in_conflict(c, false)))) then
        update dblock.claims set mark = 'Conflict' where seq = c.seq;
    end if;
end $$;

-- Replaces a holder's list of pods. The verdict Granted means that they may
-- start. With renew, the old token ends first, and the list waits for that and for any recovery.
create or replace function dblock.admit_pods(me int, claim_seq bigint, its_pods jsonb, renew boolean) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if c.state <> 'held' or c.mark is not null then
        -- A holder that was only told to stop may take long, and its pods that have stopped must be able to go.
        update dblock.claims set pods = its_pods where seq = claim_seq and state = 'held' and pods @> its_pods;
        return dblock.reply('Revoked', claim_seq);
    end if;
    if renew and dblock.recovering() then
        -- With a new token, it would pass for later than the holds that have yet to be put back.
        return dblock.reply('Recovering', claim_seq);
    elsif renew then
        perform dblock.announce(c.claim);
        if not dblock.unfence(c.token) then
            update dblock.claims set fencer = dblock.fencer(token) where seq = claim_seq;
            return dblock.reply('Fenced', claim_seq);
        end if;
        c.token := dblock.new_token();
    end if;
    update dblock.claims set pods = its_pods, token = c.token, pods_at = clock_timestamp(),
        fencer = case when not renew then fencer end
    where seq = claim_seq;
    -- Status names the pods that have joined.
    if its_pods <> c.pods and its_pods || c.pods @> '[{"joined": true}]' then
        perform dblock.tell(c.claim, '{}', false);
    end if;
    if dblock.recovering() or dblock.in_conflict(c, false) then
        return dblock.reply('Recovering', claim_seq);
    end if;
    return dblock.reply('Granted', claim_seq);
end $$;

-- Whether the history has the end of the turn that a token was for. It has only a turn's last
-- token, and a Job or a run may have had earlier ones since it queued. Tokens are times.
create or replace function dblock.token_ended(claim_seq bigint, its_token bigint) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dblock.claims c join dblock.turns t on t.lock = c.lock
        where c.seq = claim_seq and (t.token = its_token
            or c.claim ->> 'kind' in ('Job', 'Run') and t.holder = c.claim ->> 'holder'
                and t.cluster = (select cluster from dblock.members where id = c.member)
                and its_token between extract(epoch from t.queued_at) * 1000000 and t.token));
end $$;

-- Puts back a hold that the cluster shows and the ledger lacks, or has an earlier token for. It asks nobody:
-- the work is running, and the row keeps others out until it stops. If the hold has
-- ended, it is the cluster that has lost commits, and the row only has the work stopped.
create or replace function dblock.reassert_hold(me int, asked jsonb, its_token bigint, its_pods jsonb) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    update dblock.claims set inactive = 'NotReady' where member = me and ref = dblock.ref_of(asked) and inactive = 'TurnedAway';
    c := dblock.enqueue(me, asked);
    -- The token comes from an object that its owner can edit. One from the far
    -- future, or another claim's, must not spoil the ledger.
    if its_token not between 1 and (extract(epoch from clock_timestamp() + interval '1 day') * 1000000)::bigint
        or exists (select from dblock.claims where token = its_token and seq <> c.seq) then
        its_token := coalesce(c.token, dblock.new_token());
    end if;
    update dblock.ledger set last_token = greatest(last_token, its_token);
    if c.token < its_token then
        -- A restore has brought back an earlier grant, which may have had other terms.
        perform dblock.unfence(c.token);
        perform dblock.drop_wants(c.seq);
        delete from dblock.claims where seq = c.seq;
        perform dblock.announce(c.claim);
        c := dblock.enqueue(me, asked);
    end if;

    if c.state = 'waiting' and dblock.token_ended(c.seq, its_token) then
        perform dblock.drop_wants(c.seq);
        update dblock.claims
        set state = 'ended', mark = 'AlreadyEnded', token = its_token, pods = its_pods, blocker = null,
            granted_at = clock_timestamp(), pods_at = clock_timestamp()
        where seq = c.seq;
        perform dblock.announce(asked);
    elsif c.state = 'waiting' then
        insert into dblock.fences (token) values (its_token) on conflict do nothing;
        perform dblock.hold(c.seq, its_token, its_pods);
        perform dblock.announce(asked);
    else
        update dblock.claims set pods = its_pods where seq = c.seq;
    end if;
    update dblock.claims set reasserted_at = clock_timestamp(), gaps = greatest(gaps, 1), begun = true where seq = c.seq and state <> 'ended';
    return dblock.reply('Granted', c.seq);
end $$;

-- Stores what the member alone knows about a hold. ledger.Report defines the JSON.
create or replace function dblock.report(me int, claim_seq bigint, report jsonb) returns void
language plpgsql as $$
declare
    before jsonb;
    its_claim jsonb;
begin
    select claim into strict before from dblock.claims where seq = claim_seq and member = me;
    update dblock.claims
    set claim = coalesce(report -> 'claim', claim), pods = coalesce(report -> 'pods', pods),
        note = nullif(coalesce(report ->> 'note', note), ''),
        blocker = case when not report ? 'unblocked' then blocker end,
        gaps = gaps + (report ? 'gap')::int,
        begun = begun or report ? 'begun',
        live_for = least(coalesce((report ->> 'liveFor')::bigint, live_for), asked_by)
    where seq = claim_seq returning claim into its_claim;
    if its_claim -> 'mutexes' <> before -> 'mutexes' then
        update dblock.wants w set cap = now.cap from dblock.wants_of(its_claim) now where w.seq = claim_seq and w.key = now.key collate "C";
    end if;
    if its_claim -> 'mutexes' <> before -> 'mutexes' or report ?| '{note, unblocked, gap}' then
        perform dblock.announce(its_claim);
    end if;
    if (report ->> 'liveFor')::bigint > 0 then
        perform dblock.rouse(its_claim, array(
            select seq from dblock.claims c
            where state = 'waiting' and inactive is null and claim ? 'whenBusy' and seq <= (report ->> 'liveFor')::bigint
                and exists (select from dblock.wants w join dblock.wants h using (key) where w.seq = c.seq and h.seq = claim_seq)
            order by seq));
    end if;
end $$;
