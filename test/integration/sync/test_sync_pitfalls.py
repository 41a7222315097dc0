"""Set-ups and slips that could quietly skip, repeat or misjudge records."""

import re
import time

import pytest

from harness.emulator import Record
from harness.stream import KEYED, KEYLESS, Stream, Sync, insert, numbered


def test_a_strangers_table_replaces_a_dropped_source_only_when_named(db, emulator):
    stream = Stream(db, emulator)
    stream.publish(insert(1, "a"))
    stream.call()
    db.sql("DROP FOREIGN TABLE src.t; CREATE ROLE stranger")
    stream.import_source()
    db.sql("ALTER FOREIGN TABLE src.t OWNER TO stranger")
    assert db.rows("SELECT source, state FROM datahub.sync_status") == [(None, "blocked")]
    stream.publish(insert(2, "b"))
    assert "1 record applied" in stream.call()


@pytest.mark.parametrize("zone", ["UTC+8", "GMT +08:00", "CST"])
def test_a_start_in_a_zone_that_postgres_would_misread_is_refused(db, emulator, zone):
    failure = Stream(db, emulator).error("reset_sync", f"2024-01-01 08:00 {zone}")
    assert "ambiguous" in failure.message


def test_latest_is_fixed_when_start_sync_returns(db, emulator):
    stream = Stream(db, emulator, start_at="latest")
    stream.publish(insert(1, "old"))
    db.sql("BEGIN")
    stream.call("start_sync")
    stream.publish(insert(2, "new"))
    db.sql("COMMIT")
    assert stream.synced() == [(2, "new")]
    assert "no effect" in stream.call("set_sync_property", "start_at", "oldest")


def test_a_reset_leaves_no_dead_letter_for_a_record_that_is_read_again(db, emulator):
    stream = Stream(db, emulator, f"{KEYLESS} CONSTRAINT c CHECK (v <> 'bad')", format="none",
                    on_error="dead_letter")
    stream.publish(insert(1, "bad"))
    stream.call()
    stream.call("reset_sync")
    stream.call()
    db.sql("ALTER TABLE t DROP CONSTRAINT c")
    stream.call("retry_dead_letters")
    assert stream.rows() == [(1, "bad")]


def test_a_second_sync_is_refused_after_the_endpoint_has_changed(db, emulator):
    Stream(db, emulator, KEYLESS, format="none").call()
    endpoint = emulator.endpoint.replace("127.0.0.1", "localhost")
    db.sql(f"""ALTER SERVER hub OPTIONS (SET endpoint '{endpoint}');
               CREATE FOREIGN TABLE twin (id bigint, v text) SERVER hub OPTIONS (topic 't')""")
    assert "already synced" in Sync(db, "twin", "t").error()


def test_a_second_sync_into_a_partition_is_refused(db, emulator):
    stream = Stream(db, emulator, KEYLESS, format="none", partition_by="LIST (id)")
    db.sql("CREATE TABLE part PARTITION OF t DEFAULT")
    stream.call()
    assert "already synced" in Sync(db, "src.t", "part").error()


@pytest.mark.parametrize("setup, columns", [
    ("CREATE SEQUENCE s START 3000000000", f"{KEYED}, n int DEFAULT nextval('s')"),
    ("""CREATE FUNCTION known(text) RETURNS boolean LANGUAGE plpgsql
            AS 'BEGIN RETURN EXISTS (SELECT FROM gone); END';
        CREATE DOMAIN d AS text CHECK (known(VALUE))""", "id bigint PRIMARY KEY, v d")])
def test_a_fault_of_the_table_makes_no_dead_letters(db, emulator, setup, columns):
    db.sql(setup)
    stream = Stream(db, emulator, columns, on_error="dead_letter")
    stream.publish(insert(1, "a"))
    assert stream.error().sqlstate in ("22003", "42P01")
    assert stream.dead_letters() == []


def test_a_mistake_in_the_set_up_does_not_commit_the_callers_work(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY")
    db.sql("INSERT INTO t VALUES (1)")
    assert "Import field" in db.error(f"DO $$ BEGIN TRUNCATE t; {stream.statement()}; END $$")
    assert stream.rows() == [(1,)]


def test_a_retry_leaves_the_callers_constraints_deferred(db, emulator):
    stream = Stream(db, emulator)
    stream.call()
    db.sql("CREATE TABLE child (id bigint REFERENCES t INITIALLY DEFERRED)")
    db.sql(f"""DO $$ BEGIN {stream.statement("retry_dead_letters")};
                   INSERT INTO child VALUES (1); INSERT INTO t VALUES (1); END $$""")
    assert db.column("SELECT id FROM child") == [1]


def test_a_keyed_target_with_a_rule_is_refused(db, emulator):
    stream = Stream(db, emulator)
    db.sql("CREATE RULE r AS ON INSERT TO t DO ALSO NOTIFY t")
    assert "rule" in stream.error().message


def test_the_hint_for_a_wrong_mode_works_where_the_sync_sets_it(db, emulator):
    stream = Stream(db, emulator)
    stream.set(sync_mode="none")
    stream.publish(insert(1, "a"))
    db.sql(re.search("CALL .*", stream.error().hint)[0])
    assert stream.synced() == [(1, "a")]


def test_oldest_is_whatever_is_left_at_the_first_read_and_no_longer(db, emulator):
    stream = Stream(db, emulator)
    stream.publish(*numbered(0, 6))
    emulator.expire(*stream.topic, 0, before=2)
    stream.call("reset_sync")
    emulator.expire(*stream.topic, 0, before=4)
    assert [row[0] for row in stream.synced()] == [4, 5]
    assert stream.status("lost") == 0
    stream.publish(*numbered(6, 9))
    emulator.expire(*stream.topic, 0, before=8)
    assert "2 records" in stream.error()


def test_a_sync_can_begin_while_the_oldest_records_keep_expiring(db, emulator):
    stream = Stream(db, emulator, KEYLESS, format="none")
    edge = int(time.time() * 1000) - 7 * 86_400_000
    emulator.configure(retention=False)
    emulator.publish(*stream.topic, [Record([n, "v"], system_time=edge - 1000 + n * 5)
                                     for n in range(30_000)])
    emulator.configure(retention=True)
    emulator.fault("latency", ms=20)
    stream.call()
    ids = stream.ids()
    assert ids[0] > 0 and ids == list(range(ids[0], 30_000))
