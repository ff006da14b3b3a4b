import pandas as pd
import pytest

from conv_assets.project import Project
from tests.operations.conftest import command, own_dagster_home  # noqa: F401
from tests.operations.stand_ins import CREATIVES, one_database, random_models, run  # noqa: F401

MONDAY = pd.Timestamp("2025-03-03")


class Shop:
    """A data folder in which everyone is eligible for `boots` and `tents`. The models are random draws."""

    def __init__(self, data):
        self.data = data
        (data / "input").mkdir(parents=True)
        (data / "input/creatives.csv").write_text(CREATIVES)
        self.set("")

    def set(self, lines):
        """`lines` continue the `[audience]` table."""
        (self.data / "settings.toml").write_text(f"[audience]\nshare = 1\nxandr_external_ids = true\n{lines}")
        self.project = Project.open(self.data)

    def put(self, name, columns, rows):
        path = self.data / f"input/{name}.csv"
        path.parent.mkdir(exist_ok=True)
        pd.DataFrame(rows, columns=columns.split()).to_csv(path, index=False)

    def week(self, number, visits, conversions=()):
        """A visit is an id, or a user id and a cookie. Each conversion is an id's, on `boots`."""
        day = MONDAY + pd.Timedelta(weeks=number, days=6, hours=9)
        pairs = [(visit, None) if isinstance(visit, str) else visit for visit in [*visits, "somebody"]]
        self.put(
            f"activity/{number}",
            "user_id anonymous_id timestamp text",
            [(*pair, day, "a page") for pair in pairs],
        )
        events = [(user, day, "conversion", "boots") for user in conversions] + [
            ("somebody", day, "conversion", "tents")
        ]
        self.put(f"ad_events/{number}", "user_id timestamp event campaign_id", events)

    def run(self):
        run(self.project)
        return self.groups()

    def groups(self, campaign="boots"):
        """The group of each chosen user."""
        rows = pd.read_parquet(self.data / "output/audiences.parquet").query(
            "campaign_id == @campaign and user_id != 'somebody'"
        )
        assert rows["user_id"].is_unique
        return dict(zip(rows["user_id"], rows["group"], strict=True))

    def lines(self, file):
        return (self.data / "output/audiences/boots" / file).read_text().splitlines()


@pytest.fixture
def shop(tmp_path, random_models, one_database):  # noqa: F811
    return Shop(tmp_path)
