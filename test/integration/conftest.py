"""Fixtures of the integration tests; docs/development.md describes them."""

import itertools
from contextlib import ExitStack

import pytest

from harness.cluster import running_cluster
from harness.emulator import Emulator
from harness.hub import PROJECT, attach_hub
from harness.installation import private_installation
from harness.system import CHECKOUT, unwind_on_signals

_database_numbers = itertools.count(1)


def pytest_configure():
    unwind_on_signals()


@pytest.fixture(scope="session")
def installation():
    with private_installation() as private:
        yield private


@pytest.fixture(scope="session")
def shared_cluster(installation):
    with running_cluster(installation) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """Preloads datahub_fdw. A test leaves it running; the roles it made are dropped."""
    log_start = len(shared_cluster.log())
    yield shared_cluster
    print(shared_cluster.log()[log_start:][-8000:])  # pytest shows it if the test failed
    shared_cluster.wait_until_ready()
    with shared_cluster.connect() as session:
        for name in session.column("SELECT quote_ident(datname) FROM pg_database "
                                   "WHERE datname <> 'postgres' AND NOT datistemplate"):
            session.sql(f"DROP DATABASE {name} WITH (FORCE)")
        for name in session.column("SELECT oid::regrole::text FROM pg_roles "
                                   "WHERE rolname <> current_user AND rolname !~ '^pg_'"):
            session.sql(f"DROP OWNED BY {name}; DROP ROLE {name}")
    assert shared_cluster.take_crashes() == []


@pytest.fixture
def new_cluster(installation):
    """new_cluster(name=value, ...) starts a cluster for this test alone, with those settings.

    A test that crashes one on purpose calls its take_crashes() afterwards.
    """
    clusters = []
    with ExitStack() as stack:
        def start(**settings):
            clusters.append(stack.enter_context(running_cluster(installation, settings)))
            return clusters[-1]
        yield start
        for each in clusters:
            print(each.log()[-8000:])
        assert [line for each in clusters for line in each.take_crashes()] == []


@pytest.fixture
def emulator(installation):
    """An emulator for this test alone, with the empty project `shop`."""
    with Emulator(installation.emulator) as running:
        running.create_project(PROJECT)
        yield running


@pytest.fixture
def new_db(emulator):
    """new_db(cluster) gives a session in a new database, with the extension and `hub`."""
    with ExitStack() as stack:
        def create(cluster, options=""):
            name = f"test_{next(_database_numbers)}"
            session = stack.enter_context(cluster.create_database(name, options))
            attach_hub(session, emulator)
            return session
        yield create


@pytest.fixture
def db(cluster, new_db):
    return new_db(cluster)


@pytest.fixture
def db_without_preload(new_cluster, new_db):
    return new_db(new_cluster(shared_preload_libraries=""))


@pytest.fixture(scope="session")
def vectors():
    """The folder of bytes recorded from the service and its SDKs, where there is one."""
    path = CHECKOUT.parent / "shared/vectors"
    if not path.is_dir():
        pytest.skip(f"{path} is absent")
    return path
