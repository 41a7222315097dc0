"""The ECS metadata service and STS, imitated on loopback. Their keys work on the emulator."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ROLES = "/latest/meta-data/ram/security-credentials/"
ROLE_ARN = "acs:ram::1234:role/reader"
PROVIDER_ARN = "acs:ram::1234:oidc-provider/ack-rrsa"
# Every key and token has this in it.
SECRET = "s3cr3t"
METADATA_TOKEN = f"metadata-{SECRET}"


class Issuer(ThreadingHTTPServer):
    def __init__(self, emulator):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.emulator = emulator
        self.lifetime = 3600
        self.clock_error = 0
        self.hardened = True
        self.oidc_token = None
        self.instead = None  # a status and a body, for every request
        self.requests = 0
        self.issued = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def issue(self, now):
        number = len(self.issued)
        keys = {"AccessKeyId": f"STS.{number}{SECRET}", "AccessKeySecret": f"key{number}{SECRET}",
                "SecurityToken": f"token+/{number}{SECRET}=="}
        self.emulator.set_key(keys["AccessKeyId"], keys["AccessKeySecret"],
                              security_token=keys["SecurityToken"],
                              expires_at=int(time.time() * 1000) + self.lifetime * 1000)
        self.issued.append(keys["AccessKeyId"])
        expiration = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now + self.lifetime))
        return {**keys, "Expiration": expiration}


class Handler(BaseHTTPRequestHandler):
    def token(self):
        if not self.server.hardened or self.path != "/latest/api/token":
            return 404, ""
        if not 1 <= int(self.headers["X-aliyun-ecs-metadata-token-ttl-seconds"]) <= 21600:
            return 400, ""
        return 200, METADATA_TOKEN

    def metadata(self):
        expected = METADATA_TOKEN if self.server.hardened else None
        if self.headers["X-aliyun-ecs-metadata-token"] != expected:
            return 403, ""
        if self.path == ROLES:
            return 200, "the-role.1\n"
        if self.path == ROLES + "the-role.1":
            return 200, {"Code": "Success", **self.server.issue(self.now)}
        return 404, ""

    def assume_role(self):
        form = dict(parse_qsl(self.body))
        query = dict(parse_qsl(urlsplit(self.path).query))
        time.strptime(query.pop("Timestamp"), "%Y-%m-%dT%H:%M:%SZ")
        if (query != {"Action": "AssumeRoleWithOIDC", "Version": "2015-04-01", "Format": "JSON"}
                or self.headers["Content-Type"] != "application/x-www-form-urlencoded"
                or (form["RoleArn"], form["OIDCProviderArn"]) != (ROLE_ARN, PROVIDER_ARN)
                or not form["RoleSessionName"] or int(form["DurationSeconds"]) < 900):
            return 400, {"Code": "InvalidParameter"}
        if form["OIDCToken"] != self.server.oidc_token:
            return 400, {"Code": "AuthenticationFail.OIDCToken.Invalid", "Message": self.body}
        return 200, {"Credentials": self.server.issue(self.now)}

    def answer(self):
        self.now = int(time.time()) + self.server.clock_error
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        serve = {"PUT": self.token, "GET": self.metadata, "POST": self.assume_role}[self.command]
        status, body = self.server.instead or serve()
        self.server.requests += 1
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string(self.now))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_PUT = do_GET = do_POST = answer
