"""A batch is committed in parts where one long transaction would slow the server down."""

import pytest

from write_paths import SYNC, insert, make_source, make_target, update

STAMPED = """CREATE TABLE t (id bigint PRIMARY KEY, v text CHECK (v <> 'bad'),
                             written_by xid8 DEFAULT pg_current_xact_id())"""


def with_bad_records(db, emulator):
    make_source(db, emulator, [record for key in range(1500)
                               for record in insert(key, "good" if key % 5 else "bad")])
    make_target(db, STAMPED, on_error="dead_letter")


def check_each_record_once(db):
    assert db.value("SELECT count(*) FROM t") == 1200
    assert db.column("SELECT sequence FROM datahub.dead_letters ORDER BY 1") == list(
        range(0, 1500, 5))
    assert db.row("SELECT records, rejected FROM datahub.sync_status") == (1200, 300)


def test_no_transaction_has_more_than_64_subtransactions(new_cluster, new_db, emulator):
    db = new_db(new_cluster(autovacuum="off"))  # nothing else takes an XID
    with_bad_records(db, emulator)
    db.sql(SYNC)
    xids = db.column("""SELECT written_by::text::bigint FROM t
                        UNION SELECT pg_current_xact_id()::text::bigint ORDER BY 1""")
    assert max(later - earlier - 1 for earlier, later in zip(xids, xids[1:])) <= 64
    check_each_record_once(db)


def test_the_callers_transaction_is_never_committed(db, emulator):
    with_bad_records(db, emulator)
    db.sql("BEGIN")
    db.sql(SYNC)
    check_each_record_once(db)
    db.sql("ROLLBACK")
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("check, is_split", [("", False), ("CHECK (v <> 'bad')", True)])
def test_a_row_with_many_versions_is_committed_unless_they_fold(db, emulator, check, is_split):
    make_source(db, emulator, [record for n in range(1000) for record in update(1, str(n))])
    make_target(db, f"CREATE TABLE t (id bigint PRIMARY KEY, v text {check})")
    db.sql(SYNC)
    assert db.rows("TABLE t") == [(1, "999")]
    assert db.value("SELECT records FROM datahub.sync_status") == 2000
    assert (db.value("SELECT batches FROM datahub.sync_stats") >= 5) == is_split


def test_a_sync_that_stops_in_a_later_part_goes_on_from_there(db, emulator):
    values = ["bad" if n == 700 else str(n) for n in range(1000)]
    make_source(db, emulator, [record for value in values for record in update(1, value)])
    make_target(db, STAMPED + """; CREATE TABLE log (place serial, v text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log (v) VALUES (NEW.v); RETURN NULL; END';
        CREATE TRIGGER g AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()""")
    assert db.error(SYNC).sqlstate == "23514"
    assert db.value("SELECT v FROM t") == "699"
    db.sql("ALTER TABLE t DROP CONSTRAINT t_v_check")
    db.sql(SYNC)
    assert db.column("SELECT v FROM log ORDER BY place") == values
