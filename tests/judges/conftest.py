import pytest

from tests.fakes.judges import FakeJudge


@pytest.fixture
def fake():
    with FakeJudge() as fake:
        yield fake
