"""The view datahub.sync_stats."""

from background import Pipe, add_trigger


def stats(pipe, columns):
    return pipe.db.row(f"SELECT {columns} FROM datahub.sync_stats "
                       f"WHERE target = '{pipe.name}'::regclass")


def test_the_counters_agree_with_the_service_and_add_up_over_runs(db, emulator):
    pipe, other = Pipe(db, emulator), Pipe(db, emulator, "other")
    for each in (pipe, other):
        each.set("batch_size", 10)
    pipe.send(30)
    emulator.fault("throttle", action="read", times=2)
    emulator.fault("error", action="read", skip=2, times=1)
    emulator.reset_stats()
    pipe.call("sync")
    assert stats(pipe, "batches, requests, retries, throttled") == (3, emulator.count(), 3, 2)
    assert stats(pipe, "bytes")[0] >= emulator.count("bytes") > 0
    assert stats(other, "write_path, batches, requests, apply_time") == (None, 0, 0, 0)

    pipe.start()
    db.wait_for("SELECT sum(batches) FROM datahub.sync_stats", 4)
    pipe.call("stop_sync")

    db.sql("CREATE ROLE stranger; CREATE ROLE watcher IN ROLE pg_monitor")
    with db.as_role("stranger"):
        assert db.rows("TABLE datahub.sync_stats") == []
        assert db.rows("SELECT * FROM datahub.sync_counters(1)") == []
    with db.as_role("watcher"):
        assert stats(pipe, "batches") == (4,)


def test_the_write_path_and_the_times_show_what_is_slow(db, emulator):
    pipe = Pipe(db, emulator)

    def after_a_batch():
        pipe.send()
        pipe.call("sync")
        return stats(pipe, "write_path, write_path_reason")

    emulator.fault("latency", action="read", ms=200, times=1)
    assert after_a_batch() == ("direct", None)
    assert stats(pipe, "wait_time")[0] >= 100
    db.sql("SET datahub_fdw.direct_write = off")
    assert after_a_batch() == ("sql", "datahub_fdw.direct_write is off")
    db.sql("RESET datahub_fdw.direct_write")

    (before,) = stats(pipe, "apply_time")
    add_trigger(db, "t", "PERFORM pg_sleep(0.1)", each="STATEMENT")
    path, reason = after_a_batch()
    assert path == "sql" and "trigger" in reason
    assert stats(pipe, "apply_time")[0] - before >= 100
    db.sql("DROP TRIGGER hook ON t")
    assert after_a_batch() == ("direct", None)


def test_a_sync_of_a_recreated_extension_starts_from_zero(db, emulator):
    pipe = Pipe(db, emulator)
    pipe.send()
    pipe.call("sync")
    db.sql(f"""DROP EXTENSION datahub_fdw CASCADE; CREATE EXTENSION datahub_fdw;
               CREATE SERVER hub FOREIGN DATA WRAPPER datahub_fdw
                   OPTIONS (endpoint '{emulator.endpoint}', project 'shop');
               CREATE USER MAPPING FOR PUBLIC SERVER hub OPTIONS (access_id 'a', access_key 'b');
               {pipe.source_ddl}""")
    pipe.set("batch_size", 1)
    assert stats(pipe, "batches") == (0,)


def test_without_preloading_the_counters_are_null(db_without_preload, emulator):
    pipe = Pipe(db_without_preload, emulator)
    pipe.send()
    pipe.call("sync")
    assert stats(pipe, "write_path, batches") == (None, None)
