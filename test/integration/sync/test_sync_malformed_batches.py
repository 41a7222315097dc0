"""A batch that has a right checksum and does not parse is one bad record."""

import pytest

from harness import wire
from harness.stream import KEYLESS, Stream, Sync, after, before, insert

ROW = b"\x02\x02" + b"\x02\x02v" + b"\x00"  # (1, 'v') with no attributes, in Avro
TOO_FEW_ROWS = wire.avro_batch(ROW, 2, field_count=2)


def around(db, emulator, batch, **properties):
    """A keyless target would show a row of NULLs, if the batch were taken for one."""
    stream = Stream(db, emulator, KEYLESS, format="none", batch=True, **properties)
    stream.publish(insert(1, "a"))
    emulator.write_batch(*stream.topic, batch)
    stream.publish(insert(2, "b"))
    return stream


def test_it_stops_the_sync_until_it_is_skipped_as_the_hint_says(db, emulator, vectors):
    batch = (vectors / "constructed/python-nonascii-attribute.batch0.bin").read_bytes()
    stream = around(db, emulator, batch)
    error = stream.error()
    assert error.sqlstate == "22000" and "sequence 1: the batch is malformed" in error.message
    assert stream.ids() == [1]
    db.sql(error.hint[error.hint.index("CALL datahub.skip_record"):].splitlines()[0])
    assert stream.synced("id") == [(1,), (2,)]
    assert stream.dead_letters("sequence, encode(raw, 'hex')") == [(1, batch.hex())]


def test_its_dead_letter_holds_its_bytes_and_fails_again_on_a_retry(db, emulator):
    stream = around(db, emulator, TOO_FEW_ROWS, on_error="dead_letter")
    assert "2 records applied, 1 sent to" in stream.call()
    letters = stream.dead_letters("encode(raw, 'hex'), record, message")
    [(raw, record, message)] = letters
    assert raw == TOO_FEW_ROWS.hex() and list(record) == ["malformed batch"]
    assert "the batch is malformed" in message
    assert "0 applied, 1 failed again" in stream.call("retry_dead_letters")
    assert stream.dead_letters("encode(raw, 'hex'), record, message") == letters
    assert stream.ids() == [1, 2]


def test_it_is_not_taken_for_a_payload(db, emulator):
    emulator.create_topic("shop", "t", batch=True)
    emulator.write_batch("shop", "t", TOO_FEW_ROWS)
    db.sql("""CREATE FOREIGN TABLE src (_data bytea) SERVER hub OPTIONS (topic 't');
              CREATE TABLE t (_data bytea)""")
    sync = Sync(db, "src", "t")
    sync.set(on_error="dead_letter", filter="_data IS NOT NULL")
    sync.call()
    assert "0 applied, 1 failed again" in sync.call("retry_dead_letters")
    assert (sync.rows(), sync.dead_letters("encode(raw, 'hex')")) == ([], [TOO_FEW_ROWS.hex()])


def test_a_change_stream_goes_on_after_it(db, emulator):
    stream = Stream(db, emulator, batch=True, on_error="dead_letter")
    stream.publish(insert(1, "a"))
    emulator.write_batch(*stream.topic, TOO_FEW_ROWS)
    stream.publish(before(1, "a"), after(2, "b"))
    assert (stream.synced(), stream.dead_letters()) == ([(2, "b")], [1])


@pytest.mark.parametrize("grant, shown", [("SELECT", True), ("SELECT (id, v)", False)])
def test_its_bytes_are_kept_only_for_a_role_that_may_read_them_all(db, emulator, grant, shown):
    stream = around(db, emulator, TOO_FEW_ROWS, on_error="dead_letter")
    db.sql(f"""CREATE ROLE reader; GRANT USAGE ON SCHEMA src TO reader;
               GRANT {grant} ON src.t TO reader; GRANT ALL ON t TO reader; SET ROLE reader""")
    stream.call()
    assert stream.dead_letters("raw IS NOT NULL") == [shown]
