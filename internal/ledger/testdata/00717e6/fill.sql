-- It ends as the session of east, which is member 1.
create function pg_temp.claim(name text, key int, more jsonb default '{}') returns jsonb
return jsonb_build_object('kind', 'Job', 'namespace', 'default', 'name', name, 'uid', name, 'holder', 'job/' || name, 'lock', 'orders',
    'mutexes', jsonb_build_array(jsonb_build_object('name', 'm' || key, 'key', key::text))) || more;

select dblock.enrol('east', ''), dblock.enrol('west', '');

select dblock.arrive(1, 'east'), dblock.settle(1);
select dblock.acquire(1, pg_temp.claim('holder', 1, '{"takeoverAfterSeconds": 1}'), '[{"uid": "1", "name": "holder-1"}]', true), pg_advisory_lock(1);
select dblock.acquire(1, pg_temp.claim('done', 2, '{"once": {"key": "v1", "retainSeconds": 3600}}'), '[]', true);
select dblock.release(1, 2, true);

select dblock.arrive(2, 'west'), dblock.settle(2);
select dblock.acquire(2, pg_temp.claim('second', 1), '[]', false);
select pg_advisory_unlock(1684171883, 2);

select dblock.arrive(1, 'east'), pg_advisory_unlock(1684171883, 1);
select dblock.acquire(1, pg_temp.claim('third', 1), '[]', false);
select dblock.acquire(1, pg_temp.claim('first', 1, '{"priority": 5}'), '[]', false);
