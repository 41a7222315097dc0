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

TEST_ROLES = ("SELECT oid::regrole::text FROM pg_roles "
              "WHERE rolname <> current_user AND rolname !~ '^pg_'")

_database_numbers = itertools.count(1)
_spare_databases = []  # one that a scenario has emptied for the next
_HANDS_ON = pytest.StashKey()


def pytest_configure():
    unwind_on_signals()


def _is_scenario(item):
    return "new_stream" in getattr(item, "fixturenames", ())


def _format_of(item):
    return FORMATS[item.callspec.params["format_name"]]


def _can_express(item):
    needs = {each for mark in item.iter_markers("needs") for each in mark.args}
    return _format_of(item).can(*needs, *(() if needs & {"inserts", "plain"} else ("changes",)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves a scenario the formats that can express it. One flat and one JSON format, which
    depend only on its name and parameters, are in `make test`. The others are slow."""
    scenarios = [item for item in items if _is_scenario(item)]
    left_out = {item for item in scenarios if not _can_express(item)}
    families, samples = defaultdict(list), defaultdict(list)
    for item in (item for item in scenarios if item not in left_out):
        name = item.callspec.params["format_name"]
        case = "-".join(part for part in item.callspec.id.split("-") if part != name)
        family = _format_of(item).can("fields"), _format_of(item).can("plain")
        families[f"{item.originalname} {case} {family}"].append(item)
    for name, family in families.items():
        family.pop(zlib.crc32(name.encode()) % len(family))
        for item in family:
            item.add_marker(pytest.mark.slow)
            if item.get_closest_marker("sampled"):
                samples[item.originalname, item.callspec.params["format_name"]].append(item)
    for (_, name), cases in samples.items():
        left_out |= set(cases) - set(cases[list(FORMATS).index(name) % min(3, len(cases))::3])
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item, nextitem):
    item.stash[_HANDS_ON] = _is_scenario(item) and _is_scenario(nextitem)


@pytest.fixture(scope="session")
def installation():
    with private_installation() as private:
        yield private


@pytest.fixture(scope="session")
def shared_cluster(installation):
    with running_cluster(installation) as running:
        yield running


def _drop_databases_and_roles(cluster):
    cluster.wait_until_ready()
    with cluster.connect() as session:
        for name in session.column("SELECT quote_ident(datname) FROM pg_database "
                                   "WHERE datname <> 'postgres' AND NOT datistemplate"):
            session.sql(f"DROP DATABASE {name} WITH (FORCE)")
        for name in session.column(TEST_ROLES):
            session.sql(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture
def cluster(shared_cluster):
    """Preloads datahub_fdw. A test leaves it running; the roles it made are dropped."""
    log_start = shared_cluster.log_size()
    yield shared_cluster
    print(shared_cluster.log(log_start)[-8000:])  # pytest shows it if the test failed
    if not _spare_databases:
        _drop_databases_and_roles(shared_cluster)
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


def _empty(session):
    """Returns whether the database is as new. One with roles or workers is not worth trying."""
    session.reset()
    if session.rows(f"{TEST_ROLES} UNION SELECT '' FROM datahub.sync_status WHERE started"):
        return False
    schemas = session.value("""
        SELECT string_agg(oid::regnamespace::text, ', ') FROM pg_namespace
        WHERE nspname !~ '^(pg_.*|information_schema|datahub|hologres)$'""")
    session.sql(f"""SET lock_timeout = '60s';
                    DROP SCHEMA {schemas} CASCADE; DROP SERVER hub CASCADE;
                    CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC""")
    return not session.rows("SELECT FROM datahub.syncs")


@pytest.fixture
def db(request, cluster, emulator, new_db):
    """A scenario takes less time than creating a database, so it hands its own on to the next."""
    if _spare_databases:
        session = cluster.connect(_spare_databases.pop())
        attach_hub(session, emulator)
    else:
        session = new_db(cluster)
    with session:
        yield session
        if request.node.stash[_HANDS_ON] and _empty(session):
            _spare_databases.append(session.database)


@pytest.fixture(params=FORMATS)
def format_name(request):
    """Makes the test a scenario: it runs in each format with updates and deletes, or in those
    that its mark `needs` asks for."""
    return request.param


@pytest.fixture
def new_stream(db, emulator, format_name):
    """new_stream(columns, ...) is a Stream in the scenario's format."""
    return partial(Stream, db, emulator, format=format_name)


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
