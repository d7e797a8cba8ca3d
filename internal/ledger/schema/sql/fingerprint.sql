-- A digest of dblock's functions, as the catalog has them. It holds no oid, so a dump and restore keeps
-- it. The search path must be pg_catalog alone, since it decides which names are printed with their schema.
select sha256(convert_to(coalesce(string_agg(definition, e'\n' order by definition collate "C"), ''), 'UTF8'))
from (
    select row(proname, pg_get_function_arguments(oid), pg_get_function_result(oid), prosrc, provolatile, proisstrict, prosecdef, proconfig)::text
    from pg_proc where pronamespace = 'dblock'::regnamespace and proname = any ('{ {{function_names}} }')) each_function (definition)
