-- Warns an administrator whose database publishes the ledger's tables.
do $subscribers$
declare
    publications constant text[] := array(
{{publications}}
    );
begin
    if cardinality(publications) > 0 then
        raise warning 'the ledger''s tables are in the publication %, and a subscriber that lacks one of them, or a column, stops applying all changes',
            array_to_string(publications, ', ')
            using hint = 'Run this script on each subscriber too, unless you have. See "Logical replication" in docs/postgresql.md.';
    end if;
end $subscribers$;
