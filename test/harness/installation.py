"""A private PostgreSQL installation that has this checkout's extension in it."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .system import CHECKOUT, private_directory, run, run_as_server_user

SUPERUSER = "postgres"
CONDA_PATH_WIDTH = 255


class Installation:
    """PostgreSQL finds its files relative to its programs, so a tree of links can stand in."""

    def __init__(self, root: Path, pg_config: str) -> None:
        self.root = root
        self.pg_config = pg_config
        self.bindir, self.pkglibdir, self.sharedir = (
            root / self._original(name).relative_to("/")
            for name in ("bindir", "pkglibdir", "sharedir"))
        self.extensiondir = self.sharedir / "extension"
        self.emulator = self.bindir / "datahub-emulator"
        self.pg_regress = self._original("pgxs").parents[1] / "test/regress/pg_regress"

    def has_extension(self, name: str) -> bool:
        return (self.extensiondir / f"{name}.control").exists()

    @cached_property
    def template(self) -> Path:
        """A fresh data directory; copying it is much quicker than initdb."""
        path = self.root / "template"
        run_as_server_user(self.bindir / "initdb", "--no-sync", "--auth=trust", "--no-locale",
                           "--encoding=UTF8", "--data-checksums", f"--username={SUPERUSER}", path)
        return path

    def mirror_postgres(self) -> None:
        for directory in (self.bindir, self.pkglibdir, self.sharedir, self.extensiondir):
            directory.mkdir(parents=True, exist_ok=True)
        for directory in (self.bindir, self.pkglibdir, self.sharedir, self.extensiondir):
            for original in (Path("/") / directory.relative_to(self.root)).iterdir():
                mirror = directory / original.name
                if original.name.startswith("datahub") or mirror.exists():
                    continue
                # Programs resolve links to themselves before they look for their files.
                if directory == self.bindir and original.name.startswith(("p", "initdb")):
                    self._copy_program(original, mirror)
                else:
                    mirror.symlink_to(original)

    def install_extension(self, checkout: Path) -> None:
        with open(checkout / "Makefile") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test processes share one build
            run("make", f"-j{os.cpu_count()}", "install", f"PG_CONFIG={self.pg_config}",
                f"DESTDIR={self.root}", cwd=checkout)

    def _copy_program(self, original: Path, copy: Path) -> None:
        """conda's programs do not find their files by themselves. Their compiled-in paths are
        padded instead, so that whoever moves them can write new ones."""
        program = original.read_bytes()
        root = bytes(self.root)
        for directory in (self.pkglibdir, self.sharedir):
            new = bytes(directory) + b"\0"
            old = new.removeprefix(root).ljust(CONDA_PATH_WIDTH, b"\0")
            program = program.replace(old, new.ljust(CONDA_PATH_WIDTH, b"\0"))
        copy.write_bytes(program)
        copy.chmod(0o755)

    def _original(self, name: str) -> Path:
        return Path(run(self.pg_config, f"--{name}").strip())


@contextmanager
def private_postgres(pg_config: str | None = None) -> Iterator[Installation]:
    """The PostgreSQL that `pg_config` or $PG_CONFIG names, as yet without the extension."""
    program = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
    os.umask(0o022)  # the servers' user must be able to read what root writes here
    with private_directory() as root:
        installation = Installation(root, os.path.abspath(shutil.which(program) or program))
        installation.mirror_postgres()
        yield installation


@contextmanager
def private_installation(pg_config: str | None = None) -> Iterator[Installation]:
    """The same with this checkout's extension, which is built first if it is out of date."""
    with private_postgres(pg_config) as installation:
        installation.install_extension(CHECKOUT)
        yield installation
