-- The publications that a new table in the schema dblock would join: FOR ALL TABLES, or FOR TABLES IN SCHEMA.
-- It finds the latter by their dependencies, since PostgreSQL 14 has no pg_publication_namespace.
select pubname::text from pg_catalog.pg_publication p
where puballtables or exists (
    select from pg_catalog.pg_depend on_publication
        join pg_catalog.pg_depend on_schema using (classid, objid)
        join pg_catalog.pg_namespace n on n.oid = on_schema.refobjid
    where on_publication.refclassid = 'pg_catalog.pg_publication'::regclass and on_publication.refobjid = p.oid
        and on_schema.refclassid = 'pg_catalog.pg_namespace'::regclass and n.nspname = 'dblock')
order by pubname
