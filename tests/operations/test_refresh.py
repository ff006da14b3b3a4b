"""A refresh with real models, on the tiny network. `test_refresh_days.py` follows many days with stand-ins."""

import shutil
from datetime import date

import pandas as pd
import pytest

from conv_assets import publishing
from conv_assets.audiences import write_scores
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project import Project
from conv_assets.publishing import Blocked, History
from conv_assets.stages import Runner, RunOptions, graph
from conv_assets.stages.frozen import FROZEN, REFRESHED, is_frozen
from tests.operations.helpers import KEY, copy_of, digests, members, shown, with_settings
from tests.operations.test_format import unpacked
from tests.operations.test_withholding import leaky, leaky_week  # noqa: F401

TODAY = pd.Timestamp("2025-03-03", tz="UTC")


def refresh(project, as_of=None, force=False):
    return Runner(project, RunOptions.refresh(as_of)).run_and_publish(force)


def served(project):
    return History.read(project).in_service


def models(run):
    return {name: artifact.folder.name for name, artifact in run.artifacts.items() if is_frozen(name)}


@pytest.fixture(scope="session")
def refreshed_week(unpublished_week, made_once):
    """The second week is refreshed with the first week's models, although newer ones are stored."""
    return made_once("refreshed_week", lambda data: refresh(copy_of(unpublished_week, data)))


@pytest.fixture
def refreshed(refreshed_week, tmp_path):
    yield copy_of(refreshed_week, tmp_path / "data")
    shutil.rmtree(tmp_path)


def test_whatever_fits_is_frozen_and_what_a_refresh_reads_of_it_is_kept():
    fitting = {name for name, stage in graph.STAGES.items() if stage.group in ("seeds", "models")}
    assert fitting | {"evaluation", "click_model", "conversion_model", "landing_pages"} <= FROZEN
    assert {"activity", "opt_outs", "user_profiles", "audience", "holdout", "report"} <= REFRESHED
    read = {name for stage in REFRESHED for name in graph.STAGES[stage].inputs}
    assert all(graph.STAGES[name].kept for name in read & FROZEN)


def test_the_models_are_those_in_service_and_the_stored_ones_stay(refreshed_week, unpublished_week):
    project, before = Project.open(refreshed_week), Project.open(unpublished_week)
    run = served(project)
    assert (run.number, run.is_refresh, run.as_of - run.trained_as_of) == (2, True, 7)
    assert models(run) == models(served(before))
    stored = project.store.get("pooled_fit")
    assert stored.id == before.store.get("pooled_fit").id != run.ids["pooled_fit"]


def test_the_profiles_are_todays_in_the_trained_columns(refreshed_week, unpublished_week):
    project, retrained = Project.open(refreshed_week), Project.open(unpublished_week)
    trained = served(retrained).artifacts["user_profiles"].folder.read_frame("features.parquet")
    new = retrained.store.get("user_profiles").folder.read_frame("features.parquet")
    assert project.store.get("user_profiles").folder.read_frame("features.parquet").equals(trained)
    assert list(trained["feature"]) != list(new["feature"])

    def shared_rows(of):
        rows = of.read("user_profiles")
        rows = rows[rows["feature"].isin(set(trained["feature"]) & set(new["feature"]))]
        return rows.sort_values(["user_id", "feature"], ignore_index=True)

    assert len(shared_rows(project)) > 10_000
    pd.testing.assert_frame_equal(shared_rows(project), shared_rows(retrained))


def test_converters_leave_and_the_list_is_the_top_of_todays_scores(refreshed_week, first_week, tmp_path):
    events = pd.read_parquet(refreshed_week / "input/ad_events").query("event == 'conversion'")
    events = events[pd.to_datetime(events["timestamp"], utc=True) < TODAY]
    with publishing.in_service(Project.open(refreshed_week)) as view:
        write_scores(view, tmp_path / "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet").query("eligible")
    have_left = 0
    for key, converters in events.groupby("campaign_id")["user_id"]:
        listed = members(refreshed_week, key)
        have_left += len(set(members(first_week, key)) & set(converters))
        assert set(converters).isdisjoint(listed)
        best = scores[scores["campaign_id"] == key].nlargest(len(listed), "score")
        assert set(best["user_id"]) == set(listed)
    assert have_left


def test_without_new_events_nothing_changes(refreshed, command, capsys):
    before = digests(refreshed.data / "output"), digests(refreshed.data / "store/ledgers"), served(refreshed)
    assert command(refreshed, "refresh") == 0
    printed = capsys.readouterr().out
    assert "Nothing has changed" in printed and "as of 2025-02-24, and are 7 days old" in printed
    assert before == (
        digests(refreshed.data / "output"),
        digests(refreshed.data / "store/ledgers"),
        served(refreshed),
    )


def test_changed_training_settings_wait_and_a_changed_size_applies(published, command, capsys):
    before = members(published.data)
    changed = "[features]\nprofile_days = 3\nmax_features = 200\n[seeds]\nhorizon_days = 7\n"
    assert not refresh(with_settings(published, changed))["is_new"]
    (published.data / "input/todays_orders.csv").write_text("customer,day\nu1,2025-03-03\n")
    assert command(with_settings(published, f"count = 9\n{changed}"), "refresh") == 0
    printed = capsys.readouterr().out
    assert "features.profile_days" in printed and "todays_orders.csv" in printed
    assert members(published.data) == before[:9]
    assert AudienceFacts.of(served(published).artifacts[f"audience/{KEY}"]).horizon_days == 28


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('[features]\nblocked_terms = ["tent"]\n', "blocked_terms had tent"),
        pytest.param("[seeds]\nshare_data = false\n", "learned from its data", marks=pytest.mark.slow),
    ],
)
def test_models_that_may_no_longer_be_used_draw_no_list(published, second_week, lines, message):
    with pytest.raises(Blocked, match=message):
        refresh(with_settings(published, lines), force=True)
    assert shown(published.data) == shown(second_week)


@pytest.mark.slow
def test_a_training_after_a_refresh_is_what_it_would_have_been(refreshed, second_week):
    Runner(refreshed).run_and_publish()
    ours, undisturbed = shown(refreshed.data), shown(second_week)
    differing = {name for name in ours | undisturbed if ours.get(name) != undisturbed.get(name)}
    assert {name.rpartition("/")[2] for name in differing} == {
        "xandr.txt"
    }  # It removes the refresh's members too.


@pytest.mark.slow
def test_a_new_campaign_waits_until_it_is_backfilled_on_the_refreshed_profiles(
    first_week, tmp_path, command, capsys
):
    project = copy_of(first_week, tmp_path / "data")
    creatives = pd.read_csv(project.data / "input/creatives.csv")
    new = pd.DataFrame({"campaign_id": ["new"], "creative_id": ["new"], "text": ["Tents and sleeping bags"]})
    pd.concat([creatives, new]).to_csv(project.data / "input/creatives.csv", index=False)
    assert command(project, "refresh") == 0
    assert "new waits, since it has no model yet. It has no list" in capsys.readouterr().out
    assert command(project, "score", "--out", tmp_path / "scores.csv") == 0
    assert command(project, "explain", members(project.data)[0]) == 0
    before = members(project.data)

    Runner(project, RunOptions.backfill(["new"])).run_and_publish()
    assert members(project.data) == before and len(members(project.data, "new")) > 50
    assert not served(project).waiting and not refresh(project)["is_new"]


@pytest.mark.slow
@pytest.mark.parametrize("was_forced", [False, True])
def test_a_refresh_leaves_the_decision_on_a_leak_as_it_was(leaky, was_forced):  # noqa: F811
    publishing.publish(leaky, force=was_forced)
    before = members(leaky.data)
    assert refresh(leaky, date(2025, 3, 4), force=not was_forced)["withheld"] == ([] if was_forced else [KEY])
    assert AudienceFacts.of(served(leaky).artifacts[f"audience/{KEY}"]).as_of == (
        served(leaky).as_of if was_forced else served(leaky).trained_as_of - 7
    )
    assert was_forced or members(leaky.data) == before


@pytest.mark.parametrize("version", [1, 2])
def test_the_models_of_an_earlier_release_are_refused_and_stay_in_service(version, tmp_path):
    project = unpacked(tmp_path, version)
    with pytest.raises(Blocked, match=r"another release.*`conv-assets run` once"):
        refresh(project)
    assert served(project).audiences
