from contextlib import ExitStack

import pytest

from tests.fakes.judges import FakeJudge
from tests.servers import ProcessServer, ThreadServer


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests that need a model or a program")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--heavy"):
        return
    for item in items:
        if item.get_closest_marker("heavy"):
            item.add_marker(pytest.mark.skip(reason="needs a model or another program: run with --heavy"))


@pytest.fixture
def database(tmp_path):
    """What --database is given."""
    return str(tmp_path / "spanjudge.db")


@pytest.fixture
def judge():
    with FakeJudge() as fake:
        yield fake


@pytest.fixture
def second_judge():
    with FakeJudge() as fake:
        yield fake


@pytest.fixture
def start(database):
    """Starts a server in a thread, on the test's database, with the given settings."""
    with ExitStack() as stack:

        def start(**settings):
            server = ThreadServer(database, **settings)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def spawn(database, tmp_path):
    """Starts `spanjudge serve`, on the test's database, with the given flags."""
    with ExitStack() as stack:

        def spawn(*flags, **options):
            server = ProcessServer(database, tmp_path / "server.log", *flags, **options)
            stack.callback(server.stop)
            return server

        yield spawn


@pytest.fixture
def server(start):
    return start()
