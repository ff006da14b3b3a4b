import pandas as pd
import pytest

from conv_assets.project import Project
from tests.response import readers
from tests.response.logs import run, week, write


@pytest.fixture(scope="session")
def three_weeks(made_once):
    """A built project. Read it only."""
    return Project.open(
        made_once("response", lambda data: run(write(data, {n: week(n) for n in (-2, -1, 0)})))
    )


@pytest.fixture(scope="session")
def reading(made_once):
    """The network of `readers`, published. `user0` has a cookie, `user2` has opted out, and `ads only` has no
    activity. Read it only.
    """

    def make(data):
        events = readers.ad_events()
        readers.publish(
            readers.write(
                data,
                ad_events=pd.concat([events, events[:1].assign(user_id="ads only", impression_id=-1)]),
                identities=pd.DataFrame(
                    {"user_id": ["user0"], "other_id": "cookie0", "timestamp": "2025-01-01"}
                ),
                opt_outs=pd.DataFrame({"user_id": ["user2"]}),
            )
        )

    return Project.open(made_once("readers", make))
