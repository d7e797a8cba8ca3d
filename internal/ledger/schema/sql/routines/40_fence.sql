-- Fencing tokens.

-- Keeps the next holder out until this transaction ends, or fails if the
-- token's hold is over. It runs as the ledger's owner, so any role may call it.
create or replace function dblock.fence(token bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform from dblock.fences f where f.token = fence.token and not revoked for key share;
    if not found then
        raise 'dblock: token % no longer holds its lock', token using errcode = 'DL003';
    end if;
    -- pg_locks doesn't show row locks. This lets status name the transaction.
    perform pg_try_advisory_xact_lock_shared(1684171884, (token % 2147483648)::int);
end $$;

-- Ends a token without waiting. While a fenced transaction is open it returns
-- false, and refuses new ones so that a later call succeeds.
create or replace function dblock.unfence(its_token bigint) returns boolean
language plpgsql as $$
begin
    delete from dblock.fences
    where token = (select token from dblock.fences where token = its_token for update skip locked);
    if found then
        return true;
    end if;
    update dblock.fences set revoked = true where token = its_token and not revoked;
    return not exists (select from dblock.fences where token = its_token);
end $$;

-- The clock keeps tokens growing even when the last one was lost in a failover.
create or replace function dblock.new_token() returns bigint
language plpgsql as $$
declare
    fresh bigint;
begin
    update dblock.ledger
    set last_token = greatest(last_token + 1, (extract(epoch from clock_timestamp()) * 1000000)::bigint)
    returning last_token into fresh;
    insert into dblock.fences (token) values (fresh);
    return fresh;
end $$;

create or replace function dblock.fencer(token bigint) returns text
language sql as $$
    select coalesce(dblock.sql_client(array['1684171884,' || token % 2147483648]), 'pid unknown')
$$;
