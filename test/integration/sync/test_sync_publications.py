"""A subscriber to the target sees each change, in order."""

import pytest

from harness.stream import Stream, after, before, delete, insert

PUBLICATIONS = ["TABLE t", "ALL TABLES", "TABLES IN SCHEMA public"]


@pytest.mark.parametrize("direct", ["on", "off"])
def test_no_change_is_folded_away_or_sorted(new_cluster, new_db, emulator, direct):
    db = new_db(new_cluster(wal_level="logical"))
    stream = Stream(db, emulator)
    db.sql(f"SET datahub_fdw.direct_write = {direct}")
    has_schemas = db.value("SELECT current_setting('server_version_num')::int >= 150000")
    for n, scope in enumerate(PUBLICATIONS if has_schemas else PUBLICATIONS[:2]):
        db.sql(f"CREATE PUBLICATION p{n} FOR {scope}")
        db.sql(f"SELECT pg_create_logical_replication_slot('s{n}', 'pgoutput')")
        stream.publish(insert(2, "a"), before(2), after(2, "b"), before(2), after(2, "c"),
                       insert(1, "a"), delete(2), delete(1))
        stream.call()
        assert db.value(f"""
            SELECT string_agg(chr(get_byte(data, 0)), '')
            FROM pg_logical_slot_get_binary_changes('s{n}', NULL, NULL, 'proto_version', '1',
                                                    'publication_names', 'p{n}')
            WHERE chr(get_byte(data, 0)) IN ('I', 'U', 'D')
              AND substr(data, 2, 4) = oidsend('t'::regclass)""") == "IUUIDD", scope
        db.sql(f"DROP PUBLICATION p{n}")
