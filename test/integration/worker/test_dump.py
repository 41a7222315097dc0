"""pg_dump and pg_restore."""

import copy

import pytest

from background import WORKERS, Pipe, add_trigger


@pytest.fixture
def restore(cluster, db):
    """Dumps db, and gives a session in a new database that the dump was restored into."""
    def dump_and_restore(*dump_options, between=lambda: None, jobs=1):
        archive = cluster.directory / f"{db.database}.dump"
        cluster.run("pg_dump", "-Fc", "-f", archive, *dump_options, database=db.database)
        between()
        sessions.append(cluster.create_database(f"restored_{len(sessions)}"))
        cluster.run("pg_restore", "--exit-on-error", f"--jobs={jobs}",
                    "-d", sessions[-1].database, archive)
        return sessions[-1]

    sessions = []
    yield dump_and_restore
    for session in sessions:
        session.close()


def moved(pipe, db):
    twin = copy.copy(pipe)
    twin.db = db
    return twin


@pytest.mark.parametrize("jobs", [1, 4])
def test_a_dump_in_mid_stream_catches_up_to_the_original(db, emulator, restore, jobs):
    t = Pipe(db, emulator, shards=3, table="(id bigint CHECK (id % 100 <> 7), v text)")
    db.sql("CALL set_table_property('t', 'datahub_on_error', 'dead_letter')")
    t.set("batch_size", 10)
    # The stream cannot end before the dump has been taken.
    db.sql("CREATE TABLE pace AS SELECT 0.02 AS pause")
    add_trigger(db, "t", "PERFORM pg_sleep(pause) FROM public.pace")
    t.send(3000)
    t.call("start_sync")
    t.reaches("rejected > 0")

    restored = restore(jobs=jobs, between=lambda: db.sql("DELETE FROM pace"))
    twin = moved(t, restored)
    state, records, rejected = twin.status("state, records, rejected")
    assert state == "stopped" and 0 < records == twin.count() < 2970
    assert restored.value("SELECT count(*) FROM datahub.dead_letters") == rejected > 0
    assert restored.rows(f"SELECT {WORKERS} AND datname = current_database()") == []

    restored.sql("DELETE FROM pace")
    twin.call("start_sync")
    for pipe in (t, twin):
        pipe.reaches("(records, rejected) = (2970, 30)")
    for query in ("SELECT * FROM t ORDER BY id",
                  "SELECT * FROM hologres.hg_table_properties",
                  "SELECT key, value FROM datahub.resolved_properties ORDER BY 1",
                  "SELECT shard, sequence FROM datahub.shard_status ORDER BY 1",
                  "SELECT shard, sequence, record FROM datahub.dead_letters ORDER BY 1, 2"):
        assert restored.rows(query) == db.rows(query) != []
    Pipe(restored, emulator, "newer").start()


def test_tables_left_out_cost_only_their_own_syncs(db, emulator, restore):
    kept, no_source, *no_targets = (Pipe(db, emulator, name, table="(id bigint, v text)")
                                    for name in ("kept", "no_source", "left_1", "left_2"))
    for pipe in (kept, no_source, *no_targets):
        db.sql(f"CALL set_table_property('{pipe.name}', 'orientation', 'row')")
        pipe.start()
    restored = restore("-T", "left_?", "-T", "no_source_src")

    assert restored.rows("SELECT source::text, target::text, state, records "
                         "FROM datahub.sync_status ORDER BY 2") == [
        ("kept_src", "kept", "stopped", 1), (None, "no_source", "blocked", 1)]
    restored.sql(no_source.source_ddl)
    for pipe in (kept, no_source):
        moved(pipe, restored).start()


def test_a_missing_role_blocks_only_its_own_syncs(db, emulator, restore):
    db.sql("CREATE ROLE ann LOGIN")
    kept = Pipe(db, emulator, "kept").start()
    orphan = Pipe(db, emulator, "orphan", owner="ann", table="(id bigint, v text)").start()
    restored = restore("--no-privileges",
                       between=lambda: db.sql("DROP OWNED BY ann; DROP ROLE ann"))

    moved(kept, restored).start()
    orphan = moved(orphan, restored)
    orphan.fails("blocked", "set_sync_owner")
    assert "set_sync_owner" in restored.error(orphan.statement("start_sync"))
    restored.sql(f"CALL datahub.set_sync_owner({orphan.pair}, current_user::regrole)")
    restored.sql(orphan.statement("start_sync"))
    orphan.flows()


def test_who_can_dump(cluster, db, emulator):
    db.sql("CREATE ROLE ann LOGIN; CREATE ROLE backup LOGIN IN ROLE pg_read_all_data")
    Pipe(db, emulator, owner="ann").start()
    assert "COPY datahub.positions" in cluster.run("pg_dump", "-U", "backup", database=db.database)
    with pytest.raises(RuntimeError, match="permission denied|lack SELECT privilege"):
        cluster.run("pg_dump", "-U", "ann", database=db.database)
    assert "1\tv1" in cluster.run("pg_dump", "-U", "ann", "-n", "public", database=db.database)


@pytest.mark.parametrize("option", ["--table=t", "--schema=public", "--schema-only"])
def test_a_partial_dump_carries_no_syncs(cluster, db, emulator, option):
    Pipe(db, emulator).start()
    dump = cluster.run("pg_dump", option, database=db.database)
    assert "CREATE TABLE public.t " in dump and "COPY datahub." not in dump
