"""The conversions that bypass PostgreSQL's input functions must agree with them exactly."""

import random
import struct

import pytest

ODD = ["", " ", " 1", "1 ", "+1", "-", "+", ".", "-.", "1.", ".5", "-.5", "1..", "1.2.3", "--1",
       "0", "-0", "00", "-0.0", "0.000", "007", "1e3", "1E+3", "1e-3", "1e", "0x10", "1_000", "1,5",
       "NaN", "nan", "nan(1)", "inf", "-inf", "+Infinity", "-INFINITY", "infinit", "１", "true",
       "1234567/9", "1234567:9", "123456é89", "0.1234567:9", "123456.89x"]


def integers(rng):
    edges = [sign * 2 ** bits + step for bits in (7, 15, 31, 63, 64) for sign in (1, -1)
             for step in (-1, 0, 1)]
    return [str(n) for n in edges + [rng.randrange(-2 ** b, 2 ** b) for b in range(66)]]


def reals(rng):
    edges = ["1e-45", "1e-46", "1.17549435e-38", "3.4028235e38", "3.4028236e38", "4.9e-324",
             "2e-324", "1e-400", "2.2250738585072011e-308", "1.7976931348623157e308", "1.8e308",
             "1.0000000000000001e-01", "9007199254740993", "1.00000005960464477539062500001"]
    doubles = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(200)]
    singles = [struct.unpack("f", rng.randbytes(4))[0] for _ in range(200)]
    return edges + [repr(value) for value in doubles + singles]


def decimals(rng):
    def digits():
        alphabet = rng.choice(["0123456789", "9", "0", "09", "459", "0001"])
        return "".join(rng.choices(alphabet, k=rng.choice([*range(14), 20, 62, 63, 64, 70])))
    return [rng.choice(["", "-"]) + (digits() or "0") + "." + digits() for _ in range(1200)]


def strings(rng):
    return ["".join(rng.choices("ab \x01\x7fé订😀", weights=[9, 9, 3, 1, 1, 1, 1, 1], k=length))
            for length in range(40) for _ in range(4)]


# The bytes of the value, so that a scale or a leading zero cannot hide, or else the error's code.
OUTCOME = """
CREATE FUNCTION outcome(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE result text;
BEGIN
    EXECUTE format('SELECT record_send(ROW(v)) FROM (%s) q (v)', query) INTO STRICT result;
    RETURN result;
EXCEPTION WHEN data_exception THEN
    RETURN SQLSTATE;
END $$"""


@pytest.mark.parametrize("field, values, types", [
    ("STRING", integers, ["smallint", "integer", "bigint", "boolean"]),
    ("BIGINT", integers, ["smallint", "integer", "bigint"]),
    ("STRING", reals, ["real", "float8"]),
    ("DECIMAL", decimals, ["numeric", "numeric(20,10)", "numeric(5,0)", "numeric(4,4)",
                           "numeric(14,1)", "numeric(14,2)", "numeric(14,3)", "numeric(130,63)",
                           "numeric(200,64)"]),
    ("STRING", strings, ["text", "varchar", "varchar(30)", "char(30)"]),
])
def test_values_equal_those_of_the_input_function(db, emulator, field, values, types):
    texts = ODD + values(random.Random(1))
    emulator.create_topic("shop", "given", [("v", field)])
    emulator.publish("shop", "given", [[text] for text in texts], validate=False)
    db.sql(OUTCOME + "; CREATE TABLE given (n bigint, spelt text)")
    db.sql("INSERT INTO given SELECT n - 1, t FROM unnest(%s) WITH ORDINALITY u (t, n)", texts)

    for number, kind in enumerate(types):
        function, typmod = db.row(f"""
            CREATE TABLE model{number} (v {kind});
            SELECT typinput::text, atttypmod FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = 'model{number}'::regclass AND attnum = 1""")
        more = f", 0, {typmod}" if function in ("numeric_in", "varcharin", "bpcharin") else ""
        expected = db.column(f"""SELECT outcome(format('SELECT {function}(%L{more})', spelt))
                                 FROM given ORDER BY n""")
        good = [n for n, result in enumerate(expected) if len(result) > 5]
        bad = [n for n, result in enumerate(expected) if len(result) == 5]
        assert good

        emulator.create_topic("shop", f"good{number}", [("v", field)])
        emulator.publish("shop", f"good{number}", [[texts[n]] for n in good], validate=False)
        db.sql(f"""CREATE FOREIGN TABLE good{number} (v {kind}) SERVER hub;
                   CREATE FOREIGN TABLE all{number} (v {kind}, _sequence int)
                       SERVER hub OPTIONS (topic 'given')""")
        results = db.column(f"SELECT record_send(ROW(v))::text FROM good{number}")
        assert [(texts[n], result) for n, result in zip(good, results, strict=True)
                if result != expected[n]] == [], kind

        # Each error takes a scan of its own, so try those nearest to fitting.
        bad = sorted(bad, key=lambda n: (n >= len(ODD), len(texts[n])))[:len(ODD) + 30]
        results = db.column(f"""SELECT outcome('SELECT v FROM all{number} WHERE _sequence = ' || n)
                                FROM unnest(%s::int[]) n""", bad)
        assert results == [expected[n] for n in bad], kind


@pytest.mark.parametrize("batch", [False, True])
def test_conversions_between_types_equal_casts(db, emulator, batch):
    fields = {"i": ("BIGINT", "int8"), "f": ("FLOAT", "float4"), "d": ("DOUBLE", "float8"),
              "n": ("DECIMAL", "numeric")}
    rng = random.Random(2)
    numbers = [0, 0.5, 1.5, 2.5, -0.5, -2.5] + [rng.randrange(-80000, 80000) / 8 for _ in range(50)]
    for topic, values in {"t": numbers, "whole": [float(int(x)) for x in numbers]}.items():
        emulator.create_topic("shop", topic, [(name, f[0]) for name, f in fields.items()],
                              batch=batch)
        emulator.publish("shop", topic, [[int(x), x, x, x] for x in values])
    for name, (_, natural) in fields.items():
        for kind in ["int2", "int4", "int8", "float4", "float8", "numeric(9,1)", "text"]:
            db.sql(f"""CREATE FOREIGN TABLE t ({name} {natural},
                                               other {kind} OPTIONS (field '{name}')) SERVER hub""")
            query = f"SELECT count(*), bool_and({name}::{kind} = other) FROM t"
            if kind.startswith("int") and name != "i":
                assert db.error(query).sqlstate == "22P02", (name, kind)
                db.sql("ALTER FOREIGN TABLE t OPTIONS (topic 'whole')")
            assert db.row(query) == (len(numbers), True), (name, kind)
            db.sql("DROP FOREIGN TABLE t")


def test_times_equal_casts_in_any_time_zone(db, emulator):
    rng = random.Random(3)
    ticks = [0, -1, 1, 999_999, -500_000, 253402300799999999, -62135596800000000,
             *(rng.randrange(-2 ** 52, 2 ** 52) for _ in range(100))]
    emulator.create_topic("shop", "t", [("at", "TIMESTAMP")])
    emulator.publish("shop", "t", [[tick] for tick in ticks])
    kinds = ["timestamptz(0)", "timestamptz(2)", "timestamp", "timestamp(3)", "date"]
    columns = ", ".join(f"c{i} {kind} OPTIONS (field 'at')" for i, kind in enumerate(kinds))
    db.sql(f"""CREATE FOREIGN TABLE t (at timestamptz, raw bigint OPTIONS (field 'at'), {columns})
               SERVER hub""")
    assert db.column("SELECT extract(epoch FROM at) * 1000000 FROM t") == ticks
    assert db.column("SELECT raw FROM t") == ticks
    for zone in ["UTC", "Asia/Shanghai", "America/St_Johns"]:
        db.sql("SET TimeZone = %s; SET DateStyle = 'German'", zone)
        for i, kind in enumerate(kinds):
            assert db.value(f"SELECT bool_and(at::{kind} = c{i}) FROM t"), (zone, kind)


def test_text_is_the_same_however_the_writer_spelt_the_value(db, emulator):
    emulator.create_topic("shop", "t", [("b", "BOOLEAN"), ("f", "FLOAT"), ("d", "DOUBLE")])
    emulator.publish("shop", "t", [["TRUE", "1.5E+0", "1.0000000000000001e-01"],
                                   ["0", "-inf", "nan"], ["maybe", "x", "1e999"]], validate=False)
    db.sql("CREATE FOREIGN TABLE t (b text, f text, d varchar) SERVER hub")
    assert db.rows("SELECT * FROM t") == [("true", "1.5", "0.1"), ("false", "-Infinity", "NaN"),
                                          ("maybe", "x", "1e999")]


def test_invalid_text_is_an_error_or_is_stripped_and_is_never_cut_short(db, emulator):
    cases = [(b"a" * before + bad + b"\xc3\xa9" * after, "a" * before + "é" * after)
             for bad in (b"\x00", b"\xff", b"\xe8\xae", b"\xed\xa0\x80", b"\xc0\x80")
             for before in (0, 7, 8, 17) for after in (0, 5)]
    emulator.create_topic("shop", "t", [("v", "STRING")])
    emulator.publish("shop", "t", [[raw] for raw, _ in cases])
    db.sql("CREATE FOREIGN TABLE t (v text, _sequence int) SERVER hub")
    for sequence in range(len(cases)):
        error = db.error("SELECT v FROM t WHERE _sequence = %s", sequence)
        assert error.sqlstate == "22021" and "invalid_text" in error.hint
        assert f'shard 0, sequence {sequence}, column "v"' in error.message
    db.sql("ALTER FOREIGN TABLE t OPTIONS (invalid_text 'strip')")
    assert db.column("SELECT v FROM t") == [kept for _, kept in cases]


def test_strip_also_cleans_attributes_and_json_escapes(db, emulator):
    emulator.create_topic("shop", "t", [("j", "JSON")])
    emulator.publish("shop", "t", [[r'["a\u0000b", "\\u0000"]']], attributes={"k": b"x\x00y"})
    db.sql("CREATE FOREIGN TABLE t (j jsonb, _attributes jsonb) SERVER hub")
    assert db.error("SELECT j FROM t").sqlstate == "22P05"
    assert db.error("SELECT _attributes FROM t").sqlstate == "22021"
    db.sql("ALTER FOREIGN TABLE t OPTIONS (invalid_text 'strip')")
    assert db.row("SELECT * FROM t") == (["ab", r"\u0000"], {"k": "xy"})
