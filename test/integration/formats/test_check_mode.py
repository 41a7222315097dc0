"""datahub.check names the sync_mode that fits a topic."""

from harness import messages

ORDERS = messages.Table("shop", "orders", {"id": "bigint"}, key=("id",))
CHANGES = [messages.insert(ORDERS, {"id": 1}), messages.delete(ORDERS, {"id": 1})]
STEP = "SELECT ok, detail, hint FROM datahub.check(%s, %s) WHERE step = 'sync_mode'"


def test_each_format_is_named(db, emulator):
    topics = {name: (messages.write(name, CHANGES), f"sync_mode {messages.sync_mode(name)}")
              for name in messages.FORMATS}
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
    call = replay("maxwell", messages.write("canal", CHANGES[:1]), "id bigint PRIMARY KEY",
                  run=False)
    assert '"canal"' in db.error(call)
    ok, _, hint = db.row(STEP, "t0_topic", "t0")
    assert ok is False
    db.sql(hint[hint.index("CALL"):])
    assert db.row(STEP, "t0_topic", "t0")[0]
    db.sql(call)
    assert db.rows("TABLE t0") == [(1,)]
