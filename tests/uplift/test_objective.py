"""`objective = "uplift"`, from the input to the audiences, on a simulated network whose truth is known."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from conv_assets.audiences.uplift.model import UpliftFacts
from conv_assets.examples import SIZES, Simulation, write_network
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.digests import DigestKey
from conv_assets.stages import build
from tests.audiences.conftest import Desk
from tests.audiences.test_budget import GROUPS, set_costs, share_of_optimum

NETWORK = replace(
    SIZES["tiny"], campaigns=3, conversion_rates=(0.15,) * 3, buy_anyway=0.25, put_off=0.15, holdout_share=0.4
)
UPLIFT = '[audience]\nobjective = "uplift"\n'


def opened(data, settings):
    (data / "settings.toml").write_text(settings)
    return Project.open(data)


def audiences(data, settings):
    build(project := opened(data, settings), ["audience"])
    ids = [campaign.id for campaign in Simulation(NETWORK).campaigns]
    return pd.concat(
        project.store.get(f"audience/{id_}").folder.read_frame("rows.parquet").assign(campaign_id=id_)
        for id_ in ids
    )


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """The folder, and its default audiences."""
    write_network(NETWORK, data := tmp_path_factory.mktemp("uplift"))
    return data, audiences(data, "")


def test_uplift_audiences_add_more(tested):
    data, default = tested
    assert not Project.open(data).store.get("uplift_model").sizes
    uplift, truth = (
        audiences(data, UPLIFT),
        Simulation(NETWORK).weekly_conversions().eval("added = with_ad - without_ad"),
    )
    before, after = (rows.merge(truth).groupby("campaign_id")["added"].sum() for rows in (default, uplift))
    assert after.sum() > 1.5 * abs(before.sum())
    assert uplift["uplift"].between(0, uplift["score"], "right").all()
    assert UpliftFacts.of(Project.open(data).store.get("uplift_model")).effect_varies_with


@pytest.mark.slow
def test_a_budget_buys_the_most_added_conversions(tested, tmp_path):
    build(project := opened(shutil.copytree(tested[0], tmp_path / "data"), UPLIFT), ["audience"])
    costs = set_costs(desk := Desk(project))
    for settings in (GROUPS, {"max_per_user": 1}):
        assert 0.99 <= share_of_optimum(desk, costs, 30, {"objective": "uplift", **settings}) <= 1 + 1e-6


def test_the_experiments_are_the_converters_since_their_first_view_or_holdout(tested):
    build(project := opened(tested[0], UPLIFT), ["experiments"])
    found = project.store.get("experiments").folder.read_frame("rows.parquet")
    events = pd.read_parquet(project.data / "input/ad_events").sort_values("timestamp")
    events = events[
        ~events["user_id"].isin(pd.read_parquet(project.data / "input/opt_outs.parquet")["user_id"])
    ]
    first = events.query("event in ['view', 'holdout']").drop_duplicates(pair := ["campaign_id", "user_id"])
    both = first.merge(events.query("event == 'conversion'"), on=pair)
    both = both[(both["timestamp_y"] - both["timestamp_x"]).dt.days.between(0, 27)]
    users = DigestKey.read(project).digests(both["user_id"])
    expected = set(zip(both["campaign_id"], users, both["event_x"] == "view", strict=True))
    assert set(found[["campaign_id", "user", "treated"]].itertuples(index=False, name=None)) == expected
    assert found["odds"].median() == pytest.approx(1.5, rel=0.15)


def test_nobody_learns_from_a_campaign_that_does_not_share(tested):
    with pytest.raises(InputError, match=f"none for {Simulation(NETWORK).campaigns[-1].id} to learn from"):
        build(opened(tested[0], f"{UPLIFT}[seeds]\nshare_data = false\n"), ["experiments"])


def test_without_randomised_data_it_stops_before_any_training(tmp_path):
    write_network(replace(NETWORK, weeks=1, holdout_share=0), tmp_path)
    with pytest.raises(InputError, match=r'needs randomised data.*control_share.*event = "holdout"'):
        build(project := opened(tmp_path, UPLIFT), ["audience"])
    assert project.store.find("user_profiles") is None
