"""Fixtures of the integration tests; docs/development.md describes them."""

import itertools
import zlib
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import pytest

from harness.cluster import running_cluster
from harness.emulator import Emulator
from harness.formats import FORMATS
from harness.hub import PROJECT, attach_hub
from harness.installation import private_installation
from harness.stream import Stream
from harness.system import CHECKOUT, unwind_on_signals

_database_numbers = itertools.count(1)


def pytest_configure():
    unwind_on_signals()


def _format_of(item):
    return FORMATS[item.callspec.params["format_name"]]


def _can_express(item):
    needs = {each for mark in item.iter_markers("needs") for each in mark.args}
    return _format_of(item).can(*needs, *(() if needs & {"inserts", "plain"} else ("changes",)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves a scenario the formats that can express it. One flat and one JSON format, which
    depend only on its name and parameters, are in `make test`. The others are slow."""
    scenarios = [item for item in items if "format_name" in getattr(item, "fixturenames", ())]
    unfit = {item for item in scenarios if not _can_express(item)}
    items[:] = [item for item in items if item not in unfit]
    families = defaultdict(list)
    for item in (item for item in scenarios if item not in unfit):
        name = item.callspec.params["format_name"]
        case = "-".join(part for part in item.callspec.id.split("-") if part != name)
        family = _format_of(item).can("fields"), _format_of(item).can("plain")
        families[f"{item.originalname} {case} {family}"].append(item)
        for mark in item.iter_markers("differs_in"):
            if name in mark.args:
                item.add_marker(pytest.mark.xfail(strict=True, **mark.kwargs))
    for name, family in families.items():
        family.pop(zlib.crc32(name.encode()) % len(family))
        for item in family:
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture(params=FORMATS)
def format_name(request):
    """Makes the test a scenario: it runs in each format with updates and deletes, or in those
    that its mark `needs` asks for."""
    return request.param


@pytest.fixture
def new_stream(db, emulator, format_name):
    """new_stream(columns, ...) is a Stream in the scenario's format."""
    return partial(Stream, db, emulator, layout=format_name)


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
