"""A batch is committed in parts where one long transaction would be slow, and only there."""

import pytest

from harness.stream import Stream, after, before

FOREIGN_KEY = """CREATE TABLE parent AS SELECT generate_series(0, 999)::bigint AS id;
                 ALTER TABLE parent ADD PRIMARY KEY (id);
                 ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent"""


@pytest.mark.parametrize("keys, rounds, constraint, is_split", [
    (1000, 2, "", False),
    (1000, 1, FOREIGN_KEY, False),
    (1000, 2, FOREIGN_KEY, True),
    (10, 20, "", False),
    (10, 200, "", True),
], ids=["twice", "once, foreign key", "twice, foreign key", "warm rows", "hot rows"])
def test_repeated_updates(db, emulator, keys, rounds, constraint, is_split):
    stream = Stream(db, emulator, batch=True)
    db.sql(f"""CREATE TABLE writers (id xid8 PRIMARY KEY);
               CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   INSERT INTO writers VALUES (pg_current_xact_id()) ON CONFLICT DO NOTHING;
                   RETURN NULL; END $$;
               CREATE TRIGGER note AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note();
               {constraint}""")
    # One sequence arrives in one page, and so makes one batch.
    stream.publish(*(image for n in range(rounds) for key in range(keys)
                     for image in (before(key), after(key, f"v{n}"))), shared_sequence=True)
    assert stream.synced() == [(key, f"v{rounds - 1}") for key in range(keys)]
    assert (db.value("SELECT count(*) FROM writers") > 1) == is_split
