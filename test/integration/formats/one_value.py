"""Messages that insert one row: the key `k`, and a value `v` as its producer would write it."""

import json


def canal(declared, value, **envelope):
    return json.dumps({"id": 1, "table": "t", "type": "INSERT", "mysqlType": {"v": declared},
                       "data": [{"k": 1, "v": value}], **envelope})


def schemaless(value):
    return json.dumps({"op": "c", "after": {"k": 1, "v": value}})


def debezium(declared, value):
    return json.dumps({
        "schema": {"fields": [{"field": "after", "fields": [{"field": "v", **declared}]}]},
        "payload": json.loads(schemaless(value))})


def logical(name, **parameters):
    return {"name": f"io.debezium.{name}", "parameters": parameters}


def maxwell(value):
    return json.dumps({"database": "d", "table": "t", "type": "insert",
                       "data": {"k": 1, "v": value}})


def ogg(value):
    return json.dumps({"table": "t", "op_type": "I", "after": {"k": 1, "v": value}})


def plain(value):
    return json.dumps({"k": 1, "v": value})


def dataworks(declared, value):
    return json.dumps({
        "version": "0.0.1", "schema": {"dataColumn": [{"name": "v", "type": declared}]},
        "payload": {"op": "INSERT", "after": {"dataColumn": {"k": 1, "v": value}}}})


def oms(declared, value):
    return json.dumps({"version": "2.0", "schema": {"column": [{"name": "v", "type": declared}]},
                       "payload": {"op": "INSERT", "after": {"data": {"k": 1, "v": value}}}})
