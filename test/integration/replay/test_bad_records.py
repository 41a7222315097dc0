"""Whose fault a failure is, and the ways past a bad record."""

import pytest

from harness.stream import Change, Stream, delete, insert, numbered, update

needs = pytest.mark.needs

POSITIVE = "id bigint PRIMARY KEY, v int CONSTRAINT positive CHECK (v > 0)"


@pytest.fixture
def stream(new_stream):
    return new_stream(POSITIVE, shards=2)


@pytest.fixture
def lenient(stream):
    stream.set(on_error="dead_letter")
    return stream


def raise_on_two(db, statement):
    db.sql(f"""CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
                   AS $$ BEGIN {statement}; END $$;
               CREATE OR REPLACE TRIGGER refuse AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id = 2)
                   EXECUTE FUNCTION refuse()""")


@pytest.mark.parametrize("value, sqlstate, culprit", [("x", "22P02", '"v"'),
                                                      ("-1", "23514", "positive")])
def test_a_bad_record_stops_the_sync_after_what_precedes_it(stream, value, sqlstate, culprit):
    stream.publish(insert(1, 1), insert(2, 2), insert(3, value), insert(4, 4), shard=1)
    for _ in range(2):
        failure = stream.error()
        assert failure.sqlstate == sqlstate
        assert "shard 1" in failure and "sequence 2" in failure and culprit in failure
        assert "skip_record" in failure.hint and "dead_letter" in failure.hint
        assert stream.ids() == [1, 2]
    assert failure.message in stream.status("last_error")


def test_the_command_in_the_hint_gets_past_the_record(db, stream):
    stream.publish(insert(1, 1), insert(2, "x"), insert(3, 3), shard=1, shared_sequence=True)
    hint = stream.error().hint
    start = hint.index("CALL datahub.skip_record")
    db.sql(hint[start:hint.index(")", start) + 1])
    assert stream.synced() == [(1, 1), (3, 3)]
    assert stream.dead_letters("shard, sequence, batch_index") == [(1, 0, 1)]
    assert stream.status("last_error") is None


def test_mending_the_table_lets_the_record_in(db, stream):
    stream.publish(insert(1, -1))
    stream.error()
    db.sql("ALTER TABLE t DROP CONSTRAINT positive")
    assert stream.synced() == [(1, -1)]


def test_a_dead_letter_tells_all_about_its_record(lenient):
    _, bad, _ = lenient.publish(insert(1, 1), insert(2, "x"), insert(3, 3), shard=1)
    assert lenient.synced() == [(1, 1), (3, 3)]
    assert lenient.dead_letters("""shard, sequence, batch_index,
        extract(epoch FROM system_time) * 1000, sqlstate, message ~ 'invalid input syntax',
        failed_at <= now()""") == [(1, 1, 0, bad.system_time, "22P02", True, True)]
    assert lenient.status("rejected") == 1


@needs("inserts", "fields")
def test_a_dead_letter_has_every_field_of_its_record(lenient):
    [bad] = lenient.publish(insert(2, "x"))
    lenient.call()
    names = [name for name, _ in lenient.format.fields(lenient.upstream)]
    assert lenient.dead_letters("record") == [
        {name: value and str(value) for name, value in zip(names, bad.values)}]


@pytest.mark.parametrize("text, kept", [(b"ab\0cd", rb"ab\u0000cd"), (b"ab\xffcd", b"ab\xffcd")])
def test_raw_keeps_what_jsonb_cannot(db, new_stream, text, kept):
    stream = new_stream(on_error="dead_letter")
    stream.publish(insert(1, text))
    stream.call()
    assert kept in bytes(stream.dead_letters("raw")[0])
    stream.call("retry_dead_letters")
    assert stream.rows() == []
    db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD invalid_text 'strip')")
    stream.call("retry_dead_letters")
    assert stream.rows() == [(1, "abcd")]


@pytest.mark.parametrize("bad", [
    [Change("unknown", after=(1, 1)), insert(None, 1), delete(None, 1)],
    pytest.param([update(None, 1, to=(1, 1))], marks=needs("pairs"))])
def test_unknown_operations_and_null_keys_are_bad(lenient, bad):
    lenient.publish(*bad, insert(2, 2))
    assert lenient.synced() == [(2, 2)]
    assert lenient.rejected() == list(range(len(bad)))


def test_a_bad_record_that_folding_would_hide_is_still_bad(lenient):
    lenient.publish(insert(1, -1), insert(1, 1), insert(2, -1), delete(2), insert(1, -1))
    assert lenient.synced() == [(1, 1)]
    assert lenient.rejected() == [0, 2, 4]


def test_a_value_too_large_for_an_index_is_bad(db, new_stream):
    stream = new_stream(on_error="dead_letter")
    db.sql("CREATE INDEX ON t (v)")
    noise = db.value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n")
    stream.publish(insert(1, noise), insert(1, "a"), insert(2, noise))
    assert stream.synced() == [(1, "a")]
    assert stream.dead_letters() == [0, 2]


def test_a_deferred_constraint_finds_its_record(db, lenient):
    db.sql("ALTER TABLE t ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED")
    lenient.publish(insert(1, 1), insert(2, 1), insert(3, 3))
    assert lenient.synced() == [(1, 1), (3, 3)]
    assert lenient.dead_letters("sequence, sqlstate") == [(1, "23505")]


@pytest.mark.parametrize("statement", ["RAISE 'no twos'", "PERFORM 1 / (NEW.id - 2)"])
def test_a_triggers_error_about_the_data_is_the_records_fault(db, lenient, statement):
    raise_on_two(db, statement)
    lenient.publish(insert(1, 1), insert(2, 2), insert(3, 3))
    assert lenient.synced() == [(1, 1), (3, 3)]
    assert lenient.dead_letters() == [1]


def test_other_errors_are_never_the_records_fault(db, lenient):
    lenient.publish(insert(1, 1), insert(2, 2), insert(3, 3))
    for sqlstate in ("53100", "53200", "42501", "42P01", "55P03", "58030", "08006", "XX000"):
        raise_on_two(db, f"RAISE SQLSTATE '{sqlstate}'")
        assert lenient.error().sqlstate == sqlstate
    db.sql("DROP TRIGGER refuse ON t")
    assert lenient.synced() == [(1, 1), (2, 2), (3, 3)]
    assert lenient.dead_letters() == []


@pytest.mark.parametrize("timing", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_a_foreign_key_whose_row_has_not_arrived_is_not_the_records_fault(db, lenient, timing):
    db.sql(f"""CREATE TABLE parent (v int PRIMARY KEY);
               ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES parent {timing}""")
    lenient.publish(insert(1, 1))
    assert lenient.error().sqlstate == "23503"
    db.sql("INSERT INTO parent VALUES (1)")
    assert lenient.synced() == [(1, 1)]


def test_the_network_is_not_the_records_fault(db, emulator, lenient):
    db.sql("ALTER SERVER hub OPTIONS (ADD max_retries '1')")
    lenient.publish(insert(1, 1))
    for kind in ("corrupt", "cut", "error"):
        emulator.fault(kind, action="read")
        lenient.error()
        emulator.clear_faults()
    assert lenient.synced() == [(1, 1)]
    assert lenient.dead_letters() == []


def test_one_bad_record_in_a_thousand_costs_few_statements(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY CHECK (mod(id, 1000) <> 500), v text",
                    on_error="dead_letter")
    db.sql("""CREATE SEQUENCE statements;
              CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql
                  AS $$ BEGIN PERFORM nextval('statements'); RETURN NULL; END $$;
              CREATE TRIGGER tally BEFORE INSERT ON t EXECUTE FUNCTION tally()""")
    stream.publish(*numbered(0, 5000))
    assert len(stream.synced()) == 4995
    assert 0 < db.value("SELECT last_value FROM statements") < 500


@needs("key_changes")
@pytest.mark.parametrize("sequence", [1, pytest.param(2, marks=needs("pairs"))])
def test_skip_record_takes_the_whole_update_even_if_it_is_good(stream, sequence):
    stream.call("skip_record", 0, sequence)
    stream.publish(insert(1, 1), update(1, to=(2, 2)), insert(3, 3))
    stream.publish(insert(4, 4), insert(5, 5), insert(6, 6), shard=1)
    stream.call()
    assert stream.ids() == [1, 3, 4, 5, 6]
    assert stream.rejected() == [1]


def test_skip_record_refuses_a_record_that_was_applied(stream):
    stream.publish(insert(1, 1))
    stream.call()
    assert "sequence 0" in stream.error("skip_record", 0, 0)
    assert stream.error("skip_record", 0, -1).sqlstate.startswith("22")


@needs("key_changes")
def test_retry_applies_dead_letters_in_order_and_keeps_those_that_fail_again(db, lenient):
    lenient.publish(insert(1, -1), insert(1, -2), insert(2, "x"), insert(3, 3),
                    update(3, to=(4, -4)), insert(5, 5), update(5, to=(6, "y")))
    assert lenient.synced() == [(3, 3), (5, 5)]
    db.sql("ALTER TABLE t DROP CONSTRAINT positive")
    lenient.set(on_error="stop")
    for _ in range(2):
        lenient.call("retry_dead_letters")
        assert lenient.rows() == [(1, -2), (4, -4), (5, 5)]
        assert lenient.rejected() == [2, 6]


def test_retry_needs_no_topic_and_restores_the_reserved_columns(db, emulator, new_stream):
    stream = new_stream(f"{POSITIVE}, _sequence bigint, _attributes jsonb",
                        on_error="dead_letter")
    stream.publish(insert(1, 1), insert(2, -1), attributes={"k": "x"})
    stream.call()
    emulator.expire(*stream.topic)
    db.sql("ALTER TABLE t DROP CONSTRAINT positive")
    stream.call("retry_dead_letters")
    assert stream.rows("id, v, _sequence, _attributes - '__kafka_key__'") == [
        (1, 1, 0, {"k": "x"}), (2, -1, 1, {"k": "x"})]


@needs("plain")
def test_retries_at_once_apply_a_dead_letter_once(db, new_stream):
    stream = new_stream("id bigint CONSTRAINT never CHECK (false), v text", on_error="dead_letter")
    stream.publish(*numbered(0, 50))
    stream.call()
    db.sql("ALTER TABLE t DROP CONSTRAINT never")
    for call in [db.background(stream.statement("retry_dead_letters")) for _ in range(3)]:
        call.result()
    assert stream.ids() == list(range(50))


def test_dead_letters_roll_back_with_their_transaction(db, lenient):
    lenient.publish(insert(1, -1))
    db.sql(f"BEGIN; {lenient.statement()}; ROLLBACK")
    assert lenient.dead_letters() == []
    lenient.call()
    assert lenient.dead_letters() == [0]


def test_max_dead_letters_stops_the_sync_until_they_are_purged(lenient):
    bystander = lenient.create_table("u", POSITIVE, on_error="dead_letter")
    lenient.set(max_dead_letters=2)
    lenient.publish(insert(1, -1), insert(2, 2), insert(3, -1), insert(4, -1), insert(5, 5))
    bystander.call()
    assert "max_dead_letters" in lenient.error()
    assert (lenient.ids(), lenient.dead_letters()) == ([2], [0, 2])
    lenient.call("purge_dead_letters")
    assert lenient.synced() == [(2, 2), (5, 5)]
    assert (lenient.dead_letters(), bystander.dead_letters()) == ([3], [0, 2, 3])


def test_a_row_too_large_for_a_page_is_not_folded_away(db, new_stream):
    stream = new_stream(on_error="dead_letter")
    db.sql("ALTER TABLE t ALTER v SET STORAGE PLAIN")
    stream.publish(insert(1, "x" * 9000), insert(1, "small"))
    assert stream.synced() == [(1, "small")]
    assert stream.dead_letters("sqlstate") == ["54000"]
