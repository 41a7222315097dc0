-- Called only where Citus is installed; see citus.hpp. Every distributed commit is in doubt for a
-- moment, so this watches just those that were at its first look, and gives them a second.
CREATE FUNCTION datahub.await_citus_commits(target oid) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    prepared text[];
    unreachable text;
    in_doubt text[];
BEGIN
    IF NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = target) THEN
        RETURN;
    END IF;
    FOR look IN 1..20 LOOP
        SELECT string_to_array(string_agg(result, ' ') FILTER (WHERE success), ' '),
               min(result) FILTER (WHERE NOT success)
        INTO prepared, unreachable
        FROM run_command_on_all_nodes(
            'SELECT pg_catalog.string_agg(gid, '' '') FROM pg_catalog.pg_prepared_xacts');
        IF unreachable IS NOT NULL THEN
            RAISE connection_failure USING
                MESSAGE = 'could not ask a Citus node for its prepared transactions',
                DETAIL = unreachable;
        END IF;
        in_doubt := ARRAY(SELECT gid FROM pg_dist_transaction
                          WHERE gid = ANY (prepared) AND (look = 1 OR gid = ANY (in_doubt)));
        IF in_doubt = '{}' THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = format('a Citus node has yet to commit transaction %s', in_doubt[1]),
        DETAIL = 'A delete would miss the rows that it wrote.',
        HINT = 'Citus recovers it within citus.recover_2pc_interval. '
               'To do so now: SELECT recover_prepared_transactions()';
END
$$;
COMMENT ON FUNCTION datahub.await_citus_commits IS
    'internal: fails while a Citus node holds back rows that have been committed';
