"""A list with a likely leak is withheld, and a rollback leaves out ended campaigns.

The leak is declared, by making the check fail on one campaign's evidence from the second week on. The check itself is
tested in `tests/evaluation`.
"""

import json
import shutil

import pandas as pd
import pytest

from conv_assets import publishing
from conv_assets.audiences import score_period, write_scores
from conv_assets.audiences.incrementality.record import LISTS
from conv_assets.evaluation import evidence
from conv_assets.evaluation.measured import Telling
from conv_assets.ingest import read_table
from conv_assets.publishing import History, publish, roll_back, withdraw_opt_outs
from conv_assets.report.explanation import explain_user
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.operations.helpers import (
    KEY,
    build_all,
    build_results,
    copy_of,
    digests,
    members,
    opt_out,
    shown,
    with_settings,
)
from tests.operations.test_format import served_scores, unpacked

OTHER = "cards-04"
FIRST_DAY, SECOND_DAY = "2025-02-24", "2025-03-03"


def declare_leak(project):
    """Have the evidence of `KEY` built again with a suspect, and everything after it."""
    measure = evidence._measure

    def with_suspect(scope, profiles, campaign, logs):
        measured = measure(scope, profiles, campaign, logs)
        return measured.but(telling=Telling(suspects=1, features=[])) if campaign.key == KEY else measured

    for name in (f"evidence/{KEY}", "report"):
        (project.store.root / name / "current.json").remove()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evidence, "_measure", with_suspect)
        build_results(project)
    return project


@pytest.fixture(scope="session")
def leaky_week(unpublished_week, made_once):
    return made_once("leaky_week", lambda data: declare_leak(copy_of(unpublished_week, data)))


@pytest.fixture
def leaky(leaky_week, tmp_path):
    """A sound first week is in service. The second is built, and `KEY` has a leak in it."""
    yield copy_of(leaky_week, tmp_path / "data")
    shutil.rmtree(tmp_path)


def output_table(project, name):
    return pd.read_csv(project.data / "output" / name, dtype=str, keep_default_na=False)


def advice(project, key=KEY):
    return output_table(project, "recommendations.csv").set_index("campaign_id").loc[key]


def listed(project):
    return pd.read_parquet(project.data / "output/audiences.parquet").query("group == 'audience'")


def converters(data):
    events = pd.read_parquet(data / "input/ad_events")
    return set(events.query("event == 'conversion' and campaign_id == @KEY")["user_id"])


def edit_campaigns(project, column, cells):
    path = project.data / "input/campaigns.csv"
    table = pd.read_csv(path, dtype=str)
    table.assign(**{column: table["campaign_id"].map(cells)}).to_csv(path, index=False)


def test_the_earlier_list_stays_without_converters_and_the_others_go_out(leaky, first_week, second_week):
    assert publish(leaky)["withheld"] == [KEY]
    expected = [user for user in members(first_week) if user not in converters(leaky.data)]
    assert members(leaky.data) == expected != members(first_week)
    assert members(leaky.data, OTHER) == members(second_week, OTHER)

    rows = listed(leaky)
    days = rows.groupby("campaign_id")["as_of"].first().astype(str)
    assert (days[KEY], days[OTHER]) == (FIRST_DAY, SECOND_DAY)
    assert rows.query("campaign_id == @KEY")["user_id"].tolist() == expected
    for pair in output_table(leaky, "overlap.csv").query("campaign_id == @KEY").itertuples():
        assert int(pair.users) == len({*expected} & {*members(leaky.data, pair.other_campaign_id)})
    assert (LISTS.rows(leaky)["campaign_id"] == KEY).sum() == 1

    said = advice(leaky)
    assert (said["withheld"], said["users"], advice(leaky, OTHER)["withheld"]) == ("true", "", "false")
    for words in (
        "Likely leak",
        f"24 February 2025 stays in service, with {len(expected)} users",
        "allow_leak",
    ):
        assert words in said["recommendation"]
        assert words in (leaky.data / "output/report.html").read_text()


def test_a_second_run_changes_nothing_and_opt_outs_still_leave(leaky):
    publish(leaky)
    before = shown(leaky.data), digests(leaky.data / "store/history")
    build_all(leaky)
    assert not publish(leaky)["is_new"]
    assert (shown(leaky.data), digests(leaky.data / "store/history")) == before

    first, *rest = members(leaky.data)
    opt_out(leaky, [first])
    withdraw_opt_outs(leaky)
    assert members(leaky.data) == rest


def test_force_publishes_the_list_and_a_later_run_leaves_it(leaky, second_week):
    publish(leaky)
    carried = members(leaky.data)
    assert publish(leaky, force=True)["withheld"] == []
    assert members(leaky.data) == members(second_week)
    assert advice(leaky)["withheld"] == "false" and "was forced" in advice(leaky)["recommendation"]
    assert History.read(leaky).in_service.facts["overridden"] == ["no_likely_leak"]
    assert not publish(leaky)["is_new"]

    roll_back(leaky)
    assert members(leaky.data) == carried and advice(leaky)["withheld"] == "true"


def test_the_setting_overrides_for_as_long_as_it_is_set(leaky, second_week):
    build_results(allowed := with_settings(leaky, "allow_leak = true\n"))
    assert publish(allowed)["withheld"] == []
    assert members(leaky.data) == members(second_week)

    build_results(strict := with_settings(leaky, ""))
    publish(strict)
    assert not any(f"/{KEY}/" in name for name in shown(leaky.data))
    assert KEY not in {
        *listed(leaky)["campaign_id"],
        *output_table(leaky, "overlap.csv")["other_campaign_id"],
    }
    assert "because it has a likely leak too" in advice(leaky)["recommendation"]
    assert not publish(strict)["is_new"]


@pytest.mark.parametrize("lines", ["", "holdout_share = 0.1\n"], ids=["carried", "taken out"])
def test_backfills_scores_and_explanations_go_on(leaky, lines, tmp_path):
    build_results(project := with_settings(leaky, lines))
    publish(project)
    before = {name: digest for name, digest in shown(project.data).items() if f"/{KEY}/" in name}
    assert bool(before) != ("holdout_share has changed" in advice(project)["recommendation"])

    build_results(project := with_settings(project, lines + "count = 7\n"), [OTHER])
    assert publish(project, backfill=[OTHER], force=True)["withheld"] == [KEY]
    assert len(members(project.data, OTHER)) == 7 and advice(project)["withheld"] == "true"
    assert {name: digest for name, digest in shown(project.data).items() if f"/{KEY}/" in name} == before

    recorded = publishing.History.read(project).in_service.seen_from(project)  # with the carried list
    assert score_period(recorded, read_roster(recorded).campaigns[KEY]) == f"within 28 days of {SECOND_DAY}"
    with publishing.in_service(project) as served:
        write_scores(served, tmp_path / "scores.parquet")
        assert score_period(served, read_roster(served).campaigns[KEY]).endswith(SECOND_DAY)
        assert explain_user(served, members(project.data, OTHER)[0], KEY)[0].campaign_id == KEY
    assert KEY in set(pd.read_parquet(tmp_path / "scores.parquet")["campaign_id"])

    build_results(project, [KEY])
    publish(project, backfill=[KEY], force=True)
    assert len(members(project.data)) == 7


def test_a_carried_list_gives_way_under_max_per_user(leaky, first_week):
    build_results(project := with_settings(leaky, "max_per_user = 1\n"))
    publish(project)
    rows = listed(project)
    taken = set(rows.query("campaign_id != @KEY")["user_id"])
    assert taken & set(members(first_week)) and rows["user_id"].is_unique
    assert set(members(project.data)) == set(members(first_week)) - taken - converters(project.data)


@pytest.mark.slow
def test_a_carried_list_obeys_its_traits_and_takes_only_the_money_that_is_left(leaky, first_week):
    for record in (leaky.data / "store/history").glob("1-*"):
        stored = json.loads(record.read_text())
        rules = {"only": "idle <= 3", "traits": {"idle": "days_since"}, "cost_per_user": 1}
        stored["artifacts"][f"audience/{KEY}"]["meta"] |= rules
        record.write_text(json.dumps(stored))
    lines = 'only = "idle <= 3"\ncount = 20\ncost_per_user = 1\nbudget = 105\n[traits.idle]\nmeasure = "days_since"\n'
    build_results(project := with_settings(leaky, lines))
    assert publish(project)["withheld"] == [KEY]

    activity = pd.read_parquet(project.data / "input/activity")
    age = pd.Timestamp(SECOND_DAY) - activity["timestamp"].dt.tz_localize(None)
    allowed = set(activity["user_id"][age <= pd.Timedelta(days=3)]) - converters(project.data)
    staying = [user for user in members(first_week) if user in allowed]
    assert len(staying) > 25 and staying[:25] != members(first_week)[:25]
    assert members(project.data) == staying[:25] and len(listed(project)) == 105


def test_a_list_is_not_carried_beyond_its_horizon(leaky):
    for record in (leaky.data / "store/history").glob("1-*"):
        stored = json.loads(record.read_text())
        stored["artifacts"][f"audience/{KEY}"]["meta"]["horizon_days"] = 7
        record.write_text(json.dumps(stored))
    publish(leaky)
    assert not (leaky.data / "output/audiences" / KEY).exists()
    assert "the days that it was drawn for have passed" in advice(leaky)["recommendation"]


def test_the_next_list_is_compared_with_the_carried_one_as_it_was_published(leaky, first_week):
    publish(project := with_settings(leaky, "[publishing]\nkeep_runs = 1\n"))
    previous = publishing.previous_audience(project, KEY, read_roster(project).as_of + 7)
    assert previous.folder.read_frame("rows.parquet")["user_id"].tolist() == members(first_week)


def test_a_rollback_leaves_out_a_campaign_that_has_just_been_given_an_end_date(
    published, first_week, command, capsys, tmp_path
):
    edit_campaigns(published, "end_date", {OTHER: "2025-02-26", KEY: SECOND_DAY})
    assert not command(published, "rollback")
    assert OTHER in capsys.readouterr().out
    assert not any(OTHER in name for name in shown(published.data))
    assert members(published.data) == members(first_week)
    assert OTHER not in set(listed(published)["campaign_id"])
    for name in ("recommendations.csv", "overlap.csv"):
        assert OTHER not in (published.data / "output" / name).read_text()
    with publishing.in_service(published) as served:
        write_scores(served, tmp_path / "scores.parquet")
    assert OTHER not in set(pd.read_parquet(tmp_path / "scores.parquet")["campaign_id"])


@pytest.mark.parametrize(("campaigns_file", "is_back"), [("mended", True), ("unreadable", False)])
def test_a_rollback_goes_by_the_input_if_it_can_and_else_by_the_roster(published, campaigns_file, is_back):
    edit_campaigns(published, "end_date", {OTHER: "2025-02-01"})
    read_table(published, "campaigns")
    graph.campaign_roster(published)
    if campaigns_file == "mended":
        edit_campaigns(published, "end_date", {})
    else:
        (published.data / "input/campaigns.csv").write_text("no,such\ncolumns,here\n")
    assert roll_back(published).ended == ([] if is_back else [OTHER])
    assert (published.data / "output/audiences" / OTHER).exists() == is_back


@pytest.mark.parametrize("version", [1, 2])
def test_a_rollback_to_an_earlier_release_leaves_out_ended_campaigns(tmp_path, version):
    project = unpacked(tmp_path, version)
    project.input.write_bytes("campaigns.csv", f"campaign_id,end_date\n{KEY},2025-01-01\n".encode())
    assert roll_back(project, 1).ended == [KEY]
    assert (project.output / "audiences").children() == ["insurance-02"]
    assert set(served_scores(project)["campaign_id"]) == {"insurance-02"}
