"""Scans of bytes that this project did not produce."""

import base64
from decimal import Decimal

from harness.recorded import recordings, replaying

# How to select a field of each type, and the same value from its text in replies.json.
EXPECTATIONS = {
    "FLOAT": ("{}", float),
    "DOUBLE": ("{}", float),
    "DECIMAL": ("{}", Decimal),
    "STRING": ("{}", str),
    "BOOLEAN": ("{}", lambda text: text == "true"),
    "TIMESTAMP": ("extract(epoch FROM {}) * 1000000", int),
    "BLOB": ("encode({}, 'hex')", lambda text: base64.b64decode(text).hex()),
}


def test_every_recorded_reply_scans_to_its_values(db, vectors):
    for number, recording in enumerate(recordings(vectors)):
        fields = recording.fields or [{"name": "_data", "type": "BLOB"}]
        ways = [EXPECTATIONS.get(field["type"], ("{}", int)) for field in fields]
        types = {"TINYINT": "smallint", "FLOAT": "real", "DOUBLE": "float8", "STRING": "text",
                 "TIMESTAMP": "timestamptz", "BLOB": "bytea"}
        columns = ", ".join(f'"{f["name"]}" {types.get(f["type"], f["type"])}' for f in fields)
        selected = ", ".join(way.format(f'"{f["name"]}"') for f, (way, _) in zip(fields, ways))
        db.sql(f"""CREATE FOREIGN TABLE t{number} ({columns}, _sequence bigint,
                       _system_time timestamptz, _attributes jsonb)
                   SERVER hub OPTIONS (protocol '{recording.protocol}')""")

        with replaying(recording) as endpoint:
            db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", endpoint)
            rows = db.rows(f"""SELECT _sequence, extract(epoch FROM _system_time) * 1000,
                                      _attributes, {selected} FROM t{number}""")

        assert rows == [
            (record["sequence"], record["system_time"], record["attributes"],
             *(None if text is None else parse(text)
               for text, (_, parse) in zip(record["values"], ways, strict=True)))
            for record in recording.records], recording.fields
