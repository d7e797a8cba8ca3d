-- Pausing one lock, in every cluster.

-- What to tell members with, when a lock's waiters change together.
create or replace function dblock.sample(its_lock text, seqs bigint[]) returns jsonb
language sql stable as $$
    select coalesce((select claim from dblock.claims where seq = seqs[1]),
        jsonb_build_object('namespace', split_part(its_lock, '/', 1), 'lock', split_part(its_lock, '/', 2)))
$$;

-- Lets nobody new start through a lock, for so long or, given null, until it is resumed.
-- Of two pauses, the one that ends later stands, with its reason.
create or replace function dblock.pause(namespace text, name text, reason text, lasts interval default null) returns void
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
    seqs bigint[];
begin
    lock table dblock.turnstile in exclusive mode;
    -- A pause outlasts its DBLock, so nothing else bounds their number.
    if (select count(*) from dblock.pauses where starts_with(lock, namespace || '/') and lock <> its_lock) >= 1000 then
        raise program_limit_exceeded using message = 'the namespace has 1,000 paused locks, which is the most';
    end if;
    insert into dblock.pauses values (its_lock, pause.reason, clock_timestamp(), clock_timestamp() + lasts)
    on conflict (lock) do update set reason = excluded.reason, until = excluded.until
    where coalesce(excluded.until, 'infinity') >= coalesce(pauses.until, 'infinity');
    seqs := array(select seq from dblock.claims where lock = its_lock and state = 'waiting' and inactive is null order by rank, seq);
    perform dblock.rouse_heads(dblock.sample(its_lock, seqs), dblock.deactivate(seqs, 'Paused'));
    perform dblock.rouse(dblock.sample(its_lock, seqs), seqs);
end $$;

-- Puts back a pause that a cluster shows, unless the ledger knows of its end or of a later one. Returns whether it did.
-- A status has whole seconds, and a pause that was made longer keeps its beginning.
create or replace function dblock.repause(namespace text, name text, reason text, began timestamptz, ends timestamptz) returns boolean
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
begin
    lock table dblock.turnstile in exclusive mode;
    if ends <= clock_timestamp() or began > clock_timestamp() + interval '1 day'
        or exists (select from dblock.pauses where lock = its_lock and since >= began
            and (since >= began + interval '1 second' or coalesce(until, 'infinity') >= coalesce(ends, 'infinity')))
        or exists (select from dblock.resumptions where lock = its_lock and at >= began) then
        return false;
    end if;
    perform dblock.pause(namespace, name, reason);
    update dblock.pauses set since = least(began, since), until = ends where lock = its_lock;
    return true;
exception when program_limit_exceeded then
    -- One namespace's pauses must not keep its member from serving the rest.
    return false;
end $$;

-- Returns whether the lock was paused.
create or replace function dblock.resume(namespace text, name text) returns boolean
language plpgsql as $$
declare
    its_lock text := namespace || '/' || name;
    seqs bigint[];
begin
    lock table dblock.turnstile in exclusive mode;
    delete from dblock.pauses where lock = its_lock;
    if not found then
        return false;
    end if;
    insert into dblock.resumptions values (its_lock, clock_timestamp()) on conflict (lock) do update set at = excluded.at;
    delete from dblock.resumptions where lock in (
        select lock from dblock.resumptions where starts_with(lock, namespace || '/') order by at desc offset 1000);
    seqs := array(select seq from dblock.claims where lock = its_lock and state = 'waiting' and inactive = 'Paused' order by rank, seq);
    perform dblock.reactivate(seqs, dblock.sample(its_lock, seqs));
    perform dblock.rouse(dblock.sample(its_lock, seqs), seqs);
    return true;
end $$;
