"""Syncs into distributed tables, on a coordinator and two worker nodes."""

import random
from contextlib import ExitStack
from dataclasses import asdict

import pytest

from harness.cluster import running_cluster
from harness.hub import attach_hub
from harness.model import observe, random_changes
from harness.policies import POLICY_SHAPES, Policy, PolicyModel
from harness.session import Background
from harness.stream import Stream
from harness.system import wait_until

SETTINGS = {"shared_preload_libraries": "citus,datahub_fdw", "listen_addresses": "127.0.0.1",
            "citus.local_hostname": "127.0.0.1", "citus.shard_count": 4,
            "citus.recover_2pc_interval": -1}
EXTRA_FIELDS = {
    "none": [],
    "dts": [f"new_dts_sync_dts_{name}_flag" for name in ("operation", "before", "after")],
    "dts_old": [f"dts_{name}_flag" for name in ("operation", "before", "after")],
    "dataworks": ["_operation_type_", "_before_image_", "_after_image_"],
}
INSERT, DELETE, BEFORE, AFTER = "INY", "DYN", "UYN", "UNY"


@pytest.fixture(scope="module")
def nodes(installation):
    if not installation.has_extension("citus"):
        pytest.skip("citus is not installed")
    with ExitStack() as stack:
        nodes = [stack.enter_context(running_cluster(installation, SETTINGS)) for _ in range(3)]
        for node in nodes:
            node.run("psql", "-c", "CREATE EXTENSION citus")
        with nodes[0].connect() as db:
            db.sql("SELECT citus_set_coordinator_host('127.0.0.1', %s)", nodes[0].port)
            for node in nodes[1:]:
                db.sql("SELECT citus_add_node('127.0.0.1', %s)", node.port)
            db.sql("CREATE ROLE loader LOGIN")
        yield nodes


@pytest.fixture
def db(nodes, emulator):
    with nodes[0].connect() as session:
        attach_hub(session, emulator)
        yield session
    print(nodes[0].log()[-6000:])
    with nodes[0].connect() as session:
        session.sql("DROP TABLE IF EXISTS t")
        session.sql("DROP EXTENSION datahub_fdw CASCADE")
    assert [node.take_crashes() for node in nodes] == [[], [], []]


def import_topic(db, emulator, mode, shards=1):
    fields = [("id", "BIGINT"), ("v", "STRING"), *((name, "STRING") for name in EXTRA_FIELDS[mode])]
    emulator.create_topic("shop", "s", fields, shards=shards)
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")


def set_up(db, emulator, mode="none", key="PRIMARY KEY", shards=1, **properties):
    import_topic(db, emulator, mode, shards)
    db.sql(f"CREATE TABLE t (id bigint {key}, v text CHECK (v <> 'bad'), note text DEFAULT 'new')")
    db.sql("SELECT create_distributed_table('t', 'id')")
    for name, value in {"sync_mode": mode, **properties}.items():
        db.sql("CALL set_table_property('t', %s, %s)", f"datahub_{name}", str(value))


def publish_ids(emulator, ids):
    emulator.publish("shop", "s", [(each, "v") for each in ids], shard=None)


def assert_each_once(db, count):
    assert db.row("SELECT count(*), count(DISTINCT id) FROM t") == (count, count)


def random_records(mode, upsert_mode, rows):
    """Gives records, and meanwhile does to `rows` what the sync must do to the table."""
    def write(key, value, overwrite):
        if key not in rows or overwrite:
            keeps_note = key in rows and upsert_mode == "insert_or_update"
            rows[key] = (value, rows[key][1] if keeps_note else "new")

    dice = random.Random(7)
    for step in range(300):
        key, other, value = dice.randrange(80), dice.randrange(80), f"v{step}"
        kind = "insert" if mode == "none" else dice.choice(["insert", "update", "move", "delete"])
        if kind == "insert":
            yield key, value, *INSERT
            write(key, value, upsert_mode != "insert_or_ignore")
        elif kind == "delete":
            yield key, None, *DELETE
            rows.pop(key, None)
        else:
            new_key = key if kind == "update" else other
            yield key, None, *BEFORE
            yield new_key, value, *AFTER
            if new_key != key:
                rows.pop(key, None)
            write(new_key, value, new_key == key or upsert_mode != "insert_or_ignore")


@pytest.mark.parametrize("upsert_mode", ["insert_or_replace", "insert_or_ignore",
                                         "insert_or_update"])
@pytest.mark.parametrize("mode", EXTRA_FIELDS)
def test_every_mode(db, emulator, mode, upsert_mode):
    set_up(db, emulator, mode, upsert_mode=upsert_mode, batch_size=50)
    db.sql("INSERT INTO t SELECT n, 'old', 'old' FROM generate_series(0, 39) AS n")
    rows = dict.fromkeys(range(40), ("old", "old"))
    emulator.publish("shop", "s", [record[:2 + len(EXTRA_FIELDS[mode])]
                                   for record in random_records(mode, upsert_mode, rows)])
    db.sql("CALL datahub.sync('s', 't')")
    assert db.rows("SELECT * FROM t ORDER BY id") == [(key, *rows[key]) for key in sorted(rows)]


@pytest.mark.parametrize("definition", [
    "(id bigint, v text, PRIMARY KEY (id, v)); SELECT create_distributed_table('t', 'id')",
    "(id numeric PRIMARY KEY, v text); SELECT create_distributed_table('t', 'id')",
    "(id bigint PRIMARY KEY, v text, n bigserial, at timestamptz DEFAULT now()); "
    "SELECT create_distributed_table('t', 'id')",
    "(id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id); "
    "CREATE TABLE rest PARTITION OF t DEFAULT; SELECT create_distributed_table('t', 'id')",
    "(id bigint PRIMARY KEY, v text); SELECT create_reference_table('t')",
    "(id bigint PRIMARY KEY, v text, boss bigint REFERENCES t); "
    "SELECT create_reference_table('t')",
], ids=["composite key", "numeric key", "defaults", "partitioned", "reference", "one by one"])
def test_other_shapes_of_table_for_an_ordinary_role(db, emulator, definition):
    import_topic(db, emulator, "dts")
    emulator.publish("shop", "s", [
        (1, "a", *INSERT), (2, "b", *INSERT), (3, "c", *INSERT), (4, "d", *INSERT),
        (1, "a", *BEFORE), (1, "e", *AFTER), (2, "b", *DELETE), (3, "c", *BEFORE), (5, "c", *AFTER),
        (4, "d", *BEFORE), (4, "d", *AFTER)])
    db.sql("GRANT SELECT ON s TO loader; GRANT CREATE ON SCHEMA public TO loader")
    loader = db.connect("loader")
    loader.sql(f"CREATE TABLE t {definition}")
    loader.sql("CALL set_table_property('t', 'datahub_sync_mode', 'dts')")
    loader.sql("CALL datahub.sync('s', 't')")
    assert db.rows("SELECT id, v FROM t ORDER BY id") == [(1, "e"), (4, "d"), (5, "c")]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_rows_reach_both_nodes_in_few_statements(db, emulator, key):
    set_up(db, emulator, key=key, batch_size=1000)
    publish_ids(emulator, range(2000))
    db.sql("SET citus.log_remote_commands = on")
    commands = [notice for notice in db.notices("CALL datahub.sync('s', 't')")
                if "issuing" in notice]
    assert 0 < len(commands) < 200
    assert_each_once(db, 2000)
    assert db.column("""SELECT sum(result::int) > 0
                        FROM run_command_on_placements('t', 'SELECT count(*) FROM %s')
                        GROUP BY nodeport""") == [True, True]


def test_a_bad_record_on_a_node_is_a_dead_letter(db, emulator):
    set_up(db, emulator, on_error="dead_letter")
    emulator.publish("shop", "s", [(n, "bad" if n == 17 else "v") for n in range(100)])
    db.sql("CALL datahub.sync('s', 't')")
    assert_each_once(db, 99)
    assert db.rows("SELECT sequence, sqlstate FROM datahub.dead_letters") == [(17, "23514")]


def test_concurrent_calls_apply_each_record_once(db, emulator):
    set_up(db, emulator, key="", shards=2, batch_size=100)
    publish_ids(emulator, range(3000))
    for call in [db.background("CALL datahub.sync('s', 't')") for _ in range(2)]:
        call.result()
    assert_each_once(db, 3000)


def test_several_workers(db, emulator):
    set_up(db, emulator, key="", shards=4, batch_size=100, workers=3)
    publish_ids(emulator, range(4000))
    db.sql("CALL datahub.start_sync('s', 't')")
    db.wait_for("SELECT count(DISTINCT pid) FROM datahub.shard_status", 3)
    db.wait_for("SELECT records FROM datahub.sync_status", 4000)
    db.wait_for("SELECT count(*) >= 4000 FROM t")
    assert_each_once(db, 4000)


@pytest.mark.parametrize("victim", [0, 1], ids=["coordinator", "worker"])
def test_a_node_killed_in_mid_stream(db, emulator, nodes, victim):
    set_up(db, emulator, key="", shards=2, batch_size=20)
    publish_ids(emulator, range(4000))
    db.sql("CALL datahub.start_sync('s', 't')")
    db.wait_for("SELECT records > 0 FROM datahub.sync_status")
    nodes[victim].stop("immediate")
    publish_ids(emulator, range(4000, 5000))
    if victim:
        db.wait_for("SELECT state FROM datahub.sync_status", "retrying")
    nodes[victim].start()
    db.reconnect()
    db.wait_for("SELECT records FROM datahub.sync_status", 5000, timeout=180)
    db.sql("CALL datahub.stop_sync('s', 't')")
    db.sql("SELECT recover_prepared_transactions()")
    db.wait_for("SELECT count(*) >= 5000 FROM t")
    assert_each_once(db, 5000)


def test_a_batch_left_prepared_on_a_node_is_not_overtaken(db, emulator, nodes):
    """Until a node commits a batch its rows are invisible, and deletes would miss them."""
    def set_standby(name):
        db.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        db.sql("SELECT pg_reload_conf()")

    set_up(db, emulator, "dts")
    db.sql("CALL datahub.sync('s', 't')")
    emulator.publish("shop", "s", [(n, "v", *INSERT) for n in range(100)])

    # Waiting for a standby that never comes holds the coordinator between the two phases.
    set_standby("absent")
    wait_until(lambda: 'changed to "absent"' in nodes[0].log())
    caller = db.connect()
    caller.sql("BEGIN; CALL datahub.sync('s', 't')")
    commit = Background(caller, "COMMIT", ())
    db.wait_for(f"SELECT wait_event FROM pg_stat_activity WHERE pid = {commit.pid}", "SyncRep")
    nodes[1].restart("immediate")
    set_standby("")
    commit.result()
    with nodes[1].connect() as node:
        assert node.value("SELECT count(*) FROM pg_prepared_xacts") > 0

    db.reconnect()
    emulator.publish("shop", "s", [(n, None, *DELETE) for n in range(100)])
    db.sql("CALL datahub.start_sync('s', 't')")
    db.sql("SELECT pg_sleep(1)")  # a chance to overtake; a right sync passes however long it is
    db.sql("SELECT recover_prepared_transactions()")
    db.wait_for("SELECT records FROM datahub.sync_status", 200, timeout=180)
    db.sql("CALL datahub.stop_sync('s', 't')")
    assert db.value("SELECT count(*) FROM t") == 0


@pytest.mark.parametrize("policy", [
    Policy("mark", "version", "v"), Policy("delete", "version", "*"), Policy("ignore"),
    Policy("delete", apply_as="replica", key="id")], ids=str)
def test_a_policy_equals_its_model(db, emulator, policy):
    shape = POLICY_SHAPES["unique_key" if policy.key else "plain"]
    db.sql("DROP SCHEMA IF EXISTS model, src CASCADE; CREATE SCHEMA model")
    for schema in ("model", "public"):
        db.sql(shape.ddl.replace("{s}", schema))
    db.sql("SELECT create_distributed_table('t', 'id')")
    stream = Stream(db, emulator, None, fields=shape.fields)
    stream.set(sync_mode="dts", on_error="dead_letter", batch_size=37, **asdict(policy))
    model, chance = PolicyModel(db, "model", shape, "insert_or_replace", policy), random.Random(1)
    for _ in range(150):
        [change] = random_changes(chance, shape, stream, flawed=False)
        model.apply(change)
        stream.publish(change)
    stream.call()
    assert observe(db, "public", shape) == observe(db, "model", shape)


def test_a_table_with_no_key_changes_one_of_equal_rows(db, emulator):
    set_up(db, emulator, "dts", key="")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    changes = [(1, "a", INSERT)] * 3 + [(2, "a", INSERT), (1, "a", DELETE), (1, "a", BEFORE),
                                        (1, "b", AFTER), (2, "a", BEFORE), (3, "a", AFTER)]
    emulator.publish("shop", "s", [(key, value, *flags) for key, value, flags in changes])
    db.sql("CALL datahub.sync('s', 't')")
    assert db.rows("SELECT id, v FROM t ORDER BY 1, 2") == [(1, "a"), (1, "b"), (3, "a")]


def test_a_replica_neither_checks_nor_cascades_on_the_nodes(db, emulator):
    set_up(db, emulator, "dts", apply_as="replica")
    db.sql("CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE)")
    try:
        db.sql("SELECT create_distributed_table('child', 'id', colocate_with => 't')")
        db.sql("INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)")
        emulator.publish("shop", "s", [(1, None, *DELETE), (2, None, *INSERT)])
        db.sql("CALL datahub.sync('s', 't')")
        assert (db.column("SELECT id FROM t"), db.column("TABLE child")) == ([2], [1])
        db.sql("INSERT INTO child VALUES (2); DELETE FROM t")
        assert db.column("TABLE child") == [1]
    finally:
        db.sql("DROP TABLE child")
