"""Prices follow what was known of the user before the impression, and nothing else."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest

from conv_assets import publishing, response, stages
from conv_assets.project import Project
from conv_assets.response.labels import read_views
from conv_assets.response.sample import is_signal
from conv_assets.stages import RunOptions
from tests.response import readers
from tests.response.logs import MONDAY
from tests.response.readers import COOL, KEEN, USERS

EVERYONE = np.arange(10, USERS)


def click_rates(project, users, campaign="boots"):
    frame = pd.DataFrame(
        {"user_id": users, "campaign_id": campaign, "site": 1, "timestamp": "2025-02-18 10:00"}
    )
    return response.predict(project, frame)["p_click"].to_numpy()


def trained(data, **tables):
    project = readers.write(data, **tables)
    stages.build(project, ["user_signals"])
    return project


def signals_of(project):
    return response.ResponseModelFacts.of(project.store.get("click_model")).signals


def assert_follows_reading(project):
    for campaign in readers.TOPICS:
        rates, is_keen = (
            click_rates(project, readers.names(EVERYONE), campaign),
            readers.reads(EVERYONE) == campaign,
        )
        assert rates[is_keen].mean() == pytest.approx(KEEN, abs=0.05)
        assert rates[~is_keen].mean() == pytest.approx(COOL, abs=0.035)


def test_prices_follow_what_users_read(reading):
    assert_follows_reading(reading)
    parts = (
        pd.read_csv(reading.data / "output/response/models.csv").query("model == 'click'").set_index("part")
    )
    assert (
        parts.at["served", "normalised_log_loss"] < 0.92 < parts.at["impression model", "normalised_log_loss"]
    )


def test_the_unknown_and_those_who_said_no_get_the_rate_of_everyone(reading):
    rates = click_rates(reading, ["stranger", None, "user2"])
    assert len(set(rates)) == 1 and rates[0] == pytest.approx((KEEN + COOL) / 2, rel=0.15)
    stored = set(reading.read("user_signals")["user_id"])
    assert "user2" not in stored and {"user4", "ads only"} <= stored


def test_a_linked_id_finds_its_person(reading):
    cookie, person, stranger = click_rates(reading, ["cookie0", "user0", "stranger"])
    assert cookie == person > 1.3 * stranger


def test_nothing_from_an_impressions_own_week_is_in_its_signals(reading, tmp_path):
    """In the third week every view is clicked, users read other things and cookies are linked to them."""
    events, activity, third_week = readers.ad_events(), readers.activity(), MONDAY + pd.Timedelta(days=14)
    late_views = events[(events["event"] == "view") & (events["timestamp"] >= third_week)]
    events = events.replace({"user_id": {"user7": "cookie7"}})
    swapped = activity["text"].mask(activity["timestamp"] >= third_week, activity["text"][::-1].to_numpy())
    changed = {
        "ad_events": pd.concat([events, late_views.query("user_id != 'user7'").assign(event="click")]),
        "activity": activity.assign(text=swapped),
        "identities": pd.DataFrame({"user_id": ["user7"], "other_id": "cookie7", "timestamp": third_week}),
    }
    rows = []
    for name, tables in {"plain": {"ad_events": events}, "changed": changed}.items():
        project = readers.write(tmp_path / name, **tables)
        stages.build(project, ["labelled_impressions"])
        rows.append(read_views(project.store.get("labelled_impressions")))
    plain, other = rows
    in_third_week = plain.day < plain.day[0] + 21
    differs = {name: values != other.fields[name] for name, values in plain.fields.items() if is_signal(name)}
    assert not {name for name, mask in differs.items() if mask[in_third_week].any()}
    assert {"user ad clicks", "user click affinity", "user word affinity"} <= {
        name for name, mask in differs.items() if mask.any()
    }


def test_where_clicks_depend_on_nothing_every_user_has_the_campaigns_rate(tmp_path):
    project = trained(tmp_path, ad_events=readers.ad_events(lambda user, campaign: 0.1))
    assert not signals_of(project) and project.read("user_signals").empty
    rates = click_rates(project, [*readers.names(EVERYONE), "stranger"])
    assert len(set(rates)) == 1 and rates[0] == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
def test_a_refresh_gives_signals_to_a_new_user_and_keeps_the_models(reading, tmp_path):
    data = shutil.copytree(reading.data, tmp_path / "data")
    newcomer = pd.DataFrame({"user_id": ["newcomer"], "timestamp": "2025-02-17 09:00", "text": "cheap boots"})
    pd.concat([pd.read_csv(data / "input/activity.csv"), newcomer]).to_csv(
        data / "input/activity.csv", index=False
    )
    project = readers.publish(Project.open(data), RunOptions.refresh(date(2025, 2, 18)))
    with publishing.in_service(project) as served:
        assert served.store.get("click_model").id == reading.store.get("click_model").id
        newcomer, reader, stranger = click_rates(served, ["newcomer", "user4", "stranger"])
    assert newcomer == reader > stranger == click_rates(reading, ["newcomer"])[0]


@pytest.mark.slow
def test_clicks_teach_an_affinity_that_the_campaigns_words_do_not_show(tmp_path):
    project = trained(tmp_path, activity=readers.activity(np.array(["golf", "opera"])))
    assert "user word affinity" not in signals_of(project)
    assert_follows_reading(project)


@pytest.mark.slow
def test_a_dated_demographic_moves_the_price(tmp_path):
    tier = np.arange(USERS) % 3 == 0
    users = pd.DataFrame({"user_id": readers.names(range(USERS)), "tier": tier, "valid_from": "2024-12-01"})
    events = readers.ad_events(lambda user, campaign: np.where(tier[user], KEEN, COOL))
    project = trained(tmp_path, ad_events=events, users=users)
    assert "user column tier" in signals_of(project)
    assert click_rates(project, ["user3", "user4"]) == pytest.approx([KEEN, COOL], abs=0.06)


@pytest.mark.slow
def test_strangers_who_click_less_than_known_users_are_priced_at_their_own_rate(tmp_path):
    events = readers.ad_events(lambda user, campaign: np.where(user < USERS / 2, KEEN, COOL))
    is_stranger = events["user_id"].str[4:].astype(int) >= USERS / 2
    events["user_id"] = events["user_id"].mask(is_stranger, "visit" + events["impression_id"].astype(str))
    rates = click_rates(trained(tmp_path, ad_events=events), ["stranger", "user4"])
    assert rates == pytest.approx([COOL, KEEN], rel=0.4)
