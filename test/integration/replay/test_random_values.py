"""Random values of every type arrive as they were, through random changes."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from harness.changes import FIXED_DECIMAL, SCALE
from harness.stream import Table, delete, insert, update

TYPES = {"id": "BIGINT", "part": "STRING", "amount": FIXED_DECIMAL, "ratio": "DOUBLE",
         "note": "STRING", "data": "BYTES", "flag": "BOOLEAN", "day": "DATE", "at": "TIMESTAMP",
         "extra": "DOCUMENT"}
KEY = ("id", "part")
COLUMNS = f"""id bigint, part text, amount numeric(38, {SCALE}), ratio float8, note text,
              data bytea, flag boolean, day date, at timestamp, extra jsonb,
              PRIMARY KEY (id, part)"""


def random_row(random):
    text = "".join(random.choices("a \"'\\\n\t{}订😀é", k=random.randrange(8)))
    values = {
        "amount": Decimal(f"{random.randrange(-10**30, 10**30)}e-{SCALE}"),
        "ratio": random.uniform(-1, 1) * 10.0 ** random.randrange(-30, 30),
        "note": text,
        "data": random.randbytes(random.randrange(12)),
        "flag": random.random() < 0.5,
        "day": date(1900, 1, 1) + timedelta(days=random.randrange(80_000)),
        "at": datetime(1900, 1, 1) + timedelta(milliseconds=random.randrange(7 * 10**12)),
        "extra": {text: [random.randrange(10**25), None]}}
    return {"id": random.choice([2**63 - 1, *range(-3, 25)]), "part": random.choice(["", "é"]),
            **{name: None if random.random() < 0.15 else value for name, value in values.items()}}


def key_of(row):
    return row["id"], row["part"]


def random_workload(random, tables):
    """Returns changes, and the rows that they leave in each table."""
    changes, model = [], {table.name: {} for table in tables}
    for _ in range(200):
        table, action = random.choice(tables), random.random()
        rows = model[table.name]
        for _ in range(random.randint(1, 4)):
            new = random_row(random)
            if action < 0.4 or not rows:
                if key_of(new) not in rows:
                    rows[key_of(new)] = new
                    changes.append(insert(new, table=table))
                continue
            old = rows.pop(random.choice(list(rows)))
            if action < 0.55:
                changes.append(delete(old, table=table))
                continue
            new = {**old, **{name: new[name] for name in random.sample(list(new), 3)}}
            if key_of(new) in rows:
                new.update(id=old["id"], part=old["part"])
            rows[key_of(new)] = new
            changes.append(update(old, to=new, table=table))
    return changes, model


@pytest.mark.parametrize("names, blob", [
    pytest.param(["orders"], True, id="one table"),
    pytest.param(["orders", "订单"], False, id="two tables", marks=pytest.mark.needs("tables"))])
def test_a_random_workload_gives_the_model(new_stream, names, blob):
    tables = [Table("shop", name, TYPES, KEY) for name in names]
    changes, model = random_workload(Random(13), tables)
    stream = new_stream(None, fields=list(TYPES.items()), upstream_key=KEY, blob=blob)
    stream.publish(*changes, rows_per_message=3)
    for name in names:
        target = stream.create_table(name, COLUMNS, batch_size=100, timezone="UTC",
                                     tables=name if len(names) > 1 else None)
        found = sorted(tuple(bytes(value) if isinstance(value, memoryview) else value
                             for value in row) for row in target.synced())
        expected = [tuple(row.values()) for _, row in sorted(model[name].items())]
        assert len(expected) > 10 and found == expected
