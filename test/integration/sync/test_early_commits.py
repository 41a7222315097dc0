"""A batch is committed in parts where one long transaction would be slow, and only there."""

import pytest

from harness.stream import KEYED, Stream, insert, update

STAMPED = f"{KEYED} CHECK (v <> 'bad'), written_by xid8 DEFAULT pg_current_xact_id()"
FOREIGN_KEY = """CREATE TABLE parent AS SELECT generate_series(0, 999)::bigint AS id;
                 ALTER TABLE parent ADD PRIMARY KEY (id);
                 ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent"""


def with_bad_records(stream):
    stream.set(on_error="dead_letter")
    stream.publish(*(insert(key, "good" if key % 5 else "bad") for key in range(1500)))
    return stream


def check_each_record_once(db):
    assert db.value("SELECT count(*) FROM t") == 1200
    assert db.column("SELECT sequence FROM datahub.dead_letters ORDER BY 1") == list(
        range(0, 1500, 5))
    assert db.row("SELECT records, rejected FROM datahub.sync_status") == (1200, 300)


def test_no_transaction_has_more_than_64_subtransactions(new_cluster, new_db, emulator):
    db = new_db(new_cluster(autovacuum="off"))  # nothing else takes an XID
    with_bad_records(Stream(db, emulator, STAMPED)).call()
    xids = db.column("""SELECT written_by::text::bigint FROM t
                        UNION SELECT pg_current_xact_id()::text::bigint ORDER BY 1""")
    assert max(later - earlier - 1 for earlier, later in zip(xids, xids[1:])) <= 64
    check_each_record_once(db)


def test_the_callers_transaction_is_never_committed(db, new_stream):
    stream = with_bad_records(new_stream(STAMPED))
    db.sql("BEGIN")
    stream.call()
    check_each_record_once(db)
    db.sql("ROLLBACK")
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("check, is_split", [("", False), ("CHECK (v <> 'bad')", True)])
def test_a_row_with_many_versions_is_committed_unless_they_fold(db, new_stream, check, is_split):
    stream = new_stream(f"{KEYED} {check}")
    records = stream.publish(*(update(1, to=(1, n)) for n in range(1000)))
    assert stream.synced() == [(1, "999")] and stream.status("records") == len(records)
    assert (db.value("SELECT batches FROM datahub.sync_stats") >= 5) == is_split


def test_a_sync_that_stops_in_a_later_part_goes_on_from_there(db, new_stream):
    values = ["bad" if n == 700 else str(n) for n in range(1000)]
    stream = new_stream(STAMPED)
    stream.set(columns="id, v")
    stream.publish(*(update(1, to=(1, value)) for value in values))
    db.sql("""CREATE TABLE log (place serial, v text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log (v) VALUES (NEW.v); RETURN NULL; END';
        CREATE TRIGGER g AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()""")
    assert stream.error().sqlstate == "23514"
    assert db.value("SELECT v FROM t") == "699"
    db.sql("ALTER TABLE t DROP CONSTRAINT t_v_check")
    stream.call()
    assert db.column("SELECT v FROM log ORDER BY place") == values


@pytest.mark.parametrize("keys, rounds, constraint, is_split", [
    (1000, 2, "", False),
    (1000, 1, FOREIGN_KEY, False),
    (1000, 2, FOREIGN_KEY, True),
    (10, 20, "", False),
    (10, 200, "", True),
], ids=["twice", "once, foreign key", "twice, foreign key", "warm rows", "hot rows"])
def test_repeated_updates(db, emulator, keys, rounds, constraint, is_split):
    stream = Stream(db, emulator, batch=True)
    db.sql(f"""CREATE TABLE writers (id xid8 PRIMARY KEY);
               CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   INSERT INTO writers VALUES (pg_current_xact_id()) ON CONFLICT DO NOTHING;
                   RETURN NULL; END $$;
               CREATE TRIGGER note AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note();
               {constraint}""")
    # One sequence arrives in one page, and so makes one batch.
    stream.publish(*(update(key, to=(key, f"v{n}")) for n in range(rounds) for key in range(keys)),
                   shared_sequence=True)
    assert stream.synced() == [(key, f"v{rounds - 1}") for key in range(keys)]
    assert (db.value("SELECT count(*) FROM writers") > 1) == is_split
