"""Refreshes day after day, in a small world whose models are random draws."""

import pandas as pd
import pytest

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.record import assignments_ledger
from conv_assets.project import Project
from conv_assets.project.settings.operations import PublishingSettings
from conv_assets.publishing import Blocked, History, Run, roll_back
from tests.operations.helpers import members, shown
from tests.operations.stand_ins import one_database, random_models, refresh, run  # noqa: F401
from tests.operations.world import MONDAY, World

pytestmark = pytest.mark.usefixtures("random_models", "one_database")


@pytest.fixture
def world(tmp_path):
    """It was trained after its first week, and the second week's files have come."""
    trained = World(tmp_path, seed=0)
    run(trained.project)
    trained.new_week()
    trained.save()
    return trained


def day(days_after_training):
    return (MONDAY + pd.Timedelta(days=7 + days_after_training)).date()


def served(world):
    return History.read(world.project).in_service


def facts_of(world, key="boots"):
    return AudienceFacts.of(served(world).artifacts[f"audience/{key}"])


def with_settings(world, text):
    with (world.data / "settings.toml").open("a") as file:
        file.write(text)
    return Project.open(world.data)


def test_a_year_of_refreshes_pushes_out_no_weekly_run():
    history = History()
    for today in range(365):
        facts = {"as_of": today, "trained_as_of": today - today % 7, "refresh": bool(today % 7)}
        history = history.serve(Run(today + 1, facts, {})).pruned(PublishingSettings(), today)
        assert len(history.runs) <= 4 + 3
    assert [kept.as_of for kept in history.runs] == [343, 350, 357, 361, 362, 363, 364]


@pytest.mark.slow
def test_a_week_of_refreshes_makes_one_promise_and_one_comparison(world):
    trained_on, listed = served(world).as_of, set(members(world.data, "boots"))
    first_size = len(assignments_ledger("boots").rows(world.project))
    for days in range(1, 7):
        yesterday = set(members(world.data, "boots"))
        refresh(world.project, day(days), force=False)
        today = set(members(world.data, "boots"))
        changes = pd.read_csv(world.data / "output/audiences/boots/changes.csv").groupby("change")["user_id"]
        assert changes.agg(set).to_dict() == {"added": today - yesterday, "removed": yesterday - today}
    assert [kept.number for kept in History.read(world.project).runs] == [1, 5, 6, 7]
    for name in ("user_profiles", "audience/boots"):
        assert sum(path.is_dir() for path in (world.data / "store" / name).iterdir()) == 4
    recorded = assignments_ledger("boots").rows(world.project)
    assert len(recorded) > first_size and not recorded["user"].duplicated().any()

    run(world.project)
    last_week = facts_of(world).last_week
    assert (last_week.as_of, last_week.days, last_week.audience.users) == (trained_on, 7, len(listed))
    promised = pd.read_csv(world.data / "output/promised.csv")
    assert promised[["as_of", "days"]].drop_duplicates().to_numpy().tolist() == [[str(day(0)), 7]]
    assert promised.set_index("campaign_id").loc["boots", "users"] == len(listed)
    # Whoever uploads only the weekly files is still told to remove all who have left.
    removals = pd.read_csv(world.data / "output/audiences/boots/xandr.txt", names=["user_id", "segment"])
    assert listed - world.ids_of(members(world.data, "boots")) <= set(
        removals.query("segment == 'boots:-1'")["user_id"]
    )

    refresh(world.project, day(8))
    assert (facts_of(world).last_week.as_of, facts_of(world).last_week.days) == (trained_on, 8)


def test_after_a_rollback_the_earlier_models_draw_the_lists(world):
    first = served(world)
    run(world.project)
    roll_back(world.project)
    refresh(world.project, force=False)
    assert served(world).ids["pooled_fit"] == first.ids["pooled_fit"]
    assert (served(world).trained_as_of, facts_of(world).as_of) == (first.as_of, first.as_of + 7)
    roll_back(world.project)
    with pytest.raises(Blocked, match=r"run 3, which was rolled back.*`conv-assets refresh --force`"):
        refresh(world.project, force=False)
    assert shown(world.data) == first.files


def test_a_newcomer_enters_an_ended_campaign_stops_and_one_with_another_goal_keeps_its_list(world):
    buyer, *others = members(world.data, "pans0")
    rows = {
        "campaign_id": ["pans0", "tents", "boots"],
        "goal_item": ["pan-0; pan-1", None, None],
        "end_date": [None, day(0), None],
        "audience_share": [None, None, 1],
    }
    pd.DataFrame(rows).to_csv(world.data / "input/campaigns.csv", index=False)
    (world.data / "input/activity/late.csv").write_text(
        f"user_id,timestamp,kind,item_id\n{buyer},{day(6)},purchase,pan-0\nnewcomer,{day(6)},view,page\n"
    )
    with (world.data / "input/users.csv").open("a") as users:
        users.write("newcomer,new@shop.example,yes\n")
    refresh(world.project)

    listed = pd.read_parquet(world.data / "output/audiences.parquet")
    assert listed.loc[listed["user_id"] == "newcomer", "campaign_id"].tolist() == ["boots"]
    assert set(listed["campaign_id"]) == {"boots", "pans0"}
    bought = {one.user for one in world.conversions if one.item in ("pan-0", "pan-1")}
    assert set(members(world.data, "pans0")) == set(others) - bought
    assert served(world).waiting == {"pans0": "its goal or horizon has changed since it was trained"}
    assert facts_of(world, "pans0").as_of == facts_of(world).as_of - 7


@pytest.mark.slow
def test_models_past_their_age_need_force(world):
    project, before = with_settings(world, "[publishing]\nmax_model_age_days = 6\n"), shown(world.data)
    with pytest.raises(Blocked, match=r"are 7 days old. publishing.max_model_age_days allows 6"):
        refresh(project, force=False)
    assert shown(world.data) == before
    refresh(project, force=True)
    assert served(world).facts["overridden"] == ["models_hold_up"]


@pytest.mark.slow
def test_a_feed_that_dwindles_day_by_day_is_caught(world):
    activity = pd.read_csv(path := world.data / "input/activity/0.csv")
    activity.tail(65).to_csv(path, index=False)
    refresh(world.project, day(1), force=False)
    activity.tail(40).to_csv(path, index=False)
    with pytest.raises(Blocked, match=r"activity has 40 rows in the 26 days before .*, where it had 106"):
        refresh(world.project, day(2), force=False)
