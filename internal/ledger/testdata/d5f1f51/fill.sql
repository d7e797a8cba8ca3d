-- It ends as the session of east, which is member 1.
create function pg_temp.claim(name text, key int, more jsonb default '{}') returns jsonb
return jsonb_build_object('kind', 'Job', 'namespace', 'default', 'name', name, 'uid', name, 'holder', 'job/' || name, 'lock', 'orders',
    'mutexes', jsonb_build_array(jsonb_build_object('name', 'm' || key, 'key', key::text))) || more;

create function pg_temp.send(me int, op text, claim jsonb, more jsonb default '{}') returns jsonb
language sql as $$
    select dblock.batch(me, array[convert_to((jsonb_build_object('op', op, 'claim', claim, 'pods', '[]'::jsonb, 'locks', 'none',
        'seq', (select seq from dblock.claims where ref = dblock.ref_of(send.claim))) || more)::text, 'UTF8')], '{}')
$$;

set dblock.protocol = 5;
select dblock.enrol('east', ''), dblock.enrol('west', ''), dblock.enrol('north', '');
select dblock.pause('default', 'frozen', 'a restore');

select dblock.arrive(2, 'west'), dblock.settle(2);
select pg_temp.send(2, 'enqueue', pg_temp.claim('second', 1));
select pg_temp.send(2, 'acquire', pg_temp.claim('paused', 3, '{"lock": "frozen"}'));
select pg_advisory_unlock(1684171883, 2);

-- north was drained, and has only a place.
select dblock.arrive(3, 'north'), dblock.settle(3);
select pg_temp.send(3, 'enqueue', pg_temp.claim('drained', 4));
select pg_temp.send(3, 'aside', pg_temp.claim('drained', 4), '{"withLock": true}');
select dblock.resign(3), pg_advisory_unlock(1684171883, 3);

select dblock.arrive(1, 'east'), dblock.settle(1);
select pg_temp.send(1, 'acquire', pg_temp.claim('holder', 1, '{"takeoverAfterSeconds": 1}'), '{"pods": [{"uid": "1", "name": "holder-1"}]}');
select pg_temp.send(1, 'acquire', pg_temp.claim('done', 2, '{"once": {"key": "v1", "retainSeconds": 3600}}'));
select pg_temp.send(1, 'release', pg_temp.claim('done', 2, '{"once": {"key": "v1", "retainSeconds": 3600}}'),
    '{"locks": "main", "held": true, "succeeded": true}');
select pg_temp.send(1, 'acquire', pg_temp.claim('third', 1));
select pg_temp.send(1, 'acquire', pg_temp.claim('first', 1, '{"priority": 5}'));
select pg_temp.send(1, 'acquire', pg_temp.claim('pooled', 5, '{"mutexes": [{"name": "m5", "key": "5", "shared": true, "limit": 2}]}'));
