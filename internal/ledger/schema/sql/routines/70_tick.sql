-- Upkeep, which every member does once a second on behalf of all.

-- An absence counts from when it was first seen, and never from before the
-- server started: the member may only have been waiting for it.
create or replace function dblock.observe_absences(present int[]) returns void
language plpgsql as $$
begin
    insert into dblock.absences
    select id, clock_timestamp() from dblock.members where id <> all (present)
    on conflict (member) do update set since = excluded.since where absences.since < pg_postmaster_start_time();
    -- It may have come and gone between two ticks of another member.
    if found then
        perform pg_notify('dblock', '{}');
    end if;
end $$;

-- Holders that clash with an older one since a re-assertion. The pause lets
-- members first release rows that only came back because their release was lost.
create or replace function dblock.usurpers() returns setof dblock.claims
language plpgsql as $$
begin
    return query select * from dblock.claims c
    where c.seq = any (array(
            select seq from dblock.wants where held and key = any (array(
                select key from dblock.wants where seq = any (array(
                    select seq from dblock.claims where reasserted_at < clock_timestamp() - interval '{{conflict_wait}}'))))))
        and case when c.state = 'held' and c.mark is null then dblock.in_conflict(c, true) else false end;
end $$;

create or replace function dblock.tidy(me int) returns void
language plpgsql as $$
declare
    present int[];
    c dblock.claims;
begin
    perform dblock.enter(me);
    present := dblock.present();
    perform dblock.observe_absences(present);
    perform dblock.tend_waits(me, present);
    for c in select * from dblock.claims where state = 'revoked' loop
        perform dblock.revoke(c, null);
    end loop;
    if exists (select from dblock.usurpers()) then
        perform dblock.give_way(seq) from dblock.claims where state = 'held' and dblock.idle(claim, pods);
    end if;
    for c in select * from dblock.usurpers() where not dblock.recovering() loop
        update dblock.claims set mark = 'Conflict' where seq = c.seq;
        perform dblock.announce(c.claim);
    end loop;
    perform dblock.resume(split_part(lock, '/', 1), split_part(lock, '/', 2)) from dblock.pauses where until <= now();
    if dblock.pruning_due() then
        perform dblock.prune();
    end if;
    delete from dblock.successes
    where key = any (array(select key from dblock.successes where expires_at < now() order by expires_at limit 1000));
end $$;

-- Does any upkeep that is due, and reports what no notification would: a dying
-- session sends none. Given keys, it sweeps: it names the member's waiters for them that
-- may run, may replace a holder or blame the wrong client, and the SQL clients that wait for its holds, and sums its rows up.
create or replace function dblock.upkeep(me int, keys text[]) returns jsonb
language plpgsql as $$
declare
    sweep boolean := keys is not null;
    present int[];
begin
    perform dblock.check_session(me);
    present := dblock.present();
    if exists (select from dblock.members m where id <> all (present) and not exists (
            select from dblock.absences where member = m.id and since >= pg_postmaster_start_time()))
        or dblock.waits_due(me, present) <> '{}'
        or exists (select from dblock.claims where state = 'revoked')
        or exists (select from dblock.usurpers())
        or exists (select from dblock.pauses where until <= now())
        or dblock.pruning_due()
        or exists (select from dblock.successes where expires_at < now()) then
        perform dblock.tidy(me);
    end if;
    return jsonb_build_object(
        'now', clock_timestamp(),
        'present', present,
        'rejoining', dblock.rejoining(me, present),
        'siblings', (
            select jsonb_agg(jsonb_build_object('cluster', cluster, 'reference', other.reference))
            from dblock.members other join dblock.members own using (cluster) where own.id = me and other.id <> me and not other.resigned),
        'peers', dblock.peers(me, present),
        'read_only', current_setting('transaction_read_only')::boolean,
        'sql_waiters', case when sweep and (select held from dblock.ledger) > 0 then dblock.sql_waiters(me) end,
        'census', case when sweep then (
            select jsonb_build_object('seqs', coalesce(sum(seq), 0), 'granted', count(*) filter (where state <> 'waiting'))
            from dblock.claims where member = me) end,
        'recovering', dblock.recovering(),
        'recovered_at', (select recovered_at from dblock.ledger),
        'room', (select least(16, dblock.budget() - held) from dblock.ledger),
        'changed', (select jsonb_agg(c) from dblock.claims c where member = me and (mark is not null or displaced_by is not null or asked_by > live_for)),
        'heads', dblock.to_decide_again(me, present, case when not sweep then 32 end) || case when sweep then dblock.misblamed(me) || array(
            select seq from dblock.claims
            where claim ? 'newest' and case when member = me and state = 'waiting' then dblock.replaceable(seq, present) is not null end) || array(
            select head from (select distinct head from unnest(keys) key, unnest(dblock.front(key, present, null)) head) front
            where (select case when member = me and blocker is null then dblock.may_run(seq, present) and not dblock.rekeyed(claim) end
                from dblock.claims where seq = head)) end);
end $$;
