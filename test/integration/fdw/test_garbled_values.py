"""Seeded mutations of option and property values, through SQL, where filters and mappings are also
checked against a table. Each must be accepted or refused as the user's mistake."""

from random import Random

import psycopg2
import pytest

from harness.stream import Stream

PROPERTIES = {
    "sync_mode": "dts", "upsert_mode": "insert_or_ignore", "columns": 'id, "v", `v`',
    "start_at": "2024-01-31 23:59:59+08", "timestamp_unit": "second", "timezone": "<+08>-08",
    "pair_timeout": "1.5min", "batch_size": "1000", "workers": "2",
    "filter": "(t.*) IS NOT NULL AND v IN ('a', 'b') OR (ARRAY[id])[1] > 0",
    "mapping": '{"v": "CASE id WHEN 1 THEN upper(v) END", "id": "(t).id"}',
}
OPTIONS = {
    "endpoint": "http://[::1]:8080/", "connect_timeout": "1.5s", "max_retries": "8",
    "project": "shop", "protocol": "batch", "fetch_size": "1000", "shard_key": 'id, "v"',
    "timestamp_unit": "second", "access_id": "id", "subscription_id": "123",
}
PIECES = [*"*\"'`,.;:()[]{}<>\\%$-+ \n\t0e", "订", "9" * 30, "(" * 500, "x" * 5000, "NaN", "null",
          "DEFAULT", "SELECT ", " OVER ()", "::void", "::record", "$1", "\\u0000", "--", "/*"]


def mutations(text, random, count):
    for _ in range(count):
        mutant = text
        for _ in range(random.randint(1, 3)):
            start = random.randrange(len(mutant) + 1)
            end = start + random.choice([0, 0, 1, 3, len(mutant)])
            mutant = mutant[:start] + random.choice(PIECES + [""]) + mutant[end:]
        yield mutant
    yield from PIECES


def refusals(db, statement, key, values):
    """The SQLSTATE for each value, or None if it was accepted."""
    for value in values:
        try:
            db.sql(statement, key, value)
            yield None
        except psycopg2.Error as error:
            assert error.pgcode and not error.pgcode.startswith("XX"), (key, value, error)
            yield error.pgcode


@pytest.mark.parametrize("key", PROPERTIES)
def test_a_garbled_property_is_refused_or_can_be_read_back(db, emulator, key):
    Stream(db, emulator)
    statement = "CALL datahub.set_sync_property('src.t', 't', %s, %s)"
    assert any(list(refusals(db, statement, key, mutations(PROPERTIES[key], Random(key), 200))))
    # Setting a filter reads all the other properties.
    db.sql(statement, "filter", "true")


@pytest.mark.parametrize("key", OPTIONS)
def test_a_garbled_option_is_no_internal_error(db, key):
    for catalog in ("pg_foreign_server", "pg_foreign_table", "pg_user_mapping"):
        statement = f"SELECT datahub.fdw_validator(ARRAY[%s || '=' || %s], '{catalog}'::regclass)"
        assert any(list(refusals(db, statement, key, mutations(OPTIONS[key], Random(key), 100))))
