-- All of a member's pending calls, in one round trip and one commit. Package batch defines
-- the JSON of a request.

-- Answers a call as far as that takes no advisory lock. share is how many more
-- mutexes the claim's namespace may hold, or null.
create or replace function dblock.answer(me int, request jsonb, present int[], share int) returns jsonb
language plpgsql as $$
declare
    its_seq bigint := request ->> 'seq';
    asked jsonb := request -> 'claim';
    verdict text;
begin
    if asked ? 'newest' then
        -- A waiter that was superseded may have a new seq, which its member has yet to see.
        its_seq := coalesce((select seq from dblock.claims where member = me and ref = dblock.ref_of(asked)), its_seq);
    end if;
    if request ? 'report' then
        perform dblock.report(me, its_seq, request -> 'report');
    end if;
    case request ->> 'op'
    when 'acquire' then
        select * into verdict, its_seq from dblock.decide(me, asked, present);
        if verdict = 'Next' and request ? 'lacking' then
            perform dblock.name_blocker(its_seq, asked, request ->> 'blocker');
            return dblock.reply_unless_busy(verdict, its_seq, asked);
        elsif verdict = 'Next' then
            if jsonb_array_length(asked -> 'mutexes') <= share is not false then
                return jsonb_build_object('verdict', 'Locking', 'seq', its_seq);
            end if;
            verdict := 'ShareFull';
        end if;
        perform dblock.unblame(its_seq, asked);
        return dblock.reply(verdict, its_seq);
    when 'release' then
        return dblock.finish(me, its_seq, request ->> 'outcome');
    when 'deactivate' then
        if its_seq is null then
            its_seq := (dblock.enqueue(me, asked)).seq;
        end if;
        return dblock.deactivate_own(me, its_seq, request ->> 'reason', request -> 'dismissal', request ->> 'outcome');
    when 'admit' then
        if request ? 'idle' then
            perform dblock.give_way(its_seq);
        end if;
        return dblock.admit_pods(me, its_seq, request -> 'pods', request ? 'renew');
    when 'reassert' then
        its_seq := dblock.reassert_hold(me, asked, coalesce((request ->> 'token')::bigint, 0), request -> 'pods') #>> '{row,seq}';
        update dblock.claims set slot = (request ->> 'slot')::int where seq = its_seq and request ? 'slot';
        return dblock.reply('Granted', its_seq);
    when 'report' then
        return dblock.reply('Noted', its_seq);
    when 'blame' then
        return dblock.blame_client(me, its_seq);
    when 'announce' then
        return jsonb_build_object('verdict', 'Announced');
    end case;
end $$;

-- Grants a claim that lacks only its advisory locks, if it has them or can take them.
create or replace function dblock.lock_and_hold(me int, claim_seq bigint, request jsonb) returns jsonb
language plpgsql as $$
declare
    locked boolean := request ->> 'locks' = 'spare';
begin
    if request ->> 'locks' = 'none' then
        locked := dblock.take_locks(me, request -> 'claim' -> 'mutexes');
    end if;
    if not locked then
        perform dblock.blame_client(me, claim_seq);
        return dblock.reply_unless_busy('SQLClient', claim_seq, request -> 'claim');
    end if;
    perform dblock.hold(claim_seq, dblock.new_token(), request -> 'pods');
    return dblock.reply('Granted', claim_seq);
end $$;

-- Each call comes as bytes, so that text which the database can't store fails that
-- call alone. shares has the room of each namespace that has a limit.
create or replace function dblock.batch(me int, calls bytea[], shares jsonb) returns jsonb
language plpgsql as $$
declare
    present int[];
    counted int[];
    sent bytea;
    request jsonb;
    reply jsonb;
    replies jsonb[] := '{}';
    -- The call may have changed the session's advisory locks.
    touched boolean;
    namespace text;
    mutexes int;
    changes jsonb[] := '{}';
    searched text[] := '{}';
    keys text[];
begin
    perform dblock.enter(me);
    present := dblock.present();
    counted := present || dblock.rejoining(me, present);
    foreach sent in array calls loop
        touched := false;
        begin
            request := convert_from(sent, 'UTF8');
            namespace := request -> 'claim' ->> 'namespace';
            mutexes := jsonb_array_length(request -> 'claim' -> 'mutexes');
            reply := dblock.answer(me, request, counted, (shares ->> namespace)::int);
            if reply ->> 'verdict' = 'Locking' then
                touched := true;
                reply := dblock.lock_and_hold(me, (reply ->> 'seq')::bigint, request);
                if reply ->> 'verdict' = 'Granted' then
                    shares := shares || jsonb_build_object(namespace, (shares ->> namespace)::int - mutexes);
                    changes := changes || request;
                    reply := reply || jsonb_build_object('yields', (
                        select member <> me from dblock.wants where key = request -> 'claim' -> 'mutexes' -> 0 ->> 'key'
                            and not held and not blocked_elsewhere and member + 0 = any (present) order by rank, seq limit 1));
                end if;
            elsif reply ->> 'verdict' in ('Released', 'Deactivated') then
                -- A SQL client that waits has the lock as soon as it is dropped, before a later call can try.
                if request ->> 'locks' = 'main' then
                    touched := true;
                    perform dblock.drop_locks(request -> 'claim' -> 'mutexes', mutexes);
                end if;
                if request ? 'held' then
                    shares := shares || jsonb_build_object(namespace, (shares ->> namespace)::int + mutexes);
                end if;
                -- Locks on a spare connection have yet to be dropped, so the member announces later.
                if request ->> 'locks' in ('main', 'none') then
                    changes := changes || request;
                end if;
            elsif reply ->> 'verdict' = 'Announced' then
                changes := changes || request;
            end if;
        exception when others then
            reply := jsonb_build_object('failure', jsonb_build_object('code', sqlstate, 'message', sqlerrm), 'touched', touched);
        end;
        replies := replies || reply;
    end loop;

    -- Only now, so as to search each queue once, and to wake nobody who has been granted.
    foreach request in array changes loop
        keys := '{}';
        if request ->> 'op' <> 'acquire' or request -> 'claim' @> '{"mutexes": [{"shared": true}]}' then
            keys := array(select key from dblock.wants_of(request -> 'claim') where key <> all (searched));
            searched := searched || keys;
        end if;
        perform dblock.tell(request -> 'claim', dblock.next_up(keys, present), request ? 'held');
    end loop;
    return jsonb_build_object('replies', replies, 'room', (select dblock.budget() - held from dblock.ledger));
end $$;
