"""What the tests of auto_partitioning share."""

from harness.hub import PROJECT

PARTITIONS = """
    SELECT c.relname::text, pg_get_expr(c.relpartbound, c.oid)
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
    WHERE i.inhparent = %s::regclass ORDER BY c.relname COLLATE "C" """


def partitions(db, table="t"):
    """From each partition's name to its bounds."""
    return {name: bound.removeprefix("FOR VALUES ") for name, bound in db.rows(PARTITIONS, table)}


def with_clause(**keys):
    keys = {"enable": "true", "time_unit": "DAY", **keys}
    return "WITH (" + ", ".join(f"auto_partitioning_{k} = '{v}'" for k, v in keys.items()) + ")"


class Feed:
    """A topic of (id, ds), and its foreign table s, in which ds has the given type."""

    def __init__(self, db, emulator, key_type="text", shards=1):
        self.db, self.emulator, self.sent = db, emulator, 0
        emulator.create_topic(PROJECT, "s", [("id", "BIGINT"), ("ds", "STRING")], shards=shards)
        db.sql(f"CREATE FOREIGN TABLE s (id bigint, ds {key_type}) SERVER hub")

    def send(self, *values, shard=0):
        first, self.sent = self.sent + 1, self.sent + len(values)
        self.emulator.publish(PROJECT, "s", list(enumerate(values, first)), shard=shard)

    def sync(self, table="t"):
        return self.db.notices(f"CALL datahub.sync('s', '{table}')")

    def homes(self, table="t"):
        """The partition of each row, in the order in which they were sent."""
        return self.db.column(f"SELECT tableoid::regclass::text FROM {table} ORDER BY id")
