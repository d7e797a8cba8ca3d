-- Installs dblock's ledger, or migrates it to version {{version}}. It changes nothing in a
-- ledger that is up to date or newer. Older controllers stop working on it at the commit.
do $migrate$
declare
    -- Changes to tables. They run in order, and each but the first is safe to repeat.
    steps constant text[] := array[{{migrations}}];
    -- Functions and views. They are all applied again after any change.
    definitions constant text := {{routines}};
    -- The functions that any role may call. With absent_since among them, a grant
    -- of select on dblock.locks is all that a reader needs.
    open_to_all constant name[] := '{key, fence, absent_since}';

    its_version int := 0;
    its_owner oid;
    known_functions oid[];
    known_relations oid[];
    added record;
    member_role text;
    detail text;
begin
    set local search_path = pg_catalog, pg_temp;
    -- A migration that is repeated would give a notice for each thing that exists already.
    set local client_min_messages = warning;
    -- From PostgreSQL 17, a role's transaction_timeout could end the session half way.
    perform set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) is not null;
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
        select version into its_version from dblock.ledger;
        if its_version > {{version}} then
            return;
        elsif its_version = {{version}} and to_regclass('dblock.locks') is not null and to_regclass('dblock.past') is not null then
            if (select fingerprint from dblock.ledger) = (
{{fingerprint}}
            ) then
                return;
            end if;
        end if;

        if not pg_has_role(its_owner, 'usage') then
            raise 'only role %, which owns the ledger, or a superuser can migrate it', its_owner::regrole
                using errcode = 'insufficient_privilege';
        end if;
        -- What an administrator adds must belong to the ledger's owner too, or the
        -- owner could not replace it in the next migration.
        if has_schema_privilege(its_owner, 'dblock', 'create') then
            begin
                perform set_config('role', pg_get_userbyid(its_owner), true);
            exception when insufficient_privilege then
                -- From PostgreSQL 16 a role can have another's rights and not be allowed to become it.
                null;
            end;
        end if;
        -- No member changes a row while the tables and functions change.
        set local lock_timeout = '{{migration_turnstile_wait}}';
        lock table dblock.turnstile in exclusive mode;
    end if;

    -- Members, readers and fenced transactions queue behind a wait for a table, so give up soon.
    set local lock_timeout = '{{migration_table_wait}}';
    known_functions := array(select oid from pg_proc where pronamespace = 'dblock'::regnamespace);
    known_relations := array(select oid from pg_class where relnamespace = 'dblock'::regnamespace);
    for i in its_version + 1 .. {{version}} loop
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
    -- Whoever may use dblock.enrol, dblock.claims or its sequence may use the new objects of that kind.
    -- That keeps a backup role working, and members whose rights come through groups.
    for added in
        select acl.privilege_type, 'routine ' || p.oid::regprocedure as object, acl.grantee
        from pg_proc p, pg_proc model, aclexplode(coalesce(model.proacl, acldefault('f', model.proowner))) acl
        where p.pronamespace = 'dblock'::regnamespace and p.oid <> all (known_functions)
            and model.oid = any (known_functions) and model.proname = 'enrol'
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

    update dblock.ledger set version = {{version}}, fingerprint = (
{{fingerprint}}
    );
exception when others then
    -- The next statement raises the error. The server logs a statement that fails, and a
    -- controller tries this long one every second for as long as it does.
    get stacked diagnostics detail = pg_exception_detail;
    perform set_config('dblock.failure', jsonb_build_object('state', sqlstate, 'message', sqlerrm, 'detail', detail)::text, true);
end $migrate$;
