"""Many syncs on few workers, one sync on several, and running out of room."""

from background import WORKERS, Pipe, add_trigger, no_workers
from harness.hub import PROJECT
from harness.system import wait_until


def test_a_hundred_syncs_share_one_worker(db, emulator):
    pipes = [Pipe(db, emulator, f"t{number}") for number in range(100)]
    db.sql("; ".join(pipe.statement("start_sync") for pipe in pipes))
    for pipe in pipes:
        pipe.send(3)
    for pipe in pipes:
        pipe.arrives()
    db.wait_for("SELECT state, count(*), sum(records) FROM datahub.sync_status GROUP BY 1",
                [("running", 100, 300)])
    db.wait_for("SELECT count(DISTINCT pid) FROM datahub.shard_status", 1)


def test_a_sync_in_trouble_holds_up_no_other(db, emulator):
    blocked, locked, stalled, well = (
        Pipe(db, emulator, name).start() for name in ("blocked", "locked", "stalled", "well"))
    db.sql("ALTER TABLE blocked ADD CONSTRAINT small CHECK (id < 2)")
    holder = db.connect()
    holder.sql("BEGIN; LOCK locked IN SHARE MODE")
    emulator.fault("stall", topic="stalled")
    wait_until(lambda: emulator.stats()["stalled"])
    for pipe in (blocked, locked, stalled):
        pipe.send()
    blocked.fails("blocked", "small")
    locked.fails("retrying", "lock timeout")

    for _ in range(3):
        well.flows()
    assert [pipe.count() for pipe in (blocked, locked, stalled)] == [1, 1, 1]
    holder.sql("ROLLBACK; ALTER TABLE blocked DROP CONSTRAINT small")
    emulator.clear_faults()
    for pipe in (blocked, locked, stalled):
        pipe.arrives()
        pipe.is_well()


def test_a_sync_stuck_in_a_trigger_is_left_with_its_worker(db, emulator):
    stuck = Pipe(db, emulator, "stuck", table="(id bigint, v text)").start()
    well = Pipe(db, emulator, "well").start()
    db.sql("CREATE TABLE gate ()")
    add_trigger(db, "stuck",
                "WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP")
    stuck.send()
    db.wait_for(f"SELECT count(*) {WORKERS} AND wait_event = 'PgSleep'", 1)

    well.flows()
    Pipe(db, emulator, "newcomer").start()
    assert stuck.count() == 1 and stuck.pids() != well.pids()
    db.sql("INSERT INTO gate DEFAULT VALUES")
    stuck.arrives()
    stuck.flows()
    stuck.call("stop_sync")
    db.wait_for(f"SELECT array_agg(pid) {WORKERS}", [(well.pids(),)])


def test_workers_share_the_shards_and_keep_parents_first(db, emulator):
    t = Pipe(db, emulator, shards=2, table="(id bigint, v text, arrival serial)")
    t.set("workers", 3)
    t.set("batch_size", 10)
    lineage = []

    def fill(*shards):
        for shard in shards:
            t.publish([(shard, str(n)) for n in range(60)], shard)

    def reshape():
        parent = emulator.active_shards(PROJECT, "t")[0]
        children = emulator.split(PROJECT, "t", parent)
        fill(*children)
        pair = emulator.active_shards(PROJECT, "t")[1:3]
        merged = emulator.merge(PROJECT, "t", *pair)
        fill(merged)
        lineage.extend([(parent, child) for child in children] + [(old, merged) for old in pair])

    fill(0, 1)
    reshape()
    t.call("start_sync")
    db.wait_for("SELECT count(*) > 0 FROM t")
    fill(*emulator.active_shards(PROJECT, "t"))
    reshape()
    db.wait_for("SELECT count(*) FROM t", len(emulator.read(PROJECT, "t")))
    t.is_well()

    for parent, child in lineage:
        assert db.value("SELECT max(arrival) FILTER (WHERE id = %s) "
                        "< min(arrival) FILTER (WHERE id = %s) FROM t", parent, child)
    assert db.rows("SELECT id, array_agg(v ORDER BY arrival) FROM t GROUP BY 1 ORDER BY 1") == [
        (shard, [record.values[1] for record in emulator.read(PROJECT, "t", shard)])
        for shard in range(8)]
    db.wait_for("SELECT count(*) FROM datahub.shard_status WHERE state = 'finished'", 6)


def test_the_number_of_workers_can_change_in_mid_stream(db, emulator):
    t = Pipe(db, emulator, shards=4, table="(id bigint, v text)")
    t.set("batch_size", 25)
    t.start()
    for workers in (3, 2, 1):
        t.send(400)
        t.set("workers", workers)
        t.arrives()
        wait_until(lambda: len(t.pids()) == workers)
        db.wait_for(f"SELECT count(*) {WORKERS}", workers)


def test_one_failing_worker_speaks_for_the_sync(db, emulator):
    t = Pipe(db, emulator, shards=2, table="(id bigint, v text CHECK (v <> 'bad'))")
    t.set("workers", 2)
    t.start().publish([(100, "bad")], shard=1)
    t.fails("blocked", "t_v_check")
    well = db.value("SELECT pid FROM datahub.shard_status WHERE shard = 0")
    db.sql("SELECT pg_terminate_backend(%s, 60000)", well)
    t.send(shard=0)
    t.arrives()
    db.wait_for("SELECT state FROM datahub.shard_status ORDER BY shard",
                [("running",), ("blocked",)])
    assert "t_v_check" in t.status("last_error")[0]


def test_the_status_says_when_slots_run_out(new_cluster, new_db, emulator):
    cluster = new_cluster(max_worker_processes=3, max_logical_replication_workers=0)
    db, elsewhere = new_db(cluster), new_db(cluster)
    db.sql("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN")
    first = Pipe(db, emulator, "first").start()
    second = Pipe(db, emulator, "second", owner="ann").start()
    Pipe(db, emulator, "needs_no_slot", owner="ann").start()

    late = [Pipe(db, emulator, "third", owner="bob"), Pipe(elsewhere, emulator, "fourth")]
    for pipe in late:
        pipe.send()
        pipe.call("start_sync")
        pipe.fails("blocked", "max_worker_processes")
    first.call("stop_sync")
    second.call("stop_sync")
    db.sql("CALL datahub.stop_sync('needs_no_slot_src', 'needs_no_slot')")
    for pipe in late:
        pipe.arrives()
        pipe.is_well()


def test_the_status_says_when_too_many_syncs_are_started(new_cluster, new_db, emulator):
    cluster = new_cluster(**{"datahub_fdw.max_syncs": 1})
    first = Pipe(new_db(cluster), emulator, "first").start()
    second = Pipe(new_db(cluster), emulator, "second")
    second.send()
    second.call("start_sync")
    second.fails("blocked", "datahub_fdw.max_syncs")
    first.call("stop_sync")
    no_workers(first.db)
    second.arrives()


def test_the_status_says_when_the_launcher_has_no_slot(new_cluster, new_db, emulator):
    t = Pipe(new_db(new_cluster(max_worker_processes=0)), emulator)
    t.call("start_sync")
    t.fails("blocked", "max_worker_processes")
