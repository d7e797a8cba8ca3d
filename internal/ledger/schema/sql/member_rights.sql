grant select, insert, update, delete on all tables in schema dblock to {{role}};
grant execute on all routines in schema dblock to {{role}};
