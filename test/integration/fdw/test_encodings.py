"""DataHub speaks UTF-8, whatever the database does."""

import pytest


def database(cluster, new_db, encoding):
    return new_db(cluster, f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")


@pytest.mark.parametrize("encoding, word", [("UTF8", "订单😀"), ("EUC_CN", "订单"),
                                            ("LATIN1", "café"), ("SQL_ASCII", "订单")])
def test_values_attributes_names_and_comments_in_both_directions(cluster, new_db, emulator,
                                                                 encoding, word):
    db = database(cluster, new_db, encoding)
    db.sql(f"""CREATE TYPE kind AS ENUM ('{word}');
               CREATE FOREIGN TABLE "{word}" ("{word}" text OPTIONS (field 'v'), k kind, j jsonb,
                                              short varchar(10), _attributes jsonb)
                   SERVER hub OPTIONS (topic 't', shard_key '"{word}"');
               COMMENT ON FOREIGN TABLE "{word}" IS '{word}';
               COMMENT ON COLUMN "{word}".k IS '{word}';
               CALL datahub.create_topic('"{word}"');
               INSERT INTO "{word}" VALUES ('{word}', '{word}', '["{word}"]', '{word}',
                                            '{{"{word}": "{word}"}}')""")
    (record,) = emulator.read("shop", "t")
    assert record.values == [word, word, f'["{word}"]', word]
    assert record.attributes == {word: word}
    assert db.row(f'TABLE "{word}"') == (word, word, [word], word, {word: word})

    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")
    assert db.row("SELECT obj_description('t'::regclass), col_description('t'::regclass, 2)") == \
        (word, word)


@pytest.mark.parametrize("encoding", ["EUC_CN", "LATIN1"])
def test_what_the_database_cannot_hold_is_a_clear_error(cluster, new_db, emulator, encoding):
    db = database(cluster, new_db, encoding)
    emulator.create_topic("shop", "t", [("v", "STRING")], comment="smile 😀")
    emulator.publish("shop", "t", [["😀"]])
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")
    assert db.value("SELECT obj_description('t'::regclass)") == r"smile \xf0\x9f\x98\x80"

    error = db.error("SELECT v FROM t")
    assert error.sqlstate == "22P05" and 'sequence 0, column "v"' in error.message

    emulator.fault("error", code="OperationDenied", status=403, message="拒绝 😀")
    assert "OperationDenied" in db.error("SELECT v FROM t")


def test_bytes_that_are_not_utf8_are_not_published(cluster, new_db, emulator):
    db = database(cluster, new_db, "SQL_ASCII")
    db.sql("CREATE FOREIGN TABLE t (v text) SERVER hub; CALL datahub.create_topic('t')")
    assert db.error(r"INSERT INTO t VALUES (E'\xe9')").sqlstate == "22021"
