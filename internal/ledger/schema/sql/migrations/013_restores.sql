-- When the change that closed it was announced, on its controller's clock. See dblock.changed_since.
alter table dblock.moves add column if not exists announced timestamptz not null default '-infinity';
drop function if exists dblock.move_out(int, text, text[], text[], text);
