import pytest

from tests.exports.receivers import Receiver


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening
