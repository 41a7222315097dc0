"""Syncs from bytes that this project did not produce."""

from harness.recorded import recordings, replaying
from harness.stream import Sync


def test_every_recorded_reply_is_applied_once(db, vectors):
    """The scan that judges the values is itself held to the recorded ones elsewhere."""
    for number, recording in enumerate(recordings(vectors)):
        columns = ", ".join(f'"{field["name"]}" text' for field in recording.fields or [])
        db.sql(f"""CREATE FOREIGN TABLE s{number} (_sequence bigint, _batch_index int,
                       _attributes jsonb, {columns or "_data bytea"})
                   SERVER hub OPTIONS (protocol '{recording.protocol}');
                   CREATE TABLE t{number} (LIKE s{number})""")
        sync = Sync(db, f"s{number}", f"t{number}")
        with replaying(recording) as endpoint:
            db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", endpoint)
            sync.call()
            sync.call()
            assert sync.rows() == db.rows(f"SELECT * FROM s{number} ORDER BY 1, 2")
        assert sync.rows("_sequence, _attributes") == [
            (record["sequence"], record["attributes"]) for record in recording.records]
