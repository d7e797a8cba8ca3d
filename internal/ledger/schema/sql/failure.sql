-- Raises the migration's error, if it had one. If it gave way to another transaction, this names
-- that one. It leaves out members, bridges and other migrations, whose transactions last only a moment.
do $failure$
declare
    failure jsonb := nullif(current_setting('dblock.failure', true), '');
begin
    if failure is null then
        return;
    elsif failure ->> 'state' not in ('55P03', '40P01') then
        raise '%', concat_ws(': ', failure ->> 'message', nullif(failure ->> 'detail', '')) using errcode = failure ->> 'state';
    end if;
    raise 'the migration gave way to a transaction that is using the ledger: %', coalesce((
        select string_agg(who, ', ' order by who) from (
            select distinct coalesce('pid ' || l.pid || coalesce(' (' || nullif(a.application_name, '') || ')', ''), 'a prepared transaction') as who
            from pg_locks l left join pg_stat_activity a on a.pid = l.pid
            where l.granted and l.pid is distinct from pg_backend_pid()
                and l.database = (select oid from pg_database where datname = current_database())
                and l.relation in (select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace where n.nspname = 'dblock')
                and not exists (select from pg_locks ours where ours.pid = l.pid and ours.locktype = 'advisory'
                    and ours.classid in (1684171883, 1684171885) and (ours.objsubid, ours.mode) = (2, 'ExclusiveLock'))
            order by who limit 5) others), 'a controller''s, or another migration')
        using errcode = 'lock_not_available', hint = 'Nothing was changed. Run this again once that transaction has ended.';
end $failure$;
