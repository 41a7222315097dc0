"""datahub.check names the sync_mode that fits a topic."""

from harness.formats import FORMATS, formats_with
from harness.stream import Table, delete, insert

ORDERS = Table("shop", "orders", {"id": "BIGINT"})
CHANGES = [insert(1, table=ORDERS), delete(1, table=ORDERS)]
STEP = "SELECT ok, detail, hint FROM datahub.check(%s, %s) WHERE step = 'sync_mode'"


def test_each_format_is_named(db, emulator):
    topics = {name: (FORMATS[name].records(CHANGES), f"sync_mode {FORMATS[name].sync_mode}")
              for name in formats_with("members", "changes")}
    topics["debezium"][0].extend(['{"ts_ms": 1}'] * 5)
    topics.update(plain=(['{"id": 1}'], "sync_mode json"), logs=(["a line"], "change formats"))
    for name, (records, _) in topics.items():
        emulator.create_topic("shop", name)
        emulator.publish("shop", name, records)
    emulator.create_topic("shop", "empty")
    emulator.create_topic("shop", "oms", [("oms_record_type", "STRING")])
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")

    for name, (_, words) in {**topics, "oms": ([], "sync_mode oms")}.items():
        ok, detail, _ = db.row(STEP, name, None)
        assert ok and detail.endswith(words)
    assert db.row(STEP, "empty", None)[0] is None


def test_the_hint_fixes_a_wrong_mode(db, replay):
    call = replay("maxwell", FORMATS["canal"].records(CHANGES[:1]), "id bigint PRIMARY KEY",
                  run=False)
    assert '"canal"' in db.error(call)
    ok, _, hint = db.row(STEP, "t0_topic", "t0")
    assert ok is False
    db.sql(hint[hint.index("CALL"):])
    assert db.row(STEP, "t0_topic", "t0")[0]
    db.sql(call)
    assert db.rows("TABLE t0") == [(1,)]
