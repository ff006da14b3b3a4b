"""conv-assets inside someone else's Dagster project."""

import shutil
from datetime import timedelta

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox

from conv_assets import InputError
from conv_assets.defs import ConvAssetsComponent, ConvAssetsResource, build_defs
from tests.defs.runs import sense


@dg.asset
def shop_events():
    return dg.MaterializeResult()


def names_in(defs):
    repository = defs.get_repository_def()
    things = *repository.get_all_jobs(), *repository.schedule_defs, *repository.sensor_defs
    return {each.name for each in things} - {"__ASSET_JOB", "default_automation_condition_sensor"}


def test_everything_has_the_prefix_and_no_executor_is_set(tmp_path):
    defs = build_defs(
        tmp_path, key_prefix="eu/ads", upstream={"activity": shop_events, "users": ["crm/people"]}
    )
    graph = defs.resolve_asset_graph()
    ours = {key for key in graph.get_all_asset_keys() if key.path[:2] == ["eu", "ads"]}
    assert graph.get_all_asset_keys() - ours == {dg.AssetKey("shop_events"), dg.AssetKey(["crm", "people"])}
    assert graph.get(dg.AssetKey(["eu", "ads", "activity"])).parent_keys == {dg.AssetKey("shop_events")}
    names = names_in(defs) | set(defs.resources) | {graph.get(key).group_name for key in ours}
    assert [name for name in names if not name.startswith("eu_ads_")] == []
    assert graph.get(dg.AssetKey(["eu", "ads", "audience"])).partitions_def.name == "eu_ads_campaign"
    assert defs.executor is None
    for name in ("audience", "report", "published_output"):
        policy = graph.get(dg.AssetKey(["eu", "ads", name])).freshness_policy
        assert policy.warn_window.to_timedelta() > timedelta(days=7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upstream": {"orders": "shop_events"}}, "'orders' is no input table"),
        ({"key_prefix": "my ads"}, "key_prefix"),
        ({"automation_condition": dg.AutomationCondition.eager()}, "upstream"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        build_defs("data", **options)


def test_the_component_gives_the_same_definitions():
    attributes = {
        "data": "audiences",
        "key_prefix": "ads",
        "upstream": {"activity": "shop_events"},
        "schedule": None,
    }
    yaml = attributes | {"automation_condition": "{{ dg.AutomationCondition.eager() }}"}
    with create_defs_folder_sandbox() as sandbox:
        contents = {"type": "conv_assets.defs.ConvAssetsComponent", "attributes": yaml}
        folder = sandbox.scaffold_component(ConvAssetsComponent, defs_yaml_contents=contents)
        with sandbox.load_component_and_build_defs(folder) as (_, defs):
            expected = build_defs(**attributes, automation_condition=dg.AutomationCondition.eager())
            assert names_in(defs) == names_in(expected) > {"ads_retrain_on_change"}
            assert set(defs.resolve_all_asset_keys()) == set(expected.resolve_all_asset_keys())
            assert defs.resources["ads_conv_assets"].data == str(sandbox.project_root.resolve() / "audiences")


def test_a_changed_upstream_is_read_and_then_trained_on_once(trained_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ADS_DATA", str(data := shutil.copytree(trained_folder, tmp_path / "data")))
    ours = build_defs(
        ConvAssetsResource(data=dg.EnvVar("ADS_DATA")),
        key_prefix="ads",
        upstream={"activity": "shop_events"},
        automation_condition=dg.AutomationCondition.eager(),
    )
    defs, activity = (
        dg.Definitions.merge(ours, dg.Definitions([shop_events])),
        dg.AssetKey(["ads", "activity"]),
    )
    instance, cursor = dg.DagsterInstance.ephemeral(), None
    job, sensor = (
        defs.resolve_implicit_global_asset_job_def(),
        defs.resolve_sensor_def("ads_retrain_on_change"),
    )

    def after_upstream():
        """What the daemon does: its tick, the run that this asks for, and the sensor's tick."""
        nonlocal cursor
        cursor = dg.evaluate_automation_conditions(defs, instance, cursor=cursor).cursor
        job.execute_in_process(instance=instance, asset_selection=[shop_events.key])
        tick = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = tick.cursor
        assert (tick.total_requested, tick.get_num_requested(activity)) == (1, 1)
        only = job.get_subset(asset_selection={activity}, asset_check_selection=set())
        only.execute_in_process(instance=instance, tags={"dagster/auto_materialize": "true"})
        return sense(sensor, instance)

    assert isinstance(sense(sensor, instance), dg.SkipReason)
    first = after_upstream()
    assert after_upstream().run_key == first.run_key
    (data / "input/activity/late.csv").write_text("user_id,timestamp,text\nu1,2025-03-01,tents\n")
    assert after_upstream().run_key != first.run_key
    assert isinstance(sense(defs.resolve_sensor_def("ads_deliver_changes"), instance), dg.SkipReason)
