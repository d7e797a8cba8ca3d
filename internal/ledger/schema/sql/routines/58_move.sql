-- Moving a lock to another database. The first cluster to move it closes it here, as a pause
-- would, so that a cluster which lags behind grants nothing beside the new database's holders.

-- A cluster that seems alone closes it too: one that is idle or drained has no member.
create or replace function dblock.move_out(me int, its_lock text, its_destination text) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    insert into dblock.moves
    select its_lock, m.cluster, m.cluster_name, its_destination from dblock.members m where m.id = me
    on conflict (lock, cluster) do update set destination = excluded.destination where moves.destination <> excluded.destination;
    if found then
        perform dblock.park_lock(its_lock);
    end if;
end $$;

-- Undoes the move of the member's own cluster, or those of all clusters.
create or replace function dblock.move_back(me int, its_lock text, all_clusters boolean) returns void
language plpgsql as $$
begin
    perform dblock.enter(me);
    delete from dblock.moves where lock = its_lock and (all_clusters or cluster = (select cluster from dblock.members where id = me));
    if found then
        perform dblock.unpark_lock(its_lock);
    end if;
end $$;

-- The holders that came through a lock or have one of keys. with_id adds all that have
-- an id, for a lock whose keys depend on one.
create or replace function dblock.holders(its_lock text, keys text[], with_id boolean) returns jsonb
language plpgsql stable as $$
begin
    return dblock.entries(array(
        select seq from dblock.claims where seq = any (array(
            select seq from dblock.wants where key = any (keys) and held
            union all select seq from dblock.claims where state in ('held', 'revoked') and lock = its_lock
            union all select seq from dblock.claims where state in ('held', 'revoked') and with_id and claim ? 'id'))
        order by token));
end $$;

-- The members of other clusters. One that has arrived has put its cluster's holds back.
create or replace function dblock.peers(me int, present int[]) returns jsonb
language plpgsql stable as $$
begin
    return (
        select jsonb_agg(jsonb_build_object('cluster', cluster, 'cluster_name', cluster_name, 'reference', reference,
            'arrived', settled and id = any (present)) order by cluster, reference)
        from dblock.members where cluster <> (select cluster from dblock.members where id = me));
end $$;
