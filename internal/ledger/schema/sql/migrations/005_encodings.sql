-- Its last session told the server that it writes UTF-8. See dblock.mend.
alter table dblock.members add column if not exists utf8 boolean not null default false;
