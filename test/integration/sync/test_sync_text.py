"""Secrets stay out of what a sync reports; names and values stay text, in any encoding."""

import subprocess

import pytest

from harness.stream import KEYED, Stream, Sync, after, before, delete, insert, set_properties

SECRET, TOKEN = "Sup3rSecretKey", "Sup3rSecretToken"
ODD_TEXT = ["'); DROP TABLE t; --", '"', "%s %n %I %", "a\nb", "../..", "\\", "$$ $1", "{a,b}",
            "NULL", " ", "订单 😀"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def test_no_secret_is_in_an_error_a_view_the_bookkeeping_or_the_log(db, cluster, emulator):
    db.sql("ALTER USER MAPPING FOR PUBLIC SERVER hub OPTIONS (SET access_key %s, "
           "ADD security_token %s); ALTER SERVER hub OPTIONS (ADD max_retries '0')", SECRET, TOKEN)
    db.sql("SET log_min_messages = debug5; SET client_min_messages = debug5")
    emulator.set_key(emulator.access_id, SECRET, security_token=TOKEN)
    stream = Stream(db, emulator, on_error="dead_letter")
    stream.publish(insert(None, "bad"))
    told = [stream.call()]
    stream.publish(insert(1, "a"))
    echo = f"token {TOKEN} and key {SECRET}"
    for kind, rule in [("error", {"code": "Unauthorized", "message": echo}), ("drop", {}),
                       ("reply", {"status": 403, "body": echo}), ("corrupt", {}),
                       ("error", {"code": "NoPermission", "message": echo, "action": "read"})]:
        emulator.fault(kind, **rule)
        told += [str(stream.error()), stream.status("last_error")]
        emulator.clear_faults()
    for relation in db.column("SELECT oid::regclass::text FROM pg_class WHERE relnamespace = "
                              "'datahub'::regnamespace AND relkind IN ('r', 'v')"):
        told += db.column(f"SELECT whole::text FROM {relation} whole")
    assert "NoPermission" in "".join(told)
    assert [text for text in (*told, cluster.log()) if "Sup3r" in text] == []


def test_a_server_error_that_is_not_valid_text_can_be_stored(db, emulator):
    stream = Stream(db, emulator)
    stream.call()
    emulator.fault("reply", status=403, content_type="application/json",
                   body=r'{"ErrorCode": "NoPermission", "ErrorMessage": "a\u0000b 拒绝 %s %n"}')
    assert "%s %n" in stream.error()
    assert "%s %n" in stream.status("last_error")


@pytest.mark.parametrize("direct_write", ["on", "off"])
def test_odd_values_arrive_as_they_are(db, emulator, direct_write):
    db.sql(f"SET datahub_fdw.direct_write = {direct_write}")
    stream = Stream(db, emulator, "id text PRIMARY KEY, v int", on_error="dead_letter",
                    fields=[("id", "STRING"), ("v", "STRING")])
    for text in ODD_TEXT:
        stream.publish(insert(text, 1), before(text), after(text, 2), insert(1, text))
    assert sorted(stream.synced()) == sorted((text, 2) for text in ODD_TEXT)
    assert stream.dead_letters("record->>'v'") == ODD_TEXT


def test_odd_names_stay_names(db, emulator):
    stream = Stream(db, emulator)
    stream.publish(insert(1, "a"), insert(2, "b"), before(1), after(1, "c"), delete(2),
                   insert(None))
    db.sql("SET datahub_fdw.direct_write = off")
    db.sql("ALTER FOREIGN TABLE src.t ALTER v OPTIONS (field 'v')")
    for text in [*ODD_TEXT, "excluded", "select", "a,b", "x" * 63]:
        name = quoted(text)
        db.sql(f"""BEGIN; CREATE SCHEMA {name}; ALTER FOREIGN TABLE src.t RENAME v TO {name};
                   ALTER FOREIGN TABLE src.t SET SCHEMA {name}""")
        sync = Sync(db, f"{name}.t", f"{name}.{name}")
        sync.call("create_target", ["id"], "dts")
        sync.set(columns=f"id, {name}", filter=f"{name} IS DISTINCT FROM 'z'",
                 mapping={text: f"upper({name})"}, on_error="dead_letter")
        assert sync.synced(f"id, {name}") == [(1, "C")], text
        sync.call("retry_dead_letters")
        assert sync.dead_letters() == [5], text
        db.sql("ROLLBACK")


@pytest.mark.parametrize("encoding, fits, does_not_fit", [("EUC_CN", "订单", "😀"),
                                                          ("LATIN1", "café", "订单")])
def test_text_is_converted_to_the_databases_encoding(cluster, new_db, emulator, encoding, fits,
                                                     does_not_fit):
    db = new_db(cluster, f"TEMPLATE template0 ENCODING {encoding}")
    stream = Stream(db, emulator, f"{KEYED}, {fits} text, _attributes jsonb")
    stream.set(mapping={fits: f"v || '{fits}'"})
    stream.publish(insert(1, fits), insert(2, does_not_fit), insert(3, ""), attributes={fits: fits})
    assert "sequence 1" in stream.error()
    assert "sequence 1" in stream.status("last_error")
    stream.set(on_error="dead_letter")
    assert stream.synced() == [(1, fits, fits * 2, {fits: fits}), (3, "", fits, {fits: fits})]
    stream.call("retry_dead_letters")
    assert [does_not_fit.encode() in bytes(raw) for raw in stream.dead_letters("raw")] == [True]
    emulator.fault("error", code="NoPermission", message=f"denied {does_not_fit}")
    assert "denied" in stream.error()
    assert "denied" in stream.status("last_error")


def test_a_turkish_locale_changes_nothing(new_cluster, new_db, emulator):
    """It has a decimal comma, its own names of months, and a lower case of I that is not i."""
    cluster = new_cluster()
    locale = "tr_TR.UTF-8"
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "UTF-8", cluster.directory / locale],
                   check=True)
    cluster.server_environment["LOCPATH"] = str(cluster.directory)
    cluster.configure({f"lc_{kind}": locale for kind in ("messages", "numeric", "time")})
    cluster.restart()
    db = new_db(cluster, f"TEMPLATE template0 LOCALE '{locale}'")
    assert db.value("SELECT lower('I')") == "ı"

    stream = Stream(db, emulator, "id bigint PRIMARY KEY, price text, ratio float8",
                    fields=[("ID", "BIGINT"), ("PRICE", "DOUBLE"), ("RATIO", "DECIMAL")],
                    partition_by="RANGE (id)", upsert_mode="INSERT_OR_IGNORE",
                    on_error="dead_letter", pair_timeout="1.5MIN")
    stream.publish(insert(1, "1.5", "0.25"), insert(1, "2", "2"))
    assert stream.error().sqlstate == "23514"  # a missing partition, in whatever language
    db.sql("CREATE TABLE rest PARTITION OF t DEFAULT")
    assert stream.synced() == [(1, "1.5", 0.25)]
    db.sql("CALL set_table_property('t', 'DATAHUB_TIMESTAMP_UNIT', 'MILLISECOND')")
    assert db.rows("TABLE hologres.hg_table_properties").count(
        ("public", "t", "datahub_timestamp_unit", "millisecond")) == 1


def test_start_at_means_the_same_under_any_date_style(db, emulator):
    stream = Stream(db, emulator, None)
    stream.publish(insert(1, "a"), system_time=emulator.now() - 7200_000)
    stream.publish(insert(2, "b"))
    for number, style in enumerate(["SQL, DMY", "German", "Postgres, MDY"]):
        sync = stream.create_table(f"t{number}")
        db.sql("SET DateStyle = %s; SET TimeZone = 'Asia/Shanghai'", style)
        db.sql(f"CALL datahub.reset_sync('src.t', 't{number}', now() - interval '1 hour')")
        db.sql("RESET ALL")
        assert sync.synced() == [(2, "b")], style


def test_keywords_as_people_type_them(db, emulator):
    stream = Stream(db, emulator, sync_mode=" DTS\n", upsert_mode="Insert_Or_Ignore ")
    set_properties(db, "t", on_error="DEAD_LETTER", batch_size=" 2 ", pair_timeout="1 min")
    db.sql("CALL set_table_property('t', 'DataHub_On_Gap', 'Skip')")
    stream.call()
    stream.publish(insert(0), insert(1, "a"), insert(1, "b"), insert(None))
    emulator.expire(*stream.topic, before=1)
    assert (stream.synced(), stream.dead_letters()) == ([(1, "a")], [3])
