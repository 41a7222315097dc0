"""A throwaway PostgreSQL cluster."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from .installation import SUPERUSER, Installation
from .session import Session
from .system import (Argument, as_server_user, clean_environment, free_port, hand_over,
                     private_directory, run, run_as_server_user, spawn, wait_until)

Settings = Mapping[str, object]
StopMode = Literal["fast", "immediate"]

DEFAULT_SETTINGS: Settings = {
    "shared_preload_libraries": "datahub_fdw",
    "listen_addresses": "",  # connections are trusted, so only the private socket takes them
    "fsync": "off",
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %b %d ",
}

_CRASH = re.compile(r"^.*(?:was terminated by signal|terminating any other active server processes"
                    r"|PANIC:|TRAP:).*$", re.MULTILINE)


class Cluster:
    def __init__(self, installation: Installation, directory: Path) -> None:
        self.installation = installation
        self.directory = directory  # holds the socket, and any file that the server must read
        self.data = directory / "data"
        self.port = free_port()
        self.server_environment = clean_environment() | {"HOME": str(directory)}
        self._log = directory / "log"
        self._log.touch()
        self._log_checked = 0
        self._postmaster: subprocess.Popen[bytes] | None = None

    def configure(self, settings: Settings) -> None:
        """The settings take effect at the next start."""
        with open(self.data / "postgresql.conf", "a") as conf:
            for name, value in settings.items():
                quoted = str(value).replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")

    def start(self, *arguments: str) -> None:
        wrapper = shlex.split(os.environ.get("POSTGRES_WRAPPER", ""))
        command = as_server_user(*wrapper, self.installation.bindir / "postgres", "-D", self.data,
                                 "-k", self.directory, "-p", str(self.port), *arguments)
        with open(self._log, "ab") as log:
            self._postmaster = spawn(*command, cwd="/", env=self.server_environment, stdout=log,
                                     stderr=log)
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            if self._postmaster is None or self._postmaster.poll() is not None:
                raise RuntimeError(f"PostgreSQL is not running:\n{self.log()[-4000:]}")
            probe = [str(self.installation.bindir / "pg_isready"), "--quiet"]
            return subprocess.run(probe, env=self.environment()).returncode == 0
        wait_until(ready, timeout=120, what="PostgreSQL to accept connections")

    def stop(self, mode: StopMode = "fast", timeout: float = 60) -> None:
        """An immediate stop is as good as a crash: the next start recovers from the WAL."""
        if self._postmaster:
            self._postmaster.send_signal(signal.SIGINT if mode == "fast" else signal.SIGQUIT)
            self._postmaster.wait(timeout)
            self._postmaster = None

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def promote(self) -> None:
        with self.connect() as session:
            # A statement that waited would hold a snapshot, and that can hold up the recovery.
            session.sql("SELECT pg_promote(wait => false)")
            session.wait_for("SELECT NOT pg_is_in_recovery()")

    @contextmanager
    def standby(self) -> Iterator["Cluster"]:
        with _empty_cluster(self.installation) as standby:
            run_as_server_user(self.installation.bindir / "pg_basebackup", "--no-sync",
                               "--checkpoint=fast", "--write-recovery-conf", "-D", standby.data,
                               "-h", self.directory, "-p", str(self.port), "-U", SUPERUSER)
            standby.start()
            yield standby

    def connect(self, database: str = "postgres", user: str = SUPERUSER) -> Session:
        return Session(str(self.directory), self.port, database, user)

    def create_database(self, name: str, options: str = "") -> Session:
        with self.connect() as session:
            session.sql(f'CREATE DATABASE "{name}" {options}')
        return self.connect(name)

    def environment(self, database: str = "postgres") -> dict[str, str]:
        """Points psql and the other client programs at this cluster."""
        return clean_environment() | {"PGHOST": str(self.directory), "PGPORT": str(self.port),
                                      "PGUSER": SUPERUSER, "PGDATABASE": database}

    def run(self, program: str, *arguments: Argument, database: str = "postgres") -> str:
        """Runs a client program, such as psql or pg_dump, and returns its output."""
        return run(self.installation.bindir / program, *arguments, env=self.environment(database))

    def write_file(self, name: str, text: str) -> Path:
        """Puts a file where the server can read it."""
        path = self.directory / name
        path.write_text(text)
        return hand_over(path)

    def log(self, start: int = 0) -> str:
        """`start` is what log_size() gave earlier."""
        with open(self._log, "rb") as log:
            log.seek(start)
            return log.read().decode(errors="replace")

    def log_size(self) -> int:
        return self._log.stat().st_size

    def take_crashes(self) -> list[str]:
        """The log's reports of a crash since the last call."""
        with open(self._log, "rb") as log:
            log.seek(self._log_checked)
            news = log.read()
        self._log_checked += len(news)
        return _CRASH.findall(news.decode(errors="replace"))


@contextmanager
def _empty_cluster(installation: Installation) -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = Cluster(installation, stack.enter_context(private_directory()))
        stack.callback(cluster.stop, "immediate")
        yield cluster


@contextmanager
def running_cluster(installation: Installation,
                    settings: Settings | None = None) -> Iterator[Cluster]:
    with _empty_cluster(installation) as cluster:
        run_as_server_user("cp", "-a", installation.template, cluster.data)
        cluster.configure({**DEFAULT_SETTINGS, **(settings or {})})
        cluster.start()
        yield cluster
