"""A sync never stores a wrong value in silence. The scan's tests cover the spellings."""

import pytest

from harness.stream import Stream, Sync, after, before, insert, set_properties

MILLISECONDS = 1718000000123


def stream_of(db, emulator, field, kind, **properties):
    return Stream(db, emulator, f"id bigint PRIMARY KEY, v {kind}", timezone="Asia/Shanghai",
                  fields=[("id", "BIGINT"), ("v", field)], **properties)


def test_the_syncs_zone_decides_and_no_setting_of_the_session(db, emulator):
    stream = stream_of(db, emulator, "STRING", "timestamptz")
    stream.publish(insert(1, "Mon Jun 10 12:00:00 CST 2024"),
                   insert(2, "2024-06-10 12:00:00 GMT+08:00"), insert(3, "10-JUN-24 12.00.00 PM"),
                   insert(4, "2024-06-09 23:00 EST"))
    db.sql("SET TimeZone = 'America/Chicago'; SET timezone_abbreviations = 'Australia';"
           "SET DateStyle = 'ISO, MDY'")
    assert "WARNING" not in stream.call()
    assert db.column("SELECT (v AT TIME ZONE 'UTC')::text FROM t") == ["2024-06-10 04:00:00"] * 4
    assert db.value("SHOW timezone_abbreviations") == "Australia"


def test_a_warning_is_given_once_and_outlives_a_failed_batch(db, emulator):
    stream = stream_of(db, emulator, "STRING", "date CHECK (v < '2030-01-01')",
                       on_error="dead_letter")
    stream.publish(*(insert(n, "2040-01-01" if n == 30 else "06/10/24") for n in range(40)))
    assert stream.call().count("date_order is not set") == 1
    assert (len(stream.ids()), stream.dead_letters()) == (39, [30])
    assert 'column "v"' in stream.status("warning") and "sequence 0" in stream.status("warning")
    stream.publish(insert(50, "07/10/24"))
    assert "WARNING" not in stream.call()

    stream.call("clear_warnings")
    stream.publish(insert(51, "08/10/24"))
    assert "sequence 41" in stream.call()
    assert "08/10/24" in stream.status("warning")


def test_a_property_wins_over_the_tables_option_and_that_over_the_servers(db, emulator):
    stream = stream_of(db, emulator, "STRING", "date")
    steps = [(lambda: db.sql("ALTER SERVER hub OPTIONS (date_order 'dmy')"), "2003-02-01"),
             (lambda: db.sql("ALTER FOREIGN TABLE src.t OPTIONS (date_order 'mdy')"), "2003-01-02"),
             (lambda: set_properties(db, "t", date_order="ymd"), "2001-02-03"),
             (lambda: stream.set(date_order="dmy"), "2003-02-01")]
    for change, expected in steps:
        change()
        stream.publish(insert(1, "01/02/03"))
        assert stream.synced("v::text") == [(expected,)]
    assert stream.status("warning") is None


def test_a_zero_date_is_a_bad_record_or_null(db, emulator):
    stream = stream_of(db, emulator, "STRING", "timestamp", on_error="dead_letter")
    stream.publish(insert(1, "0000-00-00 00:00:00"), insert(2, "2024-06-10"))
    assert (stream.synced("id"), stream.dead_letters()) == ([(2,)], [0])
    set_properties(db, "t", zero_dates="null")
    stream.call("retry_dead_letters")
    assert stream.rows("id, v::text") == [(1, None), (2, "2024-06-10 00:00:00")]


@pytest.mark.parametrize("field", ["TIMESTAMP", "BIGINT"])
def test_a_wrong_unit_shows_in_check_before_it_shows_in_the_sync(db, emulator, field):
    stream = stream_of(db, emulator, field, "timestamptz")
    check = "SELECT detail, hint FROM datahub.check('src.t', 't') WHERE step = 'columns'"
    stream.publish(insert(1, 0))
    assert "timestamp_unit" not in str(db.row(check)) + stream.call()

    stream.publish(insert(2, MILLISECONDS), insert(3, None))
    detail, hint = db.row(check)
    assert "timestamp_unit" in detail and "'millisecond'" in hint
    assert str(MILLISECONDS) not in detail + hint + "".join(db.notices(check))
    if field == "TIMESTAMP":
        assert db.row(check.replace(", 't'", ""))[1] == hint
    assert "timestamp_unit" in stream.call()
    assert "timestamp_unit" in stream.status("warning")


def test_a_property_that_overrides_a_columns_unit_draws_a_warning(db, emulator):
    stream = stream_of(db, emulator, "TIMESTAMP", "timestamptz", timestamp_unit="millisecond")
    db.sql("ALTER FOREIGN TABLE src.t ALTER v OPTIONS (timestamp_unit 'millisecond')")
    assert "WARNING" not in stream.call()
    db.sql("ALTER FOREIGN TABLE src.t ALTER v OPTIONS (SET timestamp_unit 'second')")
    assert "its own option" in "".join(db.notices("SELECT datahub.check('src.t', 't')"))
    stream.publish(insert(1, MILLISECONDS))
    assert stream.synced("extract(epoch FROM v) * 1000") == [(MILLISECONDS,)]
    assert "its own option says second" in stream.status("warning")


def test_keys_of_bytes_stay_apart(db, emulator):
    stream = Stream(db, emulator, "id bytea PRIMARY KEY", fields=[("id", "STRING")],
                    invalid_text="strip")
    keys = [b"a\x00b", b"ab", b"a\xffb"]
    stream.publish(*map(insert, keys))
    assert [bytes(key) for (key,) in stream.synced()] == keys
    assert stream.status("warning") is None


# The field's type, the key's, a value that stays as it is, and one that does not.
KEYS = [("DECIMAL", "numeric(5,1)", "1.20", "1.24"), ("STRING", "numeric(5,1)", "1", "1.24"),
        ("BIGINT", "float8", 2 ** 53, 2 ** 53 + 1), ("DOUBLE", "real", "0.1", "0.123456789"),
        ("TIMESTAMP", "timestamptz(0)", 1718000000 * 10 ** 6, 1718000000123456),
        ("TIMESTAMP", "date", 1717977600 * 10 ** 6, 1718000000 * 10 ** 6),
        ("STRING", "date", "2024-06-10 00:00:00", "2024-06-10 12:00:00"),
        ("STRING", "time(0)", "12:00:01", "12:00:00.4"), ("STRING", "bigint", "0", "007"),
        ("STRING", "varchar(2)", "a ", "ab "), ("STRING", "text", "订单", b"a\x00b")]


def test_a_conversion_that_changes_a_key_draws_a_warning(db, emulator):
    for number, (field, kind, kept, changed) in enumerate(KEYS):
        stream = Stream(db, emulator, f"id {kind} PRIMARY KEY, v {kind}", name=f"t{number}",
                        fields=[("id", field), ("v", field)], timezone="UTC", invalid_text="strip")
        stream.publish(insert(kept, changed))
        assert "WARNING" not in stream.call(), (field, kind)
        stream.publish(insert(changed, changed))
        stream.call()
        assert "may be merged" in (stream.status("warning") or ""), (field, kind)


@pytest.mark.parametrize("declared", ["numeric(9,2)", "numeric(9,0)"])
def test_so_does_one_through_the_type_of_the_sources_column(db, emulator, declared):
    stream = Stream(db, emulator, fields=[("id", "DECIMAL"), ("v", "STRING")])
    db.sql(f"ALTER FOREIGN TABLE src.t ALTER id TYPE {declared}")
    stream.publish(insert("1", "a"))
    assert "WARNING" not in stream.call()
    stream.publish(before("1.2"), after("2", "b"))
    assert 'became "1"' in stream.call()


def test_numbers_fill_bits_and_booleans_fill_numbers(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, mask bit(8), wide bit(64), flag smallint",
                    fields=[("id", "BIGINT"), ("mask", "BIGINT"), ("wide", "DECIMAL"),
                            ("flag", "BOOLEAN")])
    stream.publish(insert(1, 5, str(2 ** 64 - 1), True), insert(2, 0, "0", False))
    assert stream.synced() == [(1, "00000101", "1" * 64, 1), (2, "00000000", "0" * 64, 0)]


def test_names_that_a_table_cannot_have(db, emulator):
    whole, long = "w" * 62, "x" * 70
    stream = Stream(db, emulator, None, format="dts_old", fields=[
        (name, "BIGINT") for name in ("id", "xmin", whole, f"{long}a", f"{long}b")])
    stream.call("create_target", ["id"], "dts_old")
    stream.set(new_fields="add")
    stream.call()
    for name in ("CTID", f"{long}c", f"{long}d"):
        stream.append_field(name, "BIGINT")
    stream.publish(insert(*range(8)))
    assert stream.synced() == [tuple(range(8))]
    assert stream.rows(f"xmin_, {whole}, ctid_") == [(1, 2, 5)]

    # As version 1.0 named it.
    db.sql(f"CREATE TABLE old (LIKE t INCLUDING ALL);"
           f"ALTER TABLE old RENAME {whole} TO {whole[:59]}")
    set_properties(db, "old", sync_mode="dts_old")
    assert Sync(db, "src.t", "old").synced() == [tuple(range(8))]


def test_a_zone_that_postgresql_would_count_westward_is_refused(db, emulator):
    stream = Stream(db, emulator)
    for zone in ["UTC8", "GMT8", "UTC＋8", "＋8", "ＵＴＣ８", "CST8", "UTC/GMT+8", "东8区", "+08:00"]:
        assert stream.error("set_sync_property", "timezone", zone).sqlstate == "22023", zone
    for zone in ["UTC8", "UTC＋8", "＋08", "ＧＭＴ+8", "ＣＳＴ"]:
        error = stream.error("set_sync_property", "start_at", f"2024-06-10 12:00 {zone}")
        assert "ambiguous" in error or "full-width" in error, zone
    for zone in ["8", "-3.5", "８", "\u3000Asia／Shanghai", "PST8PDT", "Etc/GMT-8", "GMT0", "PRC",
                 "America/Port-au-Prince"]:
        stream.set(timezone=zone)


def test_a_start_that_has_several_readings_is_refused(db, emulator):
    stream = Stream(db, emulator)
    db.sql("SET TimeZone = 'Asia/Kolkata'")
    for time in ["06/10/24", "2024-06-10 12:00 IST"]:
        assert stream.error("set_sync_property", "start_at", time).sqlstate == "22007", time
        assert stream.error("reset_sync", time).sqlstate == "22007", time
