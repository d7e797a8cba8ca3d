-- Waiters that keep their places while they can't run.

-- Takes a claim out of everybody's way, and ends its token if it has one. Like
-- dblock.finish, it wakes nobody.
create or replace function dblock.step_aside(me int, claim_seq bigint, with_lock boolean, its_outcome text) returns jsonb
language plpgsql as $$
declare
    c dblock.claims;
begin
    select * into strict c from dblock.claims where seq = claim_seq and member = me;
    if c.mark = 'Superseded' and not c.claim ? 'dismissal' then
        return dblock.reply('Aside', claim_seq);
    elsif not dblock.vacate(claim_seq, its_outcome) then
        return dblock.reply('Fenced', claim_seq);
    end if;
    update dblock.claims
    set state = 'waiting', aside = true, aside_with_lock = with_lock, paused = false, mark = null, token = null, pods = '[]',
        blocker = null, fencer = null, note = null, gaps = 0, granted_at = null, pods_at = null, reasserted_at = null,
        slot = null, displaced_by = null, outcome = case when claim ? 'dismissal' then coalesce(outcome, its_outcome) end
    where seq = claim_seq;
    return dblock.reply('Aside', claim_seq);
end $$;

-- Gives waiters of one lock their wants back, all at once. One by one, the first
-- to return would pass the rest. told is any claim of that lock.
create or replace function dblock.requeue(seqs bigint[], told jsonb) returns void
language plpgsql as $$
declare
    keys text[];
    sharers bigint[];
begin
    with wanted as (
        insert into dblock.wants (seq, key, name, shared, cap, member, rank)
        select c.seq, w.*, c.member, c.rank from dblock.claims c, dblock.wants_of(c.claim) w where c.seq = any (seqs)
        returning seq, key, shared)
    select array_agg(distinct key), array_agg(distinct seq) filter (where shared) into keys, sharers from wanted;
    perform dblock.doze(seq) from unnest(sharers) seq;
    perform dblock.rouse_heads(told, keys);
end $$;

-- Returns to the queue all of a member's claims that stepped aside with the lock that this one comes through.
create or replace function dblock.bring_back(me int, asked jsonb) returns void
language plpgsql as $$
declare
    its_lock text := (asked ->> 'namespace') || '/' || (asked ->> 'lock');
    seqs bigint[];
begin
    with returned as (
        update dblock.claims set aside = false, aside_with_lock = false, paused = exists (select from dblock.pauses where lock = its_lock)
        where member = me and lock = its_lock and aside_with_lock
        returning seq, paused)
    select array_agg(seq) filter (where not paused) into seqs from returned;
    perform dblock.requeue(seqs, asked);
end $$;

-- Keeps the places of a member that resigns, apart from the claims that others see.
create or replace function dblock.leave_places(me int) returns void
language plpgsql as $$
begin
    with gone as (delete from dblock.claims where member = me returning *)
    insert into dblock.places
    select gone.seq, m.cluster, m.reference, gone.claim, gone.aside_with_lock, gone.queued_at from gone join dblock.members m on m.id = me;
end $$;

-- Gives a member that returns its places back.
create or replace function dblock.take_places(me int) returns void
language plpgsql as $$
begin
    with taken as (
        delete from dblock.places p using dblock.members m
        where m.id = me and (p.cluster, p.reference) = (m.cluster, m.reference) returning p.*)
    insert into dblock.claims (seq, member, claim, aside, aside_with_lock, queued_at) overriding system value
    select seq, me, claim, true, with_lock, queued_at from taken
    on conflict do nothing;
end $$;
