"""After a retry, the target is as if each dead letter had been applied in its place."""

import os
import re
from random import Random

import pytest

from harness.changes import DEFAULT_TIME as NOW
from harness.stream import ID_AND_V, Stream, Table, delete, insert, truncate, update

needs = pytest.mark.needs

FIELDS = (*ID_AND_V, ("w", "STRING"), ("version", "BIGINT"))
GOOD = "CONSTRAINT good CHECK (v NOT LIKE 'bad%')"
KEYED = f"id bigint PRIMARY KEY, v text {GOOD}"
WIDE = f"{KEYED}, w text, version bigint"
HELD = "55000"
SEEDS = int(os.environ.get("RETRY_SEEDS", 2))


def retry(sync, *force, table=None):
    """Lets bad values in, and returns the counts of the notice."""
    sync.db.sql(f"ALTER TABLE {table or sync.target} DROP CONSTRAINT IF EXISTS good")
    notice = sync.call("retry_dead_letters", *force)
    return {word: int(count) for count, word in
            re.findall(r"(\d+) (applied|failed|superseded|held)", notice) if count != "0"}


@pytest.fixture
def lenient(new_stream):
    return lambda columns=KEYED, **options: new_stream(columns, on_error="dead_letter", **options)


def watched(db):
    return db.value("SELECT count(*) FROM datahub.watched_rows")


# Against a sync that rejects nothing

class Upstream:
    """Makes changes that are possible in a table, one in six with a bad value."""

    def __init__(self, random, partial, stream):
        self.random, self.partial, self.rows, self.clock = random, partial, {}, 0
        self.leaves_out = stream.format.can("members")  # an unchanged value; else it is NULL
        self.partial_moves = []

    def value(self, bad=0.0):
        self.clock += 1
        return f"{'bad' if self.random.random() < bad else 'v'}{self.clock}"

    def statement(self):
        """Changes of one kind, which Canal puts in one message."""
        kind = self.random.choices(["insert", "update", "move", "delete"], [4, 4, 2, 2])[0]
        for _ in range(self.random.randint(1, 3)):
            free = [key for key in range(24) if key not in self.rows]
            if (kind in ("insert", "move") and not free) or (kind != "insert" and not self.rows):
                return
            yield self.change(kind, free)

    def change(self, kind, free):
        if kind == "insert":
            new = {"id": self.random.choice(free), "v": self.value(1 / 6), "w": self.value(),
                   "version": self.clock}
            self.rows[new["id"]] = new
            return insert(new)
        old = self.rows.pop(self.random.choice(sorted(self.rows)))
        if kind == "delete":
            return delete(old)
        changed = {"v": self.value(1 / 3), "w": self.value(), "version": self.clock,
                   "id": self.random.choice(free) if kind == "move" else old["id"]}
        if self.partial and self.random.random() < 0.5:
            del changed[self.random.choice("vw")]
            self.partial_moves.append((old["id"], changed["id"]))
        self.rows[changed["id"]] = {**old, **changed}
        return update(old, to=changed if self.leaves_out else tuple(map(changed.get, old)))


# With whole rows and these policies, every letter's place is known.
CERTAIN = [{}, {"upsert_mode": "insert_or_update"}, {"version_column": "version"},
           {"on_delete": "ignore"}]
UNCERTAIN = [{"upsert_mode": "insert_or_ignore"}, {"on_delete": "mark"},
             {"on_delete": "mark", "version_column": "version"},
             {"on_delete": "mark", "upsert_mode": "insert_or_ignore"}]


REFUSE = """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF (CASE TG_OP WHEN 'DELETE' THEN OLD.id % 3 = 0 ELSE NEW.v ~ TG_ARGV[0] END) THEN
            RAISE 'refused';
        END IF;
        RETURN NULL;
    END $$"""


def refuse(sync, pattern, by_trigger):
    """A trigger can refuse deletes too. With a CHECK, the sync sorts and writes sets of rows."""
    sync.db.sql(f"""DROP TRIGGER IF EXISTS good ON {sync.target};
                    ALTER TABLE {sync.target} DROP CONSTRAINT IF EXISTS good""")
    if pattern and by_trigger:
        sync.db.sql(f"""CREATE TRIGGER good AFTER INSERT OR UPDATE OR DELETE ON {sync.target}
                        FOR EACH ROW EXECUTE FUNCTION refuse('{pattern}')""")
    elif pattern:
        sync.db.sql(f"ALTER TABLE {sync.target} ADD CONSTRAINT good CHECK (v !~ '{pattern}')")


def keys_in_doubt(sync, upstream):
    """Those of the letters that stay, and those to which their values have been carried."""
    keys = set(sync.db.column("""
        SELECT rtrim(key, ',')::bigint FROM datahub.watched_rows w
        JOIN datahub.syncs s ON s.id = w.sync_id
        WHERE number >= 0 AND s.target = %s::regclass::oid""", sync.target))
    for old, new in upstream.partial_moves:
        keys |= {new} if old in keys else set()
    return keys


@pytest.mark.sampled
@pytest.mark.parametrize("policy", CERTAIN + UNCERTAIN, ids=lambda each: "-".join(each.values()))
@pytest.mark.parametrize("partial", [False, pytest.param(True, marks=needs("key_changes"))])
def test_a_retry_gives_the_rows_of_a_run_with_no_rejection(db, new_stream, format_name, partial,
                                                           policy):
    """Half of the bad values are let in and retried while the stream goes on, and then the rest."""
    db.sql(REFUSE)
    columns = "id bigint PRIMARY KEY, v text, w text, version bigint"
    columns += ", _deleted boolean" if policy.get("on_delete") == "mark" else ""
    options = {"keep_on_null": "*" if partial else None, **policy}
    for seed in range(SEEDS):
        random = Random(f"{seed} {format_name} {partial} {policy}")
        t = new_stream(columns, name=f"t{seed}", fields=FIELDS, on_error="dead_letter",
                       batch_size=random.choice([2, 7, 1000]), **options)
        model = t.create_table(f"model{seed}", columns, **options)
        upstream = Upstream(random, partial, t)
        for pattern in ("bad", "bad.*[02468]$"):
            refuse(t, pattern, by_trigger=seed % 2)
            if upstream.clock:
                t.call("retry_dead_letters")
            t.publish(*(change for _ in range(20) for change in upstream.statement()),
                      rows_per_message=3)
            t.call()
        refuse(t, None, False)
        t.call("retry_dead_letters")

        wrong = {each[0] for each in set(t.rows()) ^ set(model.synced())}
        states = set(t.dead_letters("sqlstate"))
        assert wrong <= keys_in_doubt(t, upstream), seed
        # An update that finds no row waits for a letter that is held.
        assert states in (set(), {HELD}, {HELD, "P0002"}), seed
        assert not states or partial or policy in UNCERTAIN, seed
    assert db.value("SELECT sum(rejected) FROM datahub.sync_status") > 0


# Rows that later changes have reached

@pytest.mark.parametrize("batch_size", [1, 1000])
def test_an_updated_row_stays_and_a_deleted_one_stays_away(db, lenient, batch_size):
    t = lenient(batch_size=batch_size)
    t.publish(insert(1, "bad"), insert(2, "bad"), insert(3, "bad"),
              update(1, "bad", to=(1, "new")), delete(2))
    t.call()
    assert retry(t) == {"applied": 1, "superseded": 2}
    assert (t.rows(), t.dead_letters(), watched(db)) == ([(1, "new"), (3, "bad")], [], 0)


def test_a_superseded_row_of_a_message_need_not_convert(db, emulator):
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v varchar(3)", format="canal",
               on_error="dead_letter")
    t.publish(insert(0, "too long"), insert(1, "b"), insert(2, "c"), rows_per_message=3)
    t.publish(update(0, "too long", to=(0, "a")), delete(1))
    assert t.synced() == [(0, "a")]
    assert retry(t) == {"applied": 1} and t.rows() == [(0, "a"), (2, "c")]


@pytest.mark.sampled
@pytest.mark.parametrize("key_type, rejected, later, other", [
    ("numeric", "1.0", "1.00", "-1.0"), ("citext", "key", "KEY", "other"),
    ("interval", "1 day", "24 hours", "1 hour"), ("bpchar", "a", "a  ", "b"),
    ("text COLLATE blind", "é", "E", "f"), ("text", "a,\\", "a,\\", "a,"),
    ("uuid", "a" * 32, "A" * 32, "b" * 32), ("float8", "0", "-0", "1")])
def test_keys_are_compared_as_the_index_does(db, lenient, key_type, rejected, later, other):
    db.sql("CREATE EXTENSION citext")
    if "blind" in key_type:
        db.sql("""CREATE COLLATION blind
                  (provider = icu, locale = 'und-u-ks-level1', deterministic = false)""")
    t = lenient(f"id {key_type} PRIMARY KEY, v text {GOOD}",
                fields=(("id", "STRING"), ("v", "STRING")))
    t.publish(insert(rejected, "bad"), insert(other, "bad too"))
    t.call()
    t.publish(insert(later, "new"))
    t.call()
    assert retry(t) == {"applied": 1, "superseded": 1}
    assert t.rows("v") == [("bad too",), ("new",)]


@needs("members")
def test_only_the_columns_of_a_later_partial_update_win(lenient):
    t = lenient(WIDE, fields=FIELDS)
    t.publish(insert(1, "v", "w", 1), update(1, "v", "w", 1, to=(1, "bad", "old", 1)),
              update({"id": 1}, to={"id": 1, "w": "new"}))
    t.call()
    assert retry(t) == {"applied": len(t.positions[1])} and t.rows() == [(1, "bad", "new", 1)]


@needs("key_changes")
def test_the_sides_of_a_rejected_change_of_key_are_judged_separately(lenient):
    t = lenient()
    t.publish(insert(1, "a"), insert(3, "b"), update(1, "a", to=(2, "bad")),
              update(3, "b", to=(4, "bad")), insert(1, "again"),
              update(4, "bad", to=(4, "new")))
    t.call()
    assert retry(t) == {"applied": 2 * len(t.positions[2])}
    assert t.rows() == [(1, "again"), (2, "bad"), (4, "new")]


def test_a_later_letter_supersedes_one_that_failed_again(db, lenient):
    t = lenient(f"{KEYED} CONSTRAINT worse CHECK (v <> 'bad 1')")
    t.publish(insert(1, "bad 1"), insert(1, "bad 2"))
    t.call()
    assert retry(t) == {"applied": 1, "failed": 1}
    db.sql("ALTER TABLE t DROP CONSTRAINT worse")
    assert retry(t) == {"superseded": 1} and t.rows() == [(1, "bad 2")]


def test_a_change_that_is_rolled_back_supersedes_nothing(db, emulator):
    t = Stream(db, emulator, f"{KEYED}, CHECK (id <> 9)", format="canal", on_error="dead_letter")
    t.publish(insert(1, "bad"))
    t.publish(insert(1, "never"), insert(9), rows_per_message=2)
    t.call()
    assert retry(t) == {"applied": 1, "failed": 1} and t.rows() == [(1, "bad")]


def test_a_skipped_record_is_watched_too(new_stream):
    t = new_stream()
    t.publish(insert(1, "a"), insert(2, "b"), delete(1), insert(1, "again"), delete(2))
    for change in (2, 4):
        t.call("skip_record", *t.positions[change][0])
    t.call()
    assert retry(t) == {"applied": 1, "superseded": 1} and t.rows() == [(1, "again")]


def test_an_update_that_leaves_the_filter_is_a_delete(lenient):
    t = lenient(filter="@v <> 'out'")
    t.publish(insert(1, "bad"), insert(2, "bad"), update(1, "bad", to=(1, "out")),
              insert(2, "out"))
    t.call()
    assert retry(t) == {"applied": 1, "superseded": 1} and t.ids() == [2]


@needs("truncates")
@pytest.mark.parametrize("columns, on_delete, rows", [
    (KEYED, "delete", [(2,)]), (f"{KEYED}, _deleted boolean", "mark", [(1, True), (2, False)]),
    (KEYED.replace("PRIMARY KEY", ""), "delete", [(2,)])])
def test_a_truncate_reaches_the_letters_before_it(db, lenient, columns, on_delete, rows):
    t = lenient(columns, on_truncate="apply", on_delete=on_delete)
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.publish(insert(1, "bad"), truncate(), insert(2, "bad"))
    t.call()
    retry(t)
    assert t.rows("id, _deleted" if on_delete == "mark" else "id") == rows
    assert t.dead_letters() == []


@needs("times")
def test_a_later_mark_keeps_its_time(lenient):
    t = lenient(f"{KEYED}, _deleted timestamptz", on_delete="mark")
    t.publish(insert(1, "bad"), delete(1, "bad", time=NOW + 5000))
    t.call()
    retry(t)
    assert t.rows("v, extract(epoch FROM _deleted) * 1000") == [("bad", NOW + 5000)]


@pytest.mark.parametrize("later, expected", [
    (insert(1, "same", 5), [(1, "same", 5)]), (insert(1, "lower", 4), [(1, "bad", 5)]),
    (delete(1, None, 5), []), (insert(1, "none", None), [(1, "none", None)])])
def test_versions_decide_as_they_would_have(lenient, later, expected):
    t = lenient(f"{KEYED}, version int", version_column="version",
                fields=(("id", "BIGINT"), ("v", "STRING"), ("version", "BIGINT")))
    t.publish(insert(1, "bad", 5), later)
    t.call()
    retry(t)
    assert (t.rows(), t.dead_letters()) == (expected, [])


@needs("times")
def test_a_letter_keeps_the_version_that_its_event_time_had(lenient):
    t = lenient(f"{KEYED}, at timestamptz", version_column="at", mapping={"at": "_event_time"})
    t.publish(insert(1, "v", time=NOW + 5000), update(1, "v", to=(1, "bad")))
    t.call()
    assert retry(t) == {"applied": len(t.positions[1])} and t.rows("v") == [("bad",)]


def test_a_mirror_tells_the_rows_of_its_tables_apart(db, cluster, emulator):
    other = Table("shop", "u")
    mirror = Stream(db, emulator, None, format="canal").mirror(on_error="dead_letter")
    mirror.publish(insert(0, "v"), insert(0, table=other))
    mirror.call()
    db.sql(f"ALTER TABLE shop.t ADD {GOOD}")
    mirror.publish(*(insert(n, "bad") for n in (1, 2, 3)), delete(1, table=other), delete(2))
    mirror.call()

    dump = cluster.write_file("retry.sql", cluster.run("pg_dump", database=db.database))
    with cluster.create_database("restored") as restored:
        cluster.run("psql", "-X", "--set=ON_ERROR_STOP=1", "--file", dump, database="restored")
        mirror.publish(update(3, "bad", to=(3, "new")))
        mirror = mirror.by(restored)
        mirror.call()
        assert retry(mirror, table="shop.t") == {"applied": 1, "superseded": 2}
        assert restored.rows("SELECT id, v FROM shop.t ORDER BY 1") == [
            (0, "v"), (1, "bad"), (3, "new")]


def test_several_workers(db, lenient):
    t = lenient(shards=4, workers=2)
    t.publish_by_key(insert(n, "bad") for n in range(30))
    t.call("start_sync")
    later = t.publish_by_key([*(insert(n, "new") for n in range(10)), *map(delete, range(10, 20))])
    db.wait_for("SELECT records FROM datahub.sync_status", len(later))
    assert retry(t) == {"applied": 10, "superseded": 20}
    assert t.rows() == [(n, "new") for n in range(10)] + [(n, "bad") for n in range(20, 30)]


# What the fix for a bad record may change

@pytest.mark.parametrize("fix", [
    "ALTER TABLE t ALTER v TYPE text, ALTER id TYPE bigint",
    """CALL datahub.set_sync_property('src.t', 't', 'mapping', $${"v": "left(@v, 3)"}$$)""",
    """CREATE TABLE u (id bigint PRIMARY KEY, v text); INSERT INTO u TABLE t;
       CALL datahub.move_sync('src.t', 't', 'u'); DROP TABLE t; ALTER TABLE u RENAME TO t"""])
def test_the_usual_fixes_need_no_force(db, lenient, fix):
    t = lenient("id int PRIMARY KEY, v varchar(3)")
    t.publish(*(insert(n, "too long") for n in (1, 2, 3)), delete(1))
    t.call()
    db.sql(t.spelt(fix))
    t.publish(insert(2, "new"))
    t.call()
    assert retry(t) == {"applied": 1, "superseded": 2}
    assert t.rows("id, left(v, 3)") == [(2, "new"), (3, "too")]


def test_a_filter_or_version_that_fails_does_not_hide_the_key(db, lenient):
    t = lenient("id bigint PRIMARY KEY, v smallint", filter="10 / @v::int >= 0",
                version_column="v")
    t.publish(insert(1, "0"), insert(2, "99999"), insert(3, "1"))
    t.call()
    t.set(filter="true")
    db.sql("ALTER TABLE t ALTER v TYPE int")
    assert retry(t) == {"applied": 2} and t.ids() == [1, 2, 3]


@needs("plain")
@pytest.mark.parametrize("columns", ["id int, v text", "id int, v text, n serial PRIMARY KEY"])
def test_appends_are_always_safe(lenient, columns):
    t = lenient(f"{columns}, {GOOD}")
    t.publish(insert(1, "bad"), insert(1, "later"))
    t.call()
    assert retry(t) == {"applied": 1} and t.rows("v") == [("bad",), ("later",)]


# Where it cannot be known

def assert_held(sync, rows_after_force):
    rows = sync.rows()
    assert retry(sync) == {"held": 1}
    assert (sync.rows(), sync.dead_letters("sqlstate")) == (rows, [HELD])
    assert retry(sync, True) == {"applied": 1}
    assert (sync.rows(), sync.dead_letters(), watched(sync.db)) == (rows_after_force, [], 0)


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_key_that_did_not_convert(db, lenient, is_overtaken):
    t = lenient("id smallint PRIMARY KEY, v text")
    t.publish(insert(1, "earlier"), insert(99999, "old"))
    t.call()
    db.sql("ALTER TABLE t ALTER id TYPE int")
    if is_overtaken:
        t.publish(insert(99999, "new"))
        t.call()
        assert_held(t, [(1, "earlier"), (99999, "old")])
    else:
        assert retry(t) == {"applied": 1}


@pytest.mark.parametrize("change, key", [
    ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)", 1),
    ("""CALL datahub.set_sync_property('src.t', 't', 'mapping', $${"id": "@id + 10"}$$)""", 11),
    ("CALL datahub.reset_sync('src.t', 't', 'latest')", 1),
    ("""CALL datahub.set_positions('src.t', 't', '{"0": 1}')""", 1),
    ("DELETE FROM datahub.watched_rows -- as for a letter that 1.1 stored", 1)])
def test_a_change_of_the_set_up(db, lenient, change, key):
    t = lenient()
    t.publish(insert(1, "bad"))
    t.call()
    db.sql(t.spelt(change))
    t.publish(delete(1, "bad"))
    t.call()
    assert_held(t, [(key, "bad")])


def test_a_message_with_too_many_rows_to_watch(db, emulator):
    t = Stream(db, emulator, KEYED, format="json", on_error="dead_letter")
    t.publish_raw([{"id": n, "v": "bad"} for n in range(20_001)], {"id": 1, "v": "new"})
    t.call()
    assert watched(db) == 0
    assert retry(t) == {"held": 1} and t.rows() == [(1, "new")]


def test_a_key_that_is_changed_and_changed_back(db, lenient):
    t = lenient()
    t.publish(insert(1, "bad"))
    t.call()
    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)")
    t.publish(insert(1, "new"))
    t.call()
    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)")
    assert_held(t, [(1, "bad")])


def test_a_stored_key_that_no_longer_parses_does_not_stop_the_sync(db, lenient):
    db.sql("CREATE TYPE label AS ENUM ('a', 'b')")
    t = lenient(f"id label PRIMARY KEY, v text {GOOD}",
                fields=(("id", "STRING"), ("v", "STRING")))
    t.publish(insert("a", "bad"))
    t.call()
    db.sql("ALTER TYPE label RENAME VALUE 'a' TO 'c'")
    t.publish(insert("c", "new"))
    t.call()
    db.sql("ALTER TYPE label RENAME VALUE 'c' TO 'a'")
    assert_held(t, [("a", "bad")])


@needs("old_rows")
def test_a_table_with_no_key_once_a_row_is_deleted(db, lenient):
    t = lenient(f"id bigint, v text {GOOD}")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.publish(insert(1, "bad"), insert(9, "a"), delete(9, "a"), insert(2, "bad"), insert(3, "b"))
    t.call()
    assert retry(t) == {"applied": 1, "held": 1} and t.ids() == [2, 3]


def test_a_delete_that_would_have_cascaded(db, new_stream):
    t = new_stream()
    db.sql("CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE)")
    t.publish(insert(1, "a"), delete(1), insert(1, "again"))
    t.call("skip_record", 0, 1)
    t.call()
    assert retry(t) == {"held": 1}
    assert retry(t, True) == {"superseded": 1} and t.rows() == [(1, "again")]


CUSTOMERS = Table("shop", "customers", {"id": "BIGINT", "v": "STRING"})
ORDERS = Table("shop", "orders", {"id": "BIGINT", "parent": "BIGINT", "v": "STRING"})
LINES = Table("shop", "lines", {"id": "BIGINT", "parent": "BIGINT", "v": "STRING"})
BOTH_ACTIONS = "ON DELETE CASCADE ON UPDATE CASCADE"
BAD_LINE = insert(101, 10, "bad", table=LINES)


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("actions, changes, outcome", [
    # The action would have spared the row, and its own children with it.
    (BOTH_ACTIONS, [update(10, 1, "a", to=(10, 2, "bad"), table=ORDERS),
                    delete(1, "a", table=CUSTOMERS), insert(10, 2, "b", table=ORDERS)], "held"),
    # It would have changed or deleted the letter's row.
    (BOTH_ACTIONS, [update(10, 1, "a", to=(10, 1, "bad"), table=ORDERS),
                    update(1, "a", to=(3, "a"), table=CUSTOMERS),
                    insert(1, "b", table=CUSTOMERS)], "held"),
    (BOTH_ACTIONS, [BAD_LINE, delete(1, "a", table=CUSTOMERS),
                    insert(10, 2, "b", table=ORDERS)], "held"),
    # No action has run since, or none that reaches the row while it mattered.
    (BOTH_ACTIONS, [delete(2, "b", table=CUSTOMERS), BAD_LINE,
                    update(10, 1, "a", to=(10, 1, "b"), table=ORDERS)], "applied"),
    (BOTH_ACTIONS, [insert(3, "bad", table=CUSTOMERS), delete(10, 1, "a", table=ORDERS)],
     "applied"),
    (BOTH_ACTIONS, [BAD_LINE, delete(101, 10, "bad", table=LINES),
                    delete(1, "a", table=CUSTOMERS)], "superseded"),
    ("", [BAD_LINE, delete(2, "b", table=CUSTOMERS)], "applied"),
    ("ON UPDATE CASCADE", [BAD_LINE, delete(2, "b", table=CUSTOMERS)], "applied")])
def test_a_foreign_keys_action_holds_back_the_letters_that_it_reaches(
        db, emulator, batch_size, actions, changes, outcome):
    binlog = Stream(db, emulator, None, format="canal", name="binlog")
    db.sql(f"CREATE SCHEMA shop; CREATE TABLE shop.customers ({KEYED})")
    for table, parent in ("orders", "customers"), ("lines", "orders"):
        db.sql(f"CREATE TABLE shop.{table} (id bigint PRIMARY KEY, "
               f"parent bigint REFERENCES shop.{parent} {actions}, v text {GOOD})")
    mirror = binlog.mirror(on_error="dead_letter", batch_size=batch_size)
    mirror.publish(insert(1, "a", table=CUSTOMERS), insert(2, "b", table=CUSTOMERS),
                   insert(10, 1, "a", table=ORDERS), insert(100, 10, "a", table=LINES), *changes)
    mirror.call()
    db.sql("ALTER TABLE shop.customers DROP CONSTRAINT good;"
           "ALTER TABLE shop.orders DROP CONSTRAINT good")
    assert retry(mirror, table="shop.lines") == {outcome: 1}


def test_an_action_that_an_update_of_another_column_runs(db, lenient):
    t = lenient(f"{KEYED}, w text UNIQUE, version text REFERENCES t (w) ON UPDATE CASCADE",
                fields=(*ID_AND_V, ("w", "STRING"), ("version", "STRING")))
    t.publish(insert(1, "a", "x", None), insert(2, "bad", "y", "x"),
              update(1, "a", "x", None, to=(1, "a", "z", None)), insert(3, "c", "x", None))
    t.call()
    assert retry(t) == {"held": 1}


@needs("truncates")
def test_a_truncate_that_was_skipped(db, lenient):
    t = lenient()
    t.publish(insert(1, "bad"), truncate())
    t.call("skip_record", 0, 1)
    t.call()
    assert retry(t) == {"held": 1, "failed": 1} and t.rows() == []


@needs("key_changes")
def test_a_change_of_key_that_kept_a_stale_value(lenient):
    t = lenient(keep_on_null="v")
    t.publish(insert(1, "a"), update(1, to=(1, "bad")), update(1, to=(2, None)))
    t.call()
    letters = len(t.positions[1])
    assert retry(t) == {"held": letters}
    assert retry(t, True) == {"superseded": letters} and t.rows() == [(2, "a")]


@needs("members")
def test_a_hot_key_stores_no_more(db, lenient):
    t = lenient(WIDE, fields=FIELDS, batch_size=5)
    partial = update({"id": 1}, to={"id": 1, "w": "new"})
    t.publish(insert(1, "v"), insert(1, "bad"), partial)
    t.call()
    stored = db.rows("SELECT xmin::text, * FROM datahub.watched_rows")
    t.publish(*[partial] * 100)
    t.call()
    assert db.rows("SELECT xmin::text, * FROM datahub.watched_rows") == stored and len(stored) == 1


@pytest.mark.parametrize("procedure", ["purge_dead_letters", "reset_sync", "drop_sync"])
def test_watches_go_with_their_letters(db, lenient, procedure):
    t = lenient()
    t.publish(insert(1, "bad"))
    t.call()
    assert watched(db) > 0
    t.call(procedure)
    assert watched(db) == 0


def test_watches_are_granted_to_nobody(db):
    db.sql("CREATE ROLE alice LOGIN")
    assert db.connect("alice").error("TABLE datahub.watched_rows").sqlstate == "42501"
