"""Two copies in a host that has real dbt assets, a `users` asset and an executor of its own. Needs the dbt group."""

import os
import shutil
import sys
from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import pytest

from conv_assets.defs import build_defs

dagster_dbt = pytest.importorskip("dagster_dbt")
REGIONS = {"north": "hash(user_id) % 2 = 0", "south": "hash(user_id) % 2 = 1"}
SETTINGS = '[[ingest.sources]]\ntable = "activity"\nfiles = "from_dbt/*.parquet"\n'


def write_host(home, example):
    """Each region's activity is a dbt model, which dbt-duckdb writes into that region's input folder."""
    (models := home / "shop/models").mkdir(parents=True)
    (home / "shop/dbt_project.yml").write_text(
        "name: shop\nprofile: shop\nflags:\n  send_anonymous_usage_stats: false\n"
    )
    output = f"type: duckdb, path: '{home}/shop.duckdb'"
    (home / "shop/profiles.yml").write_text(f"shop: {{target: dev, outputs: {{dev: {{{output}}}}}}}\n")
    (models / "events.sql").write_text(f"select * from read_parquet('{example}/input/activity/*.parquet')")
    for region, rule in REGIONS.items():
        shutil.copytree(example / "input", home / region / "input", ignore=shutil.ignore_patterns("activity"))
        (home / region / "input/from_dbt").mkdir()
        (home / region / "settings.toml").write_text(SETTINGS)
        config = f"materialized='external', location='{home}/{region}/input/from_dbt/events.parquet'"
        (models / f"{region}_events.sql").write_text(
            f"{{{{ config({config}) }}}} select * from {{{{ ref('events') }}}} where {rule}"
        )


def host():
    """Also loaded by the host's executor, in a process for each step."""
    home = Path(os.environ["HOST_HOME"])
    dbt = dagster_dbt.DbtCliResource(
        str(home / "shop"), dbt_executable=str(Path(sys.executable).with_name("dbt"))
    )
    if not (manifest := home / "shop/target/manifest.json").exists():
        dbt.cli(["parse"], target_path=manifest.parent).wait()

    @dagster_dbt.dbt_assets(manifest=manifest)
    def shop(context: dg.AssetExecutionContext, dbt: dagster_dbt.DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    @dg.asset
    def users():
        return dg.MaterializeResult(metadata={"whose": "the host's"})

    lists = dg.define_asset_job("lists", ["south/audience"])
    own = dg.Definitions(
        [shop, users],
        jobs=[dg.define_asset_job("load", [shop, users]), lists],
        resources={"dbt": dbt},
        executor=dg.multiprocess_executor.configured({"max_concurrent": 1}),
    )
    copies = (
        build_defs(home / each, key_prefix=each, upstream={"activity": f"{each}_events"}) for each in REGIONS
    )
    return dg.Definitions.merge(own, *copies)


def host_job(name):
    return host().resolve_job_def(name)


def test_two_copies_reach_their_audiences_beside_dbt(trained_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_HOME", str(tmp_path))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    write_host(tmp_path, trained_folder)
    dg.Definitions.validate_loadable(defs := host())
    assert dg.AssetKey("events") in dg.AssetSelection.assets(["north", "audience"]).upstream().resolve(
        defs.resolve_asset_graph()
    )
    with dg.instance_for_test() as instance:
        assert defs.resolve_job_def("load").execute_in_process(instance=instance).success
        for region, rule in REGIONS.items():
            with dg.build_schedule_context(
                instance, pd.Timestamp("2025-03-03 06:00Z").to_pydatetime()
            ) as tick:
                request = defs.resolve_schedule_def(f"{region}_weekly_retraining")(tick)
            job = defs.resolve_job_def(f"{region}_retrain")
            assert job.execute_in_process(request.run_config, instance, tags=request.tags).success
            listed = pd.read_parquet(tmp_path / region / "output/audiences.parquet")
            active = duckdb.sql(
                f"SELECT user_id FROM '{trained_folder}/input/activity/*.parquet' WHERE {rule}"
            ).df()
            assert listed["user_id"].isin(active["user_id"]).mean() > 0.8
            assert instance.get_materialized_partitions(dg.AssetKey([region, "audience"])) == set(
                listed["campaign_id"]
            )
        assert instance.get_dynamic_partitions("campaign") == []
        own = instance.get_latest_materialization_event(dg.AssetKey("users")).asset_materialization
        assert own.metadata["whose"].value == "the host's"

        (tmp_path / "south/settings.toml").write_text(f"{SETTINGS}[audience]\ncount = 7\n")
        job = dg.build_reconstructable_job("tests.defs.test_dbt_host", "host_job", ("lists",))
        with dg.execute_job(job, instance, tags={"dagster/partition": "cards-04"}) as result:
            assert any("multiprocess executor" in (event.message or "") for event in result.all_events)
        latest = instance.get_latest_materialization_event(
            dg.AssetKey(["south", "audience"])
        ).asset_materialization
        assert (latest.partition, latest.metadata["dagster/row_count"].value) == ("cards-04", 7)
