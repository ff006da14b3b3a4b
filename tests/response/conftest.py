import pytest

from conv_assets.project import Project
from tests.response.logs import run, week, write


@pytest.fixture(scope="session")
def three_weeks(made_once):
    """A built project. Read it only."""
    return Project.open(
        made_once("response", lambda data: run(write(data, {n: week(n) for n in (-2, -1, 0)})))
    )
