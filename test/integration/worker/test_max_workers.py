"""datahub_fdw.max_workers, and how the launcher shares out the extra workers."""

from background import WORKERS, Pipe, add_trigger
from harness.hub import PROJECT
from harness.system import wait_until


def greedy_pipe(db, emulator, name="t", shards=8, owner=None):
    pipe = Pipe(db, emulator, name, shards=shards, owner=owner, table="(id bigint, v text)")
    pipe.set("workers", 64)
    return pipe.start()


def runs_on(pipe, workers):
    """Waits until that many workers read the open shards, and checks that they read all."""
    pipe.db.wait_for("SELECT count(DISTINCT pid), bool_and(pid IS NOT NULL) "
                     f"FROM datahub.shard_status WHERE target = '{pipe.name}'::regclass "
                     "AND state <> 'finished'", [(workers, True)])
    for shard in pipe.emulator.active_shards(PROJECT, pipe.name):
        pipe.send(2, shard)
    pipe.arrives()
    pipe.is_well()


def has_workers(db, count):
    db.wait_for(f"SELECT count(*) {WORKERS}", count)


def set_max_workers(db, count):
    db.sql(f"ALTER SYSTEM SET datahub_fdw.max_workers = {count}")
    db.sql("SELECT pg_reload_conf()")


def test_a_sync_has_no_more_workers_than_open_shards(db, emulator):
    t = greedy_pipe(db, emulator, shards=2)
    runs_on(t, 2)
    has_workers(db, 2)
    emulator.merge(PROJECT, "t", 0, 1)
    db.wait_for("SELECT count(*) FROM datahub.shard_status", 3)
    runs_on(t, 1)
    has_workers(db, 1)


def test_the_default_leaves_slots_for_parallel_queries(db, emulator):
    assert db.row("SELECT current_setting('max_worker_processes'), "
                  "current_setting('datahub_fdw.max_workers')") == ("8", "3")
    runs_on(greedy_pipe(db, emulator), 4)
    has_workers(db, 4)
    db.sql("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; "
           "ALTER TABLE t SET (parallel_workers = 2); SET parallel_leader_participation = off; "
           "SET min_parallel_table_scan_size = 0")
    wait_until(lambda: "Workers Launched: 2" in str(db.rows("EXPLAIN ANALYZE SELECT * FROM t")))


def test_roles_share_the_cap_and_it_changes_at_reload(new_cluster, new_db, emulator):
    db = new_db(new_cluster(max_worker_processes=12))
    db.sql("CREATE ROLE ann LOGIN")
    set_max_workers(db, 2)
    first = greedy_pipe(db, emulator, "first")
    runs_on(first, 3)
    second = greedy_pipe(db, emulator, "second", owner="ann")
    for cap, each in ((2, 2), (0, 1), (4, 3)):
        set_max_workers(db, cap)
        runs_on(first, each)
        runs_on(second, each)
        has_workers(db, 2 + cap)


def test_extra_workers_give_way_to_first_workers(new_cluster, new_db, emulator):
    cluster = new_cluster(max_worker_processes=4, max_logical_replication_workers=0,
                          **{"datahub_fdw.max_workers": 100})
    db, elsewhere = new_db(cluster), new_db(cluster)
    db.sql("CREATE ROLE ann LOGIN")
    greedy = greedy_pipe(db, emulator)
    runs_on(greedy, 3)
    late = [Pipe(db, emulator, "other_role", owner="ann").start(),
            Pipe(elsewhere, emulator, "other_database").start()]
    runs_on(greedy, 1)
    for pipe in late:
        pipe.call("stop_sync")
    runs_on(greedy, 3)


def test_extra_workers_give_way_in_max_syncs(new_cluster, new_db, emulator):
    db = new_db(new_cluster(**{"datahub_fdw.max_syncs": 3}))
    greedy = greedy_pipe(db, emulator)
    runs_on(greedy, 3)
    Pipe(db, emulator, "late").start()
    runs_on(greedy, 2)


def test_a_worker_for_a_stuck_sync_counts_as_extra(new_cluster, new_db, emulator):
    db = new_db(new_cluster())
    set_max_workers(db, 0)
    stuck, waiting = (Pipe(db, emulator, name).start() for name in ("stuck", "waiting"))
    add_trigger(db, "stuck", "PERFORM pg_sleep(600)")
    stuck.send()
    db.wait_for(f"SELECT count(*) {WORKERS} AND wait_event = 'PgSleep'", 1)
    waiting.send()
    db.wait_for(f"SELECT max(now() - xact_start) > '4.5 s' {WORKERS}")
    assert (db.value(f"SELECT count(*) {WORKERS}"), waiting.count()) == (1, 1)
    set_max_workers(db, 1)
    waiting.arrives()
