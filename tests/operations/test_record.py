"""The record of assignments and the tables made from it, against what an outside script saw in `output/` each week."""

import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from conv_assets.audiences.incrementality import keeping
from conv_assets.audiences.incrementality.record import LISTS, assignments_ledger
from conv_assets.project import Project
from conv_assets.project.digests import DigestKey
from conv_assets.publishing import History, roll_back, service, withdraw_opt_outs
from tests.operations.helpers import digests
from tests.operations.stand_ins import CAMPAIGNS, CREATIVES, one_database, random_models, run  # noqa: F401
from tests.operations.write_sample import SAMPLE

pytestmark = pytest.mark.usefixtures("random_models", "one_database")
USERS, MONDAY, DAY = (
    pd.Series([f"u{number:04}" for number in range(1000)]),
    pd.Timestamp("2020-01-06"),
    pd.Timedelta(days=1),
)
SETTINGS = "[publishing]\nkeep_runs = 1\n[seeds]\nhorizon_days = 7\n[audience]\nshare = 0.2\n"


class Shop:
    """One user in twenty buys boots in a week, and one in three of its audience. Files last two weeks."""

    def __init__(self, data):
        self.data, self.random, self.seen, self.orders = data, np.random.default_rng(0), [], []
        for log in ("activity", "ad_events"):
            (data / "input" / log).mkdir(parents=True)
        (data / "input/creatives.csv").write_text(CREATIVES)
        self.set("control_share = 0.3")

    def set(self, lines):
        (self.data / "settings.toml").write_text(SETTINGS + lines)
        self.project = Project.open(self.data)

    def new_week(self):
        week, chances = len(self.orders), np.full(len(USERS), 0.05)
        if self.seen:
            chances[
                USERS.isin(self.seen[-1].query("campaign_id == 'boots' and group == 'audience'")["user_id"])
            ] = 1 / 3
        visits = pd.DataFrame(
            {"user_id": USERS, "timestamp": MONDAY + (7 * week + USERS.index % 7 + 0.5) * DAY}
        )
        self.orders.append(visits[self.random.random(len(USERS)) < chances].assign(value=10.0))
        views = visits[:14].assign(event="view", campaign_id=CAMPAIGNS * 7)
        events = pd.concat([views, self.orders[-1].assign(event="conversion", campaign_id="boots")])
        for log, rows in {"activity": visits.assign(text="a page"), "ad_events": events}.items():
            rows.to_parquet(self.data / f"input/{log}/{week}.parquet", index=False)
            (self.data / f"input/{log}/{week - 2}.parquet").unlink(missing_ok=True)
        self.run()

    def run(self, backfill=None):
        run(self.project, backfill)
        rows = pd.read_parquet(self.data / "output/audiences.parquet")
        self.seen.append(rows.assign(as_of=pd.to_datetime(rows["as_of"])))

    def table(self, name):
        return pd.read_csv(self.data / f"output/{name}.csv").fillna({"campaign_id": "total"})

    def check_counts(self, but=()):
        """Each user counts once, in their first group, with their orders from that day on."""
        first = (
            pd.concat(self.seen)
            .query("campaign_id == 'boots' and user_id not in @but")
            .drop_duplicates("user_id")
        )
        first = first[first["as_of"] < self.seen[-1]["as_of"].max()]
        orders = first.merge(pd.concat(self.orders), on="user_id").query("timestamp >= as_of")
        row = self.table("incrementality").set_index("campaign_id").loc["boots"]
        for group, prefix in (("audience", ""), ("control", "control_")):
            counts = [(rows["group"] == group).sum() for rows in (first, orders)]
            assert [row[f"{prefix}users"], row[f"{prefix}conversions"]] == counts
        return row


@pytest.fixture
def shop(tmp_path):
    (shop := Shop(tmp_path)).new_week()
    return shop


def test_the_results_outlive_the_runs_and_the_input(shop, monkeypatch):
    monkeypatch.setattr(keeping, "_LATE_DAYS", 0)
    assert shop.table("incrementality")["added_conversions"].isna().all()
    for _ in range(4):
        shop.new_week()
    assert [each.number for each in History.read(shop.project).runs] == [4, 5]
    row, seen = shop.check_counts(), pd.concat(shop.seen[:-1]).query("group == 'audience'")
    assert (
        row["added_conversions_low"]
        < (seen["campaign_id"] == "boots").sum() * (1 / 3 - 0.05)
        < row["added_conversions_high"]
    )
    assert row["added_revenue"] == pytest.approx(10 * row["added_conversions"], abs=0.01)
    assert shop.table("incrementality")["verdict"].tolist() == ["adds", "adds", "too_early"]

    orders = pd.concat(shop.orders).assign(campaign_id="boots", delivered=1)
    orders["as_of"] = orders["timestamp"].dt.to_period("W").dt.start_time
    expected = seen.merge(orders, how="left").groupby(["campaign_id", "as_of"])
    expected = expected.agg(
        users=("score", "size"), promised=("score", "sum"), delivered=("delivered", "sum")
    )
    assert shop.table("promised")[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=0.01)

    settled = LISTS.rows(shop.project).dropna(subset="delivered").query("campaign_id == 'boots'")
    kept = assignments_ledger("boots").rows(shop.project).merge(settled, on="list")
    assert len(settled) == 3 and kept["user"].is_unique and len(kept) < sum(map(len, shop.seen[:3])) / 2

    before = digests(shop.data / "store/ledgers"), History.read(shop.project)
    run(shop.project)
    assert (digests(shop.data / "store/ledgers"), History.read(shop.project)) == before


def test_no_rerun_backfill_rollback_or_kill_loses_a_list_and_an_opt_out_is_erased(shop, monkeypatch):
    shop.set("control_share = 0.3\ncount = 50\n")
    shop.run(["boots"])
    shop.new_week()
    assert shop.table("promised")["users"].tolist() == [
        50,
        len(shop.seen[0].query("campaign_id == 'tents' and rank > 0")),
    ]
    shop.set("control_share = 0.3")
    with monkeypatch.context() as killed:
        killed.setattr(service, "record_service", lambda *_: None)
        shop.run()
    roll_back(shop.project)

    gone = shop.orders[-1].merge(shop.seen[0])["user_id"][0]
    (shop.data / "input/opt_outs.csv").write_text(f"user_id\n{gone}\n")
    withdraw_opt_outs(shop.project)
    ledgers = {path.name: pd.read_parquet(path) for path in (shop.data / "store/ledgers").rglob("*.parquet")}
    [digest] = DigestKey.read(shop.project).digests([gone])
    naming = {
        name.partition(".")[0]
        for name, rows in ledgers.items()
        if (rows.astype(str) == str(digest)).any(axis=None)
    }
    assert (
        "refusals" in naming
        and naming <= {"refusals", "converters", "first_known"}
        and "boots.parquet" in ledgers
    )
    shop.new_week()
    shop.check_counts(but=[gone])


def test_a_corrected_conversion_is_forgotten(shop):
    shop.new_week()
    before, path = shop.check_counts()["conversions"], shop.data / "input/ad_events/1.parquet"
    shop.orders[-1], rows = shop.orders[-1][:20], pd.read_parquet(path)
    rows[(rows["event"] == "view") | rows["user_id"].isin(shop.orders[-1]["user_id"])].to_parquet(path)
    shop.run()
    assert shop.check_counts()["conversions"] < before / 2


def test_conversions_that_are_only_logged_after_ads_get_no_figure(shop):
    shop.new_week()
    rows = pd.read_parquet(path := shop.data / "input/ad_events/1.parquet")
    credited = rows[
        (rows["event"] == "view") | rows["user_id"].isin(shop.seen[0].query("group == 'audience'")["user_id"])
    ]
    pd.concat([credited, credited.assign(event="view")]).to_parquet(path)
    shutil.rmtree(shop.data / "store/ledgers")  # the kept runs start the record again
    shop.run()
    table = shop.table("incrementality").set_index("campaign_id")
    assert table.loc["boots", "verdict"] == "only_after_ads"
    assert np.isnan(table.loc["boots", "added_conversions"]) and table.loc["total", "conversions"] == 0


def test_a_folder_of_the_first_release_starts_the_record_with_its_kept_runs(tmp_path):
    with tarfile.open(SAMPLE.with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    withdraw_opt_outs(project := Project.open(tmp_path))
    lists, paths = LISTS.rows(project), list(tmp_path.glob("output/audiences/*/audience.csv"))
    assert len(lists) == len(paths) > 0
    assert not lists["is_forecast"].any()
    for path in paths:
        rows = assignments_ledger(path.parent.name).rows(project)
        listed = DigestKey.read(project).digests(pd.read_csv(path)["user_id"])
        assert rows.query("group == 'audience'")["user"].tolist() == listed.tolist()
