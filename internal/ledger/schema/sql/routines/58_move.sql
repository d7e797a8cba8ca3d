-- A cluster that gives a lock other keys or another database closes what that leaves behind. A cluster
-- that lags then grants nothing on it, beside holders that this ledger could not keep it apart from.

-- Names a lock together with the keys that it has in one cluster.
create or replace function dblock.lock_version(its_lock text, keys text[]) returns text
language plpgsql immutable as $$
begin
    return array_to_string(its_lock || keys, ' ');
end $$;

-- The values of dblock.moves.key that would close a lock with these keys.
create or replace function dblock.move_keys(its_lock text, keys text[]) returns text[]
language plpgsql immutable as $$
begin
    return keys || its_lock || dblock.lock_version(its_lock, keys);
end $$;

-- A cluster that seems alone closes them too: one that is idle or drained has no member.
create or replace function dblock.move_out(me int, its_lock text, old_keys text[], its_new_keys text[], its_destination text, its_announced timestamptz) returns void
language plpgsql as $$
declare
    left_behind text[] := case when its_destination <> '' then old_keys || its_lock
        else array(select unnest(old_keys) except select unnest(its_new_keys)) || dblock.lock_version(its_lock, old_keys) end;
begin
    perform dblock.enter(me);
    -- A cluster that skips one of several changes can still follow.
    update dblock.moves set new_keys = its_new_keys
    where lock = its_lock and cluster = (select cluster from dblock.members where id = me) and new_keys <> its_new_keys;
    insert into dblock.moves
    select distinct k, m.cluster, its_lock, m.cluster_name, m.reference, its_new_keys, its_destination, its_announced
    from dblock.members m, unnest(left_behind) k where m.id = me
    on conflict (key, cluster, lock) do update set destination = excluded.destination, announced = excluded.announced
    where (moves.destination, moves.announced) <> (excluded.destination, excluded.announced);
    if found then
        perform dblock.tell_of_move(its_lock, old_keys);
    end if;
end $$;

-- The member's cluster has taken the lock to other keys or another address than these, in a later
-- change than the one that it announced then. So that cluster has been restored.
create or replace function dblock.changed_since(me int, its_lock text, keys text[], address text, its_announced timestamptz) returns boolean
language plpgsql stable as $$
begin
    return exists (select from dblock.moves
        where lock = its_lock and cluster = (select cluster from dblock.members where id = me)
            and announced > its_announced and (new_keys <> keys or destination not in ('', address)));
end $$;

-- Says that a lock has these keys, in case it had left them, and with to_ledger that it is on this ledger. Only a new or changed
-- binding may say so: a cluster that is restored to before an edit has the lock as it was, while others may hold it as it is.
create or replace function dblock.come_back(me int, its_lock text, keys text[], to_ledger boolean) returns void
language plpgsql as $$
declare
    own text := (select cluster from dblock.members where id = me);
begin
    if exists (select from dblock.moves where lock = its_lock and cluster = own) then
        perform dblock.enter(me);
        delete from dblock.moves where lock = its_lock and cluster = own and key = dblock.lock_version(its_lock, keys);
        update dblock.moves set destination = '' where lock = its_lock and cluster = own and to_ledger;
        perform dblock.tell_of_move(its_lock, keys);
    end if;
end $$;

-- Opens a lock and its keys where the member's own cluster has closed them, unless they went to another
-- database. With all_clusters it opens them whoever closed them, and wherever they went.
create or replace function dblock.move_back(me int, its_lock text, keys text[], all_clusters boolean) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    delete from dblock.moves
    where key = any (dblock.move_keys(its_lock, keys))
        and (all_clusters or cluster = (select cluster from dblock.members where id = me) and destination = '');
    if found then
        perform dblock.tell_of_move(its_lock, keys);
    end if;
    -- Keys that it left on the way stay closed, and now lead here.
    update dblock.moves set destination = '', new_keys = keys
    where lock = its_lock and cluster = (select cluster from dblock.members where id = me) and (all_clusters or destination = '');
end $$;

create or replace function dblock.tell_of_move(its_lock text, keys text[]) returns void
language plpgsql as $$
begin
    perform dblock.tell(dblock.sample(its_lock, '{}') || jsonb_build_object('mutexes',
        (select jsonb_agg(jsonb_build_object('key', k)) from unnest(keys) k)), '{}', false);
end $$;

-- Another cluster has closed the claim's lock or one of its keys, or its own cluster has closed the lock, or taken a key to another database.
create or replace function dblock.moved(claim_seq bigint, asked jsonb) returns boolean
language plpgsql stable as $$
begin
    if not exists (select from dblock.moves) then
        return false;
    end if;
    return exists (
        select from dblock.claims c join dblock.members own on own.id = c.member, dblock.moves m
        where c.seq = claim_seq and (m.cluster <> own.cluster or m.destination <> '' or starts_with(m.key, m.lock || ' ')) and (
            m.key = any (dblock.move_keys(c.lock, array(select jsonb_array_elements_text(asked -> 'lockKeys'))))
            -- An id, or a request with its own mutexes, can ask for a key that no lock names. A cluster that has left that key too does not lag.
            or m.key in (select jsonb_array_elements_text(jsonb_path_query_array(asked, '$.mutexes[*].key')))
                and not exists (select from dblock.moves where key = m.key and cluster = own.cluster)));
end $$;

-- Records that the member's Secret leads elsewhere now. Member.Retire also takes an advisory lock
-- of RetiredClass, which says the same on a server that refuses this write.
create or replace function dblock.retire(me int) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    update dblock.members set origin = null where id = me;
end $$;

-- The member has left for another ledger, or has yet to come to this copy.
create or replace function dblock.elsewhere(member int) returns boolean
language plpgsql as $$
begin
    return (select origin from dblock.members where id = member) is distinct from (select origin from dblock.ledger)
        or not pg_try_advisory_xact_lock_shared(1684171885, member);
end $$;

-- The holders that came through a lock or have one of keys. any_key adds all
-- the others, for a lock whose keys depend on an id.
create or replace function dblock.holders(its_lock text, keys text[], any_key boolean) returns jsonb
language plpgsql stable as $$
begin
    return dblock.entries(array(
        select seq from dblock.claims where seq = any (array(
            select seq from dblock.wants where key = any (keys) and held
            union all select seq from dblock.claims where state in ('held', 'revoked') and lock = its_lock
            union all select seq from dblock.claims where state in ('held', 'revoked') and any_key))
        order by token));
end $$;

-- The members of other clusters, which get their names with their first session. One that has arrived has put its cluster's holds back, and has not retired.
create or replace function dblock.peers(me int, present int[]) returns jsonb
language plpgsql as $$
begin
    return (
        select jsonb_agg(jsonb_build_object('cluster', cluster, 'cluster_name', cluster_name, 'reference', reference,
            'arrived', settled and id = any (present) and not dblock.elsewhere(id)) order by cluster, reference)
        from dblock.members where cluster_name <> '' and not resigned and cluster <> (select cluster from dblock.members where id = me));
end $$;
