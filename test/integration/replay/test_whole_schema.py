"""Fifteen related tables, each with its own topic and its own sync."""

from random import Random

from harness.library import Library


def test_a_copy_equals_its_original_whatever_order_the_syncs_run_in(db, emulator):
    random = Random(1)
    library = Library(db, emulator, random)
    library.start_copy(db, batch_size=37)

    def call(procedure, names):
        for name in names:
            db.sql(f"CALL datahub.{procedure}('topics.{name}', 'copy.{name}')")

    for _ in range(8):
        stopped = random.sample(list(library.columns), 7)
        call("stop_sync", stopped)
        library.work(400)
        call("start_sync", stopped)
    library.check_copy(db)
    assert db.value("SELECT min(records) FROM datahub.sync_status") > 20
    assert db.rows("SELECT DISTINCT state, warning FROM datahub.sync_status") == [("running", None)]
