-- Digests of the ledger's functions and of its views, as the catalog has them.
-- They hold no oid, so a dump and restore keeps them. The search path must be
-- pg_catalog alone, since it decides which names are printed with their schema.
select
    (select sha256(convert_to(coalesce(string_agg(definition, e'\n' order by definition collate "C"), ''), 'UTF8'))
    from (select row(proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
            prosrc, provolatile, proisstrict, prosecdef, proconfig)::text as definition
        from pg_proc where pronamespace = 'dblock'::regnamespace) each_function) as functions,
    (select sha256(convert_to(coalesce(string_agg(relname || pg_get_viewdef(oid), e'\n' order by relname), ''), 'UTF8'))
    from pg_class where relnamespace = 'dblock'::regnamespace and relkind = 'v') as views
