"""What the Dagster UI shows must be true."""

import json
import re
import shutil

import dagster as dg
import pandas as pd
import pytest
import yaml

from conv_assets.definitions import defs
from conv_assets.defs import launch
from conv_assets.defs.names import Names
from conv_assets.defs.plan import roster_config
from conv_assets.project import Project
from conv_assets.project.basics.keys import campaign_key
from conv_assets.publishing import History
from conv_assets.report.advice import Status
from conv_assets.report.ui import markdown_text
from conv_assets.stages.graph import STAGES
from tests.defs.runs import NEW, add_campaign, command, failure_of, sense, ui_of

KEY, OTHER = "camping-01", "cards-04"
TO_AUDIENCE = 'key:"seed_set"+ and +key:"audience" and not key:"pooled_fit"'


def members(data, key):
    return pd.read_csv(data / f"output/audiences/{key}/audience.csv")["user_id"].tolist()


def test_after_a_full_run_all_is_in_sync_and_each_check_is_on_its_partition(published_folder):
    checks = pd.read_csv(published_folder / "output/checks.csv")
    with ui_of(published_folder) as ui:
        assert ui.unsynced() == set()
        for name, rows in checks.groupby("check"):
            assert ui.check_results(name) == rows.set_index("campaign_id")["passed"].to_dict()
            assert ui.latest_check_passed(name) == rows["passed"].all()
            for row in rows.itertuples():
                line = f"| {markdown_text(name)} | {'passed' if row.passed else 'FAILED'} |"
                assert line in ui.metadata("evaluation", row.campaign_id)["checks"]
        assert not checks["passed"].all()
        advised = ui.instance.fetch_observations(dg.AssetKey("audience"), limit=99).records
    shown = {each.partition_key: each.asset_observation.metadata["recommendation"].value for each in advised}
    advice = pd.read_csv(published_folder / "output/recommendations.csv", index_col="campaign_id")
    assert shown == advice["status"].to_dict()


def test_days_are_dates_and_an_empty_auc_has_a_reason(published_folder):
    with ui_of(published_folder) as ui:
        for name, stage in STAGES.items():
            shown = ui.metadata(name, KEY if stage.per_campaign else None)
            days = {
                key: each for key, each in shown.items() if re.search("as_of|(first|last|test)_day$", key)
            }
            assert all(re.fullmatch(r"\d{4}-\d\d-\d\d", day) for day in days.values()), name
        assert {ui.metadata(name)["as_of"] for name in ("campaign_roster", "published_output")} == {
            "2025-03-03"
        }
        new = ui.metadata("evaluation", "flights-05")
    assert "auc" not in new and "convert" in new["no_auc_because"]


def test_materialize_all_starts_no_study_backtest_or_delivery():
    started = {key.to_user_string() for key in defs.resolve_asset_graph().materializable_asset_keys}
    assert started == {*STAGES, "withdrawn_opt_outs", "published_output"}


def test_a_new_campaign_gets_its_audience_from_the_lineage(ui, data):
    add_campaign(data)
    assert ui.launch("follow_input").success
    result = ui.materialize('key:"seed_set"+ and +key:"audience"', key := campaign_key(NEW))
    assert result.success
    findings = [
        each.metadata["finding"].value
        for each in result.get_asset_check_evaluations()
        if each.partition == key
    ]
    assert findings and not any("campaign passes" in each or "campaigns fail" in each for each in findings)
    store = Project.open(data).store
    assert len(store.get(f"audience/{key}").folder.read_frame("rows.parquet")) > 50
    assert "tents" in set(
        store.get("campaign_vectors").folder.read_frame("rows.parquet").query("campaign_id == @NEW")["word"]
    )
    assert key in ui.green("audience") and ui.metadata("campaign_roster")["active"] == 6
    assert key in ui.check_tab("enough_conversions")["FAILED"]


@pytest.mark.parametrize(
    "selections",
    [
        pytest.param(['key:"seed_set"+'], id="with the pooled fit"),
        pytest.param([f'({TO_AUDIENCE}) or key:"published_output"'], id="without it"),
        # For several partitions, the lineage page gives partitioned and unpartitioned assets separate runs.
        pytest.param(
            ["key:seed_set", "key:pooled_fit", TO_AUDIENCE, "key:published_output"], id="as a backfill"
        ),
    ],
)
@pytest.mark.slow
def test_a_new_campaign_is_published_alone_from_the_lineage(ui, data, selections):
    before = History.read(Project.open(data)).in_service.ids
    add_campaign(data)
    assert ui.launch("follow_input").success
    key = campaign_key(NEW)
    for selection in selections:
        is_partitioned = "seed_set" in selection
        assert ui.materialize(selection, key if is_partitioned else None, {"dagster/backfill": "one"}).success
    after = History.read(Project.open(data)).in_service.ids
    others = [name for name in before if "/" in name or name == "pooled_fit"]
    assert {name: after[name] for name in others} == {name: before[name] for name in others}
    assert len(members(data, key)) > 50
    assert ui.page("audience", key)["published"] == "In service as run 2."
    assert ("kept" in ui.metadata("pooled_fit")) == (TO_AUDIENCE not in selections[0])


def test_an_edited_share_gives_the_new_size_and_a_recommendation(ui, data):
    before = ui.page("audience", KEY)
    campaigns = pd.read_csv(path := data / "input/campaigns.csv")
    campaigns.loc[campaigns["campaign_id"] == KEY, "audience_share"] = 0.2
    campaigns.to_csv(path, index=False)
    assert ui.materialize("key:audience", KEY).success
    after = ui.page("audience", KEY)
    assert after["dagster/row_count"] == pytest.approx(4 * before["dagster/row_count"], abs=4)
    assert after["recommendation"] in set(Status) - {Status.WAITING} and after["because"]
    assert (before["published"], after["published"][:16]) == ("In service as run 1.", "Not by this run.")


@pytest.mark.slow
def test_blocked_figures_say_so_until_the_remedys_yaml_publishes_them(ui, data):
    earlier = roster_config(Names(), as_of="2025-03-01")
    blocked = ui.launch("retrain", tags=ui.partitions.everything(), run_config=earlier)
    for asset in ("evaluation", "audience"):
        assert ui.page(asset, KEY)["published"].startswith("No, these figures were NOT published.")
    pasted = yaml.safe_load(failure_of(blocked).user_failure_data.description.splitlines()[-1])
    forced = {"ops": earlier["ops"] | pasted["ops"]}
    assert ui.launch("retrain", tags=ui.partitions.everything(), run_config=forced).success
    assert {ui.page(asset, KEY)["published"] for asset in ("evaluation", "audience")} == {
        "In service as run 2."
    }


@pytest.mark.parametrize("has_input", [True, False])
def test_a_fresh_folder_has_a_partition_to_launch_before_any_tick(
    published_folder, tmp_path, monkeypatch, has_input
):
    monkeypatch.setenv("DAGSTER_HOME", "")
    monkeypatch.setenv("CONV_ASSETS_DATA", "")
    if has_input:
        shutil.copytree(published_folder / "input", tmp_path / "input")
    launch.register_first_partitions(Project.open(tmp_path))
    campaigns = sorted(path.name for path in (published_folder / "output/audiences").iterdir())
    with ui_of(tmp_path) as ui:
        assert ui.instance.get_dynamic_partitions("campaign") == (campaigns if has_input else ["(none)"])


def test_a_withdrawal_shows_on_the_audiences_page(ui, data):
    first, *others = members(data, KEY)
    (data / "input/opt_outs.csv").write_text(f"user_id\n{first}\n")
    assert command("withdraw", "--data", data) == 0
    page = ui.page("audience", KEY)
    assert (page["withdrawn"], page["dagster/row_count"]) == (1, len(others))


def test_assets_show_their_tables_and_linear_models_their_weights(published_folder):
    with ui_of(published_folder) as ui:
        for name in ("activity", "user_profiles", "seed_set", "global_local_model", "audience"):
            shown = ui.metadata(name, KEY if STAGES[name].per_campaign else None)
            columns = [column.name for column in shown["dagster/column_schema"].columns]
            assert columns == list(pd.read_parquet(shown["path"]))
        for name in ("local_model", "merge_model", "interaction_model", "global_local_model"):
            assert "weight" in ui.metadata(name, KEY)["strongest_weights"].splitlines()[0]


def test_an_ended_campaign_is_never_green_and_loses_its_partition(ui, data):
    ended = pd.DataFrame({"campaign_id": ["camping-02"], "end_date": ["2025-01-01"]})
    pd.concat([pd.read_csv(path := data / "input/campaigns.csv"), ended]).to_csv(path, index=False)
    assert ui.launch("follow_input").success and "camping-02" in ui.partitions.known()
    assert (
        "has ended" in failure_of(ui.materialize("key:seed_set", "camping-02")).user_failure_data.description
    )
    both = dict(zip(ui.partitions.everything(), ui.partitions.known()[-2:], strict=True))
    assert ui.launch("backfill_campaigns", tags=both, asset_selection=[dg.AssetKey("seed_set")]).success
    assert "camping-02" not in ui.green("seed_set")
    sense(defs.resolve_sensor_def("register_campaigns"), ui.instance)
    assert ui.partitions.known() == sorted(ui.green("seed_set"))


@pytest.mark.slow
def test_an_audience_alone_says_that_it_is_not_published_and_blocks_no_backfill(ui, data):
    before = {key: members(data, key) for key in (KEY, OTHER)}
    (data / "settings.toml").write_text("[audience]\ncount = 7\n")
    assert ui.materialize("key:audience", KEY).success
    shown = ui.metadata("audience", KEY)
    assert shown["dagster/row_count"] == 7 and "published_output" in shown["published"]
    assert {"report", "published_output"} <= (unsynced := ui.unsynced())
    assert not any(OTHER in name for name in unsynced)
    assert command("run", "--data", data, "--campaign", OTHER) == 0
    assert (members(data, KEY), members(data, OTHER)) == (before[KEY], before[OTHER][:7])
    assert ui.materialize('key:"audience"+ and not key:"audience"', KEY).success
    assert members(data, KEY) == before[KEY][:7]
    assert ui.page("audience", KEY)["published"] == "In service as run 3."


@pytest.mark.slow
def test_a_stale_feed_says_what_to_do_and_a_re_execution_reads_the_added_files(ui, data):
    options = {
        "tags": ui.partitions.everything(),
        "run_config": roster_config(Names(), scheduled_for="2025-03-10"),
    }
    failure = failure_of(first := ui.launch("retrain", **options))
    message = failure.user_failure_data.description
    assert "The feed is stale" in message and f"`conv-assets run --force --data {data}`" in message
    assert (
        "in the UI, open the job retrain" in message and failure.error.cause is failure.error.context is None
    )
    guards = {
        each.check_name: each.passed
        for each in first.get_asset_check_evaluations()
        if each.asset_key.path == ["published_output"]
    }
    assert [name for name, passed in guards.items() if not passed] == ["feed_is_fresh"]

    for table in ("activity", "ad_events"):
        old = pd.read_parquet(max((data / "input" / table).iterdir()))
        week = old.assign(timestamp=old["timestamp"] + pd.Timedelta(days=7))
        week.drop(columns="impression_id", errors="ignore").to_parquet(
            data / "input" / table / "next.parquet"
        )
    job = dg.build_reconstructable_job("tests.defs.test_ui", "retrain_job")
    again = dg.execute_job(
        job, ui.instance, reexecution_options=dg.ReexecutionOptions.from_failure(first.run_id, ui.instance)
    )
    assert again.success and len(again.get_step_success_events()) == 1
    assert json.loads((data / "output/manifest.json").read_text())["as_of"] == "2025-03-10"
    assert ui.metadata("user_profiles")["as_of"] == "2025-03-10" and ui.unsynced() == set()


def retrain_job():
    return defs.resolve_job_def("retrain")
