-- The advisory locks on a member's own session. They stack, and each hold has one
-- count of each of its keys. No rollback undoes any of this.

-- Calls one of the server's lock functions: try, unlock, or pin (try, for this transaction).
create or replace function dblock.advisory(action text, mutex jsonb) returns boolean
language plpgsql as $$
declare
    shared boolean := coalesce((mutex ->> 'shared')::boolean, false);
    parts text[] := string_to_array(mutex ->> 'key', ',');
    a bigint := parts[1];
    b int := parts[2];
begin
    if b is null then
        return case action
            when 'try' then case when shared then pg_try_advisory_lock_shared(a) else pg_try_advisory_lock(a) end
            when 'pin' then case when shared then pg_try_advisory_xact_lock_shared(a) else pg_try_advisory_xact_lock(a) end
            when 'unlock' then case when shared then pg_advisory_unlock_shared(a) else pg_advisory_unlock(a) end end;
    end if;
    return case action
        when 'try' then case when shared then pg_try_advisory_lock_shared(a::int, b) else pg_try_advisory_lock(a::int, b) end
        when 'pin' then case when shared then pg_try_advisory_xact_lock_shared(a::int, b) else pg_try_advisory_xact_lock(a::int, b) end
        when 'unlock' then case when shared then pg_advisory_unlock_shared(a::int, b) else pg_advisory_unlock(a::int, b) end end;
end $$;

create or replace function dblock.drop_locks(mutexes jsonb, how_many int) returns void
language plpgsql as $$
begin
    for i in 0 .. how_many - 1 loop
        if not dblock.advisory('unlock', mutexes -> i) then
            raise 'the session did not have the advisory lock %', mutexes -> i ->> 'key';
        end if;
    end loop;
end $$;

-- Takes all of a waiter's locks, or none. The server would let a session share a lock
-- once more past a waiting writer, and holders that overlap would keep that out for ever.
create or replace function dblock.take_locks(me int, mutexes jsonb) returns boolean
language plpgsql as $$
declare
    mutex jsonb;
    busy boolean;
begin
    for i in 0 .. jsonb_array_length(mutexes) - 1 loop
        mutex := mutexes -> i;
        busy := false;
        if mutex ? 'shared' then
            if exists (select from dblock.wants where key = mutex ->> 'key' and held and member = me) then
                busy := dblock.sql_writer(array[mutex ->> 'key']) is not null;
            end if;
        end if;
        if (case when busy then true else not dblock.advisory('try', mutex) end) then
            perform dblock.drop_locks(mutexes, i);
            return false;
        end if;
    end loop;
    return true;
end $$;

-- After a failure, sets the count of each of these locks to its "holds", without
-- letting go of one that has any. It says which the session had, and takes no other.
create or replace function dblock.square_locks(me int, mutexes jsonb) returns boolean[]
language plpgsql as $$
declare
    mutex jsonb;
    had boolean[] := '{}';
    has boolean;
begin
    perform dblock.check_session(me);
    for mutex in select jsonb_array_elements(mutexes) loop
        has := false;
        if (mutex ->> 'holds')::int > 0 then
            perform dblock.advisory('pin', mutex);
        end if;
        while dblock.advisory('unlock', mutex) loop
            has := true;
        end loop;
        perform dblock.advisory('try', mutex) from generate_series(1, (mutex ->> 'holds')::int) where has;
        had := had || has;
    end loop;
    return had;
end $$;
