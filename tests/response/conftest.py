import pytest

from tests.response.logs import run, week, write


@pytest.fixture(scope="session")
def three_weeks(tmp_path_factory):
    """A built project. Read it only."""
    return run(write(tmp_path_factory.mktemp("response"), {n: week(n) for n in (-2, -1, 0)}))
