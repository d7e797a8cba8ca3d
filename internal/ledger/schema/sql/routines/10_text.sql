-- Text in a database that is not UTF8. The first release sent UTF-8 without saying
-- so, and the server took each byte for a character of its own encoding.

-- Returns what that release meant, as far as this database can store it.
create or replace function dblock.mend(garbled text) returns text
language plpgsql stable as $$
begin
    return convert_from(convert_to(garbled, current_setting('server_encoding')), 'UTF8');
exception
    when character_not_in_repertoire then
        return garbled;
    when untranslatable_character then
        return regexp_replace(garbled, '[^\x01-\x7f]', '?', 'g');
end $$;

-- Whether the server converts this session's text.
create or replace function dblock.converts() returns boolean
language sql stable as $$
    select current_setting('client_encoding') = 'UTF8' and current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII')
$$;

-- The bytes that the first release hashed for a text, so that its run-once records still match.
create or replace function dblock.hashed_bytes(plain text) returns bytea
language plpgsql stable as $$
begin
    if dblock.converts() then
        begin
            return convert_to(convert_from(convert_to(plain, 'UTF8'), current_setting('server_encoding')), 'UTF8');
        exception when character_not_in_repertoire or untranslatable_character then
            -- That release failed on this text, and so recorded nothing.
            null;
        end;
    end if;
    return convert_to(plain, 'UTF8');
end $$;

-- Mends a member's claims when it first comes with a session that converts.
create or replace function dblock.mend_claims(me int) returns void
language plpgsql as $$
begin
    if dblock.converts() and not (select utf8 from dblock.members where id = me) then
        update dblock.claims set claim = dblock.mend(claim::text)::jsonb, note = null where member = me;
        update dblock.wants set name = dblock.mend(name) where member = me;
    end if;
    update dblock.members set utf8 = dblock.converts() where id = me and utf8 <> dblock.converts();
end $$;
