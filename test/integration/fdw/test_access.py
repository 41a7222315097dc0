"""Reaching the service: TLS, credentials, proxies, and errors that name the cause but no secret."""

import base64
import json
import re
import socket
import urllib.parse

import pytest

from harness.emulator import Emulator, make_certificate
from harness.recorded import Responder, serving

SCAN = "SELECT id FROM t"
KEY, TOKEN = "sts-secret-key", "sts-secret-token"


def add_topic(emulator):
    emulator.create_topic("shop", "t", [("id", "BIGINT")])
    emulator.publish("shop", "t", [[1]])


@pytest.fixture(autouse=True)
def table(db, emulator):
    add_topic(emulator)
    db.sql("""CREATE FOREIGN TABLE t (id bigint) SERVER hub;
              ALTER SERVER hub OPTIONS (max_retries '1')""")


def point_at(db, endpoint):
    db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", endpoint)


def map_to(db, **options):
    pairs = ", ".join(f"{name} %s" for name in options)
    db.sql(f"""DROP USER MAPPING FOR PUBLIC SERVER hub;
               CREATE USER MAPPING FOR PUBLIC SERVER hub OPTIONS ({pairs})""", *options.values())


def credentials(access_id="sts-id", token=TOKEN):
    return json.dumps({"AccessKeyId": access_id, "AccessKeySecret": KEY, "SecurityToken": token},
                      indent=1)


@pytest.mark.parametrize("name, trusted, works", [("IP:127.0.0.1", True, True),
                                                  ("IP:127.0.0.1", False, False),
                                                  ("DNS:elsewhere.test", True, False)])
def test_tls_is_verified(db, cluster, installation, tmp_path, name, trusted, works):
    certificate, key = make_certificate(tmp_path, name)
    with Emulator(installation.emulator, tls=(certificate, key)) as secure:
        add_topic(secure)
        point_at(db, f" 127.0.0.1:{secure.port}/\n")  # https is assumed
        if trusted:
            file = cluster.write_file(f"ca-{secure.port}.pem", certificate.read_text())
            db.sql("ALTER SERVER hub OPTIONS (ca_file %s)", str(file))
        if works:
            assert db.column(SCAN) == [1]
        else:
            assert "certificate" in db.error(SCAN)
            assert secure.count() == 0


def test_keys_pasted_with_white_space_and_temporary_tokens(db, emulator):
    emulator.set_key("sts-id", KEY, security_token=TOKEN)
    map_to(db, access_id=" sts-id\t", access_key=KEY + "\r\n", security_token=TOKEN + "\n")
    assert db.column(SCAN) == [1]
    emulator.set_key("sts-id", KEY, security_token=TOKEN, expires_at=0)
    assert "expired" in str(db.error(SCAN)).lower()


def test_a_credentials_file_is_read_again_when_it_changes(db, emulator, cluster):
    emulator.publish("shop", "t", [[2]])
    emulator.set_key("sts-id", KEY, security_token=TOKEN)
    map_to(db, credentials_file=str(cluster.write_file("rotating.json", credentials())))
    db.sql(f"BEGIN; DECLARE c CURSOR FOR {SCAN}")

    emulator.set_key("sts-id", KEY, security_token=TOKEN, expires_at=0)
    emulator.set_key("next-id", KEY, security_token="next-token")
    cluster.write_file("rotating.json", credentials("next-id", "next-token"))
    assert db.column("FETCH ALL FROM c") == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_credentials_file_saved_on_windows(db, emulator, cluster, encoding):
    emulator.set_key("sts-id", KEY, security_token=TOKEN)
    file = cluster.write_file(f"{encoding}.json", "")
    file.write_text(credentials() + "\n", encoding=encoding, newline="\r\n")
    map_to(db, credentials_file=str(file))
    assert db.column(SCAN) == [1]


def test_a_bad_credentials_file_is_named_but_not_quoted(db, cluster):
    for number, text in enumerate(["", credentials()[:-5], json.dumps({"AccessKeySecret": KEY})]):
        map_to(db, credentials_file=str(cluster.write_file(f"bad{number}.json", text)))
        error = db.error(SCAN)
        assert "credentials_file" in error and KEY not in error
    map_to(db, credentials_file=str(cluster.directory / "absent.json"))
    assert "No such file" in db.error(SCAN)


def test_a_change_of_server_or_mapping_reaches_open_sessions(db, emulator, installation):
    session = db.connect()
    session.sql(f"PREPARE q AS {SCAN}")
    assert session.column("EXECUTE q") == [1]
    with Emulator(installation.emulator, access_id="other-id", access_key="other-key") as other:
        add_topic(other)
        other.publish("shop", "t", [[2]])
        point_at(db, other.endpoint)
        assert "Unauthorized" in session.error("EXECUTE q")
        map_to(db, access_id="other-id", access_key="other-key")
        assert session.column("EXECUTE q") == [1, 2]


def test_the_proxy_of_the_environment_is_used(emulator, new_cluster, new_db):
    asked = []

    class Proxy(Responder):
        def respond(self, body):
            asked.append(self.path)
            reply = emulator.send_raw(self.command, urllib.parse.urlsplit(self.path).path, body,
                                      dict(self.headers))
            reply.headers.pop("keep-alive", None)
            return reply.status, reply.headers | {"connection": "close"}, reply.body

    with serving(Proxy) as proxy:
        cluster = new_cluster()
        cluster.server_environment |= {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        cluster.restart()
        db = new_db(cluster)
        db.sql("CREATE FOREIGN TABLE t (id bigint) SERVER hub")
        assert db.column(SCAN) == [1]
    assert len(asked) == emulator.count() and asked[0].startswith(emulator.endpoint)


def test_redirects_are_not_followed(db, emulator, installation):
    with Emulator(installation.emulator) as other:
        emulator.fault("redirect", location=other.endpoint + "/projects")
        assert "redirect" in db.error(SCAN)
        assert other.count() == 0


def test_a_distant_clock_is_pointed_out(db, emulator):
    emulator.configure(date_check="emulator")
    emulator.advance_clock(hours=2)
    assert "clock" in db.error(SCAN).hint


def test_errors_name_the_cause_and_the_request_but_no_secret(db, emulator, cluster):
    def refusal(statement=SCAN):
        error = db.error(statement)
        assert emulator.requests()[-1]["request_id"] in error
        return error

    emulator.set_key("sts-id", "the-right-key", security_token=TOKEN)
    map_to(db, access_id="sts-id", access_key=KEY, security_token=TOKEN)
    errors = [refusal()]
    assert errors[-1].sqlstate.startswith("28") and "access_key" in errors[-1].hint

    emulator.set_key("sts-id", KEY, security_token=TOKEN, deny=["read"])
    errors.append(refusal())
    assert errors[-1].sqlstate == "42501"

    emulator.set_key("sts-id", KEY, security_token=TOKEN)
    errors.append(refusal("CREATE FOREIGN TABLE absent (id int) SERVER hub; TABLE absent"))
    assert "absent" in errors[-1].message and "NoSuchTopic" in errors[-1]

    for status in (200, 502):
        emulator.fault("reply", status=status, body="<html>Gateway</html>")
        errors.append(db.error(SCAN))
        assert re.search("JSON|502", str(errors[-1]))
        emulator.clear_faults()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        point_at(db, f"http://{address}")
        errors.append(db.error(SCAN))
    assert errors[-1].sqlstate.startswith("08") and address in errors[-1]

    for statement in [f"ALTER SERVER hub OPTIONS (access_key '{KEY}')",
                      f"ALTER USER MAPPING FOR PUBLIC SERVER hub OPTIONS (secret '{KEY}')",
                      f"ALTER USER MAPPING FOR PUBLIC SERVER hub "
                      f"OPTIONS (SET security_token '{TOKEN}\nX-More: 1')"]:
        errors.append(db.error(statement))
    everything = "\n".join(map(str, errors)) + cluster.log() + str(db.rows(f"EXPLAIN {SCAN}"))
    assert KEY not in everything and TOKEN not in everything


def test_a_server_that_echoes_the_request_does_not_get_secrets_into_an_error(db):
    signatures = []

    class Echo(Responder):
        def respond(self, body):
            signatures.append(self.headers["Authorization"].split(":")[1])
            message = f"{self.headers['Authorization']} {self.headers['x-datahub-security-token']}"
            return 403, {}, json.dumps({"ErrorCode": "Unauthorized",
                                        "ErrorMessage": message}).encode()

    map_to(db, access_id="sts-id", access_key=KEY, security_token=TOKEN)
    with serving(Echo) as endpoint:
        point_at(db, endpoint)
        error = db.error(SCAN)
    assert base64.b64decode(signatures[-1])
    assert TOKEN not in error and signatures[-1] not in error


def test_names_stay_out_of_the_path_and_headers(db, emulator):
    for name in ["../other", "a%2fb", "a?b", "a b", "a\nb", "a'b"]:
        for statement in ["ALTER FOREIGN TABLE t OPTIONS (topic %s)",
                          "ALTER FOREIGN TABLE t OPTIONS (project %s)",
                          "SELECT datahub.topics('hub', %s)",
                          "CALL datahub.drop_project('hub', %s)"]:
            assert "name" in db.error(statement, name), (statement, name)
    db.error('IMPORT FOREIGN SCHEMA "../shop" FROM SERVER hub INTO public')
    db.error('CREATE FOREIGN TABLE "../t" (id int) SERVER hub; TABLE "../t"')
    db.error("ALTER FOREIGN TABLE t OPTIONS (subscription_id E'a\\r\\nb: c')")
    assert emulator.count() == 0
