import pytest


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests that need a model or a program")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--heavy"):
        return
    for item in items:
        if item.get_closest_marker("heavy"):
            item.add_marker(pytest.mark.skip(reason="needs a model or another program: run with --heavy"))
