-- Installs dblock's ledger, or brings it up to revision {{revision}}. It changes nothing
-- in a ledger that is up to date or newer. Controllers may be running meanwhile.
do $upgrade$
declare
    -- Changes to tables. They run in order, and each but the first is safe to repeat.
    steps constant text[] := array[{{migrations}}];
    -- Functions and views. They are all applied again after any change.
    definitions constant text := {{routines}};
    -- The functions that any role may call. With absent_since among them, a grant
    -- of select on dblock.locks is all that a reader needs.
    open_to_all constant name[] := '{key, fence, absent_since}';

    applied int := 0;
    its_owner oid;
    known_functions oid[];
    known_relations oid[];
    added record;
    member_role text;
    blockers text;
begin
    for attempt in 1 .. 3 loop
        begin
            set local search_path = pg_catalog, pg_temp;
            -- One installer at a time. Waiting for this lock holds up no member.
            set local lock_timeout = '{{lock_wait}}';
            perform pg_advisory_xact_lock(1684171885, 0);

            -- A query of the catalog sees what the last installer committed, where
            -- to_regclass could answer from this backend's cache.
            if not exists (select from pg_namespace where nspname = 'dblock') then
                create schema dblock;
            end if;
            select relowner into its_owner from pg_class where relnamespace = 'dblock'::regnamespace and relname = 'ledger';
            if found then
                if (select version from dblock.ledger) > {{protocol}} then
                    return;
                elsif not exists (select from pg_tables where schemaname = 'dblock' and tablename = 'routines') then
                    -- The first release kept no record of its one step.
                    applied := 1;
                elsif exists (select from dblock.routines r, (
{{fingerprints}}
                    ) live where r.revision > {{revision}} or (r.revision, r.functions, r.views) = ({{revision}}, live.functions, live.views)) then
                    return;
                else
                    -- If the functions are not as recorded, an older dump may have been restored
                    -- over this ledger, and the record of steps can't be trusted either.
                    select coalesce(max(step), 1) into applied from dblock.migrations
                    where exists (select from dblock.routines r join (
{{fingerprints}}
                        ) live using (functions));
                end if;

                if not pg_has_role(its_owner, 'usage') then
                    raise 'only role %, which owns the ledger, or a superuser can upgrade it', its_owner::regrole
                        using errcode = 'insufficient_privilege';
                end if;
                -- What an administrator adds must belong to the ledger's owner too, or the
                -- owner could not replace it in the next upgrade.
                if has_schema_privilege(its_owner, 'dblock', 'create') then
                    begin
                        perform set_config('role', pg_get_userbyid(its_owner), true);
                    exception when insufficient_privilege then
                        -- From PostgreSQL 16 a role can have another's rights and not be allowed to become it.
                        null;
                    end;
                end if;
                -- No member changes a row while the tables and functions change.
                set local lock_timeout = '{{upgrade_turnstile_wait}}';
                lock table dblock.turnstile in exclusive mode;
            end if;

            -- Members and fenced transactions queue behind a wait for a table, so give up soon.
            set local lock_timeout = '{{upgrade_table_wait}}';
            known_functions := array(select oid from pg_proc where pronamespace = 'dblock'::regnamespace);
            known_relations := array(select oid from pg_class where relnamespace = 'dblock'::regnamespace);
            for i in applied + 1 .. cardinality(steps) loop
                execute steps[i];
            end loop;
            execute definitions;

            -- PostgreSQL lets anyone call a new function. One that was there before keeps
            -- the rights that it had, which an administrator may have narrowed.
            for added in select oid::regprocedure as signature, proname from pg_proc
                where pronamespace = 'dblock'::regnamespace and oid <> all (known_functions)
            loop
                execute format(case when added.proname = any (open_to_all)
                    then 'grant execute on routine %s to public' else 'revoke all on routine %s from public' end, added.signature);
            end loop;
            -- Whoever may use an object of the first release may use the new ones of its kind.
            -- That keeps a backup role working, and members whose rights come through groups.
            for added in
                select acl.privilege_type, 'routine ' || p.oid::regprocedure as object, acl.grantee
                from pg_proc p, pg_proc model, aclexplode(coalesce(model.proacl, acldefault('f', model.proowner))) acl
                where p.pronamespace = 'dblock'::regnamespace and p.oid <> all (known_functions)
                    and model.oid = any (known_functions) and model.proname = 'arrive'
                union all
                select acl.privilege_type, c.oid::regclass::text, acl.grantee
                from pg_class c join pg_class model using (relnamespace, relkind), aclexplode(model.relacl) acl
                where c.relnamespace = 'dblock'::regnamespace and c.oid <> all (known_relations)
                    and model.oid = any (known_relations) and model.relname in ('claims', 'claims_seq_seq')
            loop
                execute format('grant %s on %s to %s', added.privilege_type, added.object,
                    case when added.grantee = 0 then 'public' else added.grantee::regrole::text end);
            end loop;
            -- A member role is one that was granted functions, and may add claims.
            for member_role in select distinct acl.grantee::regrole::text
                from pg_proc p, aclexplode(p.proacl) acl
                where p.pronamespace = 'dblock'::regnamespace
                    and case when acl.grantee <> 0 then has_table_privilege(acl.grantee, 'dblock.claims', 'insert') end
            loop
                execute format({{member_rights}}, member_role);
            end loop;

            insert into dblock.migrations (step) select generate_series(1, cardinality(steps)) on conflict do nothing;
            delete from dblock.routines;
            insert into dblock.routines (revision, functions, views) select {{revision}}, live.functions, live.views from (
{{fingerprints}}
            ) live;
            return;
        exception when lock_not_available or deadlock_detected then
            select string_agg(who, ', ' order by who) into blockers from (
                select distinct coalesce('pid ' || l.pid || coalesce(' (' || nullif(a.application_name, '') || ')', ''), 'a prepared transaction') as who
                from pg_locks l left join pg_stat_activity a on a.pid = l.pid
                where l.granted and l.pid is distinct from pg_backend_pid()
                    and l.database = (select oid from pg_database where datname = current_database())
                    and (l.locktype = 'advisory' and (l.classid, l.objsubid) = (1684171885, 2)
                        or l.relation in (select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace where n.nspname = 'dblock')
                        and not exists (select from pg_locks presence where presence.pid = l.pid and presence.locktype = 'advisory'
                            and (presence.classid, presence.objsubid, presence.mode) = (1684171883, 2, 'ExclusiveLock')))
                order by who limit 5) others;
            -- A member that read a table and then waited for the turnstile is through in a moment.
            exit when blockers is not null;
        end;
    end loop;
    raise 'the upgrade gave way to a transaction that is using the ledger: %', coalesce(blockers, 'pid unknown')
        using errcode = 'lock_not_available', hint = 'Nothing was changed. Run this again once that transaction has ended.';
end $upgrade$;
