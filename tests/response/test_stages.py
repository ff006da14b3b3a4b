import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest

from conv_assets import response
from conv_assets.project.basics.errors import InputError
from conv_assets.report.response import response_section
from conv_assets.report.study import sections
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.response.logs import MONDAY, label, run, week, write


def study(project):
    click_model, labelled = map(project.store.get, ("click_model", "labelled_impressions"))
    return response.study(click_model, labelled, read_roster(project), project.engine, draws=3)


PROBE = week(9, 200)
WEEKS = {n: week(n) for n in (-2, -1, 0)}


def outcome(project):
    evaluation = project.store.get("response_evaluation").folder
    return response.predict(project, PROBE), *map(evaluation.read_frame, ["rows.parquet", "decay.parquet"])


def assert_same(first, second):
    for ours, theirs in zip(outcome(first), outcome(second), strict=True):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_a_new_week_costs_only_its_updates_and_equals_a_fresh_run(tmp_path):
    files = {n: week(n, 700) for n in range(-4, 1)}
    kept = run(write(tmp_path / "kept", {"old": pd.concat(files.values())})).data
    files[1] = week(1, 700)
    files[1].to_csv(kept / "input/ad_events/new.csv", index=False)
    project = run(kept)
    facts = response.ResponseModelFacts.of(project.store.get("click_model"))
    assert not facts.refitted and 7 <= facts.days_updated <= 8
    shuffled = pd.concat(files.values()).sample(frac=1, random_state=0)
    assert_same(project, run(write(tmp_path / "fresh", {"all": shuffled})))
    assert run(kept).store.get("click_model") == project.store.get("click_model")


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (WEEKS | {"late": week(0, 50).assign(impression_id=lambda rows: "late" + rows["impression_id"])}, {}),
        ({n: WEEKS[n] for n in (-1, 0)}, {}),
        (WEEKS, {"as_of": date(2025, 1, 24)}),
        (WEEKS, {"hash_bits": 6}),
    ],
    ids=["late file", "withdrawn file", "earlier as-of", "changed setting"],
)
def test_a_changed_past_gives_the_model_of_a_fresh_run(three_weeks, tmp_path, files, options):
    project = run(write(shutil.copytree(three_weeks.data, tmp_path / "kept"), files), **options)
    assert_same(project, run(write(tmp_path / "fresh", files), **options))
    assert not outcome(project)[0].equals(outcome(three_weeks)[0])


def test_holdouts_are_no_impressions(tmp_path):
    events = week(0, 300)
    holdouts = week(0, 200).assign(event="holdout", creative_id="unseen", impression_id=None)
    found = []
    for name, files in {"without": {"ads": events}, "with": {"ads": events, "control": holdouts}}.items():
        project = label(write(tmp_path / name, files))
        labelled, churn = project.store.get("labelled_impressions"), graph.id_churn(project)
        found.append([each.folder.read_table("rows.parquet").to_pylist() for each in (labelled, churn)])
    assert repr(found[0]) == repr(found[1])


def test_opting_out_is_as_if_the_user_had_never_been_logged(three_weeks, tmp_path):
    gone = [f"user{n}" for n in range(300)]
    project = run(write(shutil.copytree(three_weeks.data, tmp_path / "kept"), WEEKS, opt_outs=gone))
    never = run(
        write(tmp_path / "never", {n: rows[~rows["user_id"].isin(gone)] for n, rows in WEEKS.items()})
    )
    assert response.predict(project, PROBE)["p_click"].equals(response.predict(never, PROBE)["p_click"])


def test_a_private_campaign_changes_no_other_campaigns_predictions(tmp_path):
    prices, events = "campaign_id,share_data\na,false\n", pd.concat(WEEKS.values())
    fewer = events[(events["campaign_id"] != "a") | (events["event"] == "view") | (events["site"] == "3")]
    first, second = (
        response.predict(run(write(tmp_path / name, {"log": rows}, prices)), PROBE)["p_click"]
        for name, rows in {"all": events, "fewer": fewer}.items()
    )
    private = PROBE["campaign_id"] == "a"
    assert first[~private].equals(second[~private])
    assert second[private].mean() < 0.7 * first[private].mean()


def test_evaluation_uses_a_model_that_has_not_seen_the_test_days(tmp_path):
    last = week(1)
    last["site"] = "new" + last["site"]
    project = run(write(tmp_path, WEEKS | {1: last}))
    assert response.ResponseFacts.of(project.store.get("response_evaluation")).click_auroc < 0.56
    assert (
        response.ResponseFacts.of(project.store.get("response_evaluation")).click_normalised_log_loss > 0.995
    )


@pytest.mark.parametrize(
    ("keep", "click", "conversion"),
    [
        ("event != 'click'", "no clicks", "no clicks"),
        ("event == 'conversion'", "no clicks", "no clicks"),
        ("event != 'conversion'", "ok", "no conversions"),
        ("event != 'view'", "No click belongs", "ok"),
        ("timestamp < '2025-01-21'", "Too few", "Too few"),
    ],
)
def test_stages_step_aside_with_a_reason(tmp_path, keep, click, conversion):
    project = run(write(tmp_path, {"log": week(0).query(keep)}))
    statuses = [
        response.ResponseModelFacts.of(project.store.get(f"{name}_model")).status
        for name in ("click", "conversion")
    ]
    assert click in statuses[0] and conversion in statuses[1]
    assert all(status in response_section(project) for status in statuses if status != "ok")
    if "ok" in statuses:
        empty = response.predict(project, PROBE)[["p_click", "p_conversion"]].isna().all()
        assert empty.tolist() == [status != "ok" for status in statuses]
    else:
        with pytest.raises(InputError, match=click):
            response.predict(project, PROBE)
        assert study(project) == {}


def test_churn_counts_new_ids_and_their_lives(tmp_path):
    """A creative starts each day and runs for four."""
    rows = [(day, f"ad{born}") for day in range(40) for born in range(day - 3, day + 1)]
    events = pd.DataFrame(rows, columns=["timestamp", "creative_id"])
    events = events.assign(user_id="u", event="view", campaign_id="a")
    events["timestamp"] = MONDAY + pd.to_timedelta(events["timestamp"], "D")
    churn = run(write(tmp_path, {"log": events})).store.get("id_churn").folder.read_frame("rows.parquet")
    churn = churn.set_index("level")[["new_per_day", "daily_new_share", "median_lifetime_days"]]
    assert churn.loc["creative_id"].tolist() == [1, 0.25, 4]
    np.testing.assert_array_equal(churn.loc["campaign_id"], [0, 0, np.nan])


def test_outputs_name_no_user_and_run_no_ones_text(tmp_path):
    events = pd.concat(WEEKS.values()).replace({"campaign_id": {"a": "=<script>"}})
    project = run(write(tmp_path, {"log": events}))
    page, output = response_section(project), project.store.get("response_evaluation").folder / "output"
    text = "".join(output.read_bytes(name).decode() for name in output.files())
    assert "'=<script>" in text and "=&lt;script&gt;" in page and "<script>" not in page
    assert "A stale click model" in page
    assert not any(user in text + page for user in set(events["user_id"]))


def test_the_study_repeats_both_experiments(three_weeks):
    results = study(three_weeks)
    loss = results["response_sampling"].set_index(["share_kept", "method"])["normalised_log_loss"]
    assert loss[1, "negatives"] == loss[1, "all rows"] < loss[0.01, "all rows"]
    sizes = results["response_hashing"].pivot(index="model_bytes", columns="method", values="auroc")
    assert sizes.shape[1] == 3 and np.ptp(sizes.iloc[-1]) < 0.01
    assert all((table["auroc_low"] < table["auroc_high"]).any() for table in results.values())
    assert [section.name for section in sections(results) if section.charts] == list(results)
