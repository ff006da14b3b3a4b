import json
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path
from unittest.mock import ANY

import pandas as pd
import pytest

from conv_assets.audiences import write_scores
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.record import LISTS
from conv_assets.examples import write_network
from conv_assets.features import profiles
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.basics.days import day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import Settings
from conv_assets.publishing import (
    Blocked,
    History,
    delivery,
    in_service,
    previous_audience,
    publish,
    roll_back,
    withdraw_opt_outs,
)
from conv_assets.publishing.history import sweep
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES
from tests.operations.helpers import (
    KEY,
    build_all,
    build_results,
    digests,
    members,
    opt_out,
    shown,
    with_settings,
)
from tests.operations.write_sample import NETWORK


def numbers(project):
    return [run.number for run in History.read(project).runs]


def scores(project, path):
    with in_service(project) as served:
        write_scores(served, path)
    return pd.read_parquet(path)


def test_the_output_is_what_the_artifacts_hold(published):
    keys = (published.output / "audiences").children()
    stages = [stage for stage in STAGES.values() if stage.published]
    names = {f"{stage.name}/{key}" if stage.per_campaign else stage.name for stage in stages for key in keys}
    expected = {}
    for name in names:
        expected |= digests(published.data / published.store.get(name).folder.url("output"))
    assert shown(published.data) == expected | {"audiences.parquet": ANY}
    assert {"report.html", "evaluation.csv", f"audiences/{KEY}/google.csv", "response/id_churn.csv"} < set(
        expected
    )
    assert not (published.data / "output").is_symlink()


def test_publishing_again_changes_nothing(published):
    before = digests(published.data / "store/history"), (published.data / "output").stat().st_ino
    build_results(published)
    withdraw_opt_outs(published)
    assert not publish(published)["is_new"]
    assert (digests(published.data / "store/history"), (published.data / "output").stat().st_ino) == before


def test_a_lost_output_folder_comes_back(published, second_week):
    shutil.rmtree(published.data / "output")
    publish(published)
    assert shown(published.data) == shown(second_week)
    assert numbers(published) == [1, 2]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_linked_output_folder_keeps_its_link_and_the_users_files(
    ready, second_week, tmp_path, monkeypatch, can_exchange
):
    if not can_exchange:
        monkeypatch.setattr(delivery, "_exchange", lambda *_: False)
    output = ready.data / "output"
    output.symlink_to(output.rename(tmp_path / "elsewhere"))
    (output / "audiences/notes.txt").write_text("mine")
    (output / "manifest.json").unlink()
    shutil.copytree(output / "audiences" / KEY, output / "audiences/ended")
    publish(ready)
    assert output.is_symlink()
    assert (output / "audiences/notes.txt").read_text() == "mine"
    (output / "audiences/notes.txt").unlink()
    assert shown(ready.data) == shown(second_week)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "elsewhere"}


def test_last_week_is_the_published_one(published, first_week):
    changes = pd.read_csv(published.data / f"output/audiences/{KEY}/changes.csv", dtype=str)
    removed = set(changes.loc[changes["change"] == "removed", "user_id"])
    assert removed == set(members(first_week)) - set(members(published.data)) != set()
    roll_back(published)
    assert AudienceFacts.of(previous_audience(published, KEY, 10**6)).as_of == day_number(date(2025, 2, 24))


def test_a_run_records_its_inputs_settings_and_versions_but_no_secret(ready):
    secrets = '[crawl]\nproxy = "http://me:hunter2@127.0.0.1:9"\n[storage.options]\nsecret = "hunter2"\n'
    publish(with_settings(ready, secrets))
    facts = History.read(ready).in_service.facts
    logs = sorted((ready.data / "input/activity").iterdir())
    recorded = {file["name"]: file["rows"] for file in facts["inputs"]["activity"]["files"]}
    assert recorded == {f"activity/{path.name}": len(pd.read_parquet(path)) for path in logs}
    assert facts["settings"]["crawl"]["proxy"] == "http://127.0.0.1:9"
    assert facts["versions"]["pandas"] == pd.__version__
    assert not any(b"hunter2" in path.read_bytes() for path in (ready.data / "store").rglob("*.json"))


def test_rollback_restores_files_and_models(published, first_week, second_week, tmp_path):
    newer = scores(published, tmp_path / "s.parquet")
    roll_back(published)
    assert shown(published.data) == shown(first_week)
    write_scores(Project.open(first_week), tmp_path / "first.parquet")
    assert scores(published, tmp_path / "s.parquet").equals(pd.read_parquet(tmp_path / "first.parquet"))
    with pytest.raises(Blocked, match="run 2, which was rolled back"):
        publish(published)
    with pytest.raises(InputError, match="No run before run 1"):
        roll_back(published)
    roll_back(published, 2)
    assert shown(published.data) == shown(second_week)
    assert scores(published, tmp_path / "s.parquet").equals(newer)


def test_old_runs_go_with_their_files_but_last_week_stays(published):
    second = History.read(published).in_service.artifacts[f"audience/{KEY}"].folder
    for share in (0.1, 0.2):
        project = with_settings(published, f"share = {share}\n[publishing]\nkeep_runs = 2\n")
        build_results(project)
        publish(project)
    assert numbers(published) == [1, 3, 4]
    assert not second.exists()
    assert len(list((published.data / f"store/audience/{KEY}").rglob("google.csv"))) == 3


def test_kept_runs_share_their_pieces_and_keep_them_until_the_last_has_gone(published, monkeypatch, tmp_path):
    def stored():
        return {path.parent for path in (published.data / "store/profile_pieces").rglob("0.parquet")}

    def of_run(run):
        return {
            Path(each.folder.path)
            for name, each in run.artifacts.items()
            if name.startswith("profile_pieces/")
        }

    first, second = map(of_run, History.read(published).runs)
    assert len(first & second) >= 1
    before = scores(published, tmp_path / "s.parquet")
    project = with_settings(published, '[features]\nblocked_terms = ["nothing"]\n')
    graph.user_profiles(project)
    monkeypatch.setattr(profiles, "_cache", {})
    assert scores(project, tmp_path / "s.parquet").equals(before)
    assert stored() > first | second

    history = History.read(project)
    replace(history, runs=history.runs[1:]).write(project)
    sweep(project)
    assert stored() > second
    assert first - second and not (first - second) & stored()


def test_a_backfill_changes_only_its_campaigns(published, second_week):
    build_results(project := with_settings(published, "share = 0.1\n"))  # the others' stay unpublished
    build_results(project, [KEY])
    publish(project, backfill=[KEY])
    changed = {name for name, _ in shown(project.data).items() ^ shown(second_week).items()}
    assert {name.split("/")[1] for name in changed if name.startswith("audiences/")} == {KEY}
    build_results(project)
    with pytest.raises(
        Blocked, match="report: built on older data"
    ):  # it describes audiences that would not go out
        publish(project, backfill=[KEY], force=True)


def test_a_backfill_does_not_publish_an_unpublished_week(ready, first_week):
    with pytest.raises(Blocked, match=r"pooled_fit.* not in service"):
        publish(ready, backfill=[KEY], force=True)
    assert shown(ready.data) == shown(first_week)


@pytest.mark.parametrize(
    "name", [f"audience/{KEY}", f"merge_model/{KEY}", "report", "click_model", "id_churn", "incrementality"]
)
def test_weeks_are_never_mixed(ready, first_week, name):
    shutil.copy(first_week / "store" / name / "current.json", ready.data / "store" / name)
    with pytest.raises(Blocked, match="must not be mixed"):
        publish(ready, force=True)


def test_opt_outs_leave_every_file_and_stay_out_after_a_rollback(published, first_week):
    before = members(published.data)
    gone = [before[0], next(user for user in members(first_week) if user not in before)]
    uploads = (published.data / f"output/audiences/{KEY}/google.csv").read_text().count("\n")
    opt_out(published, gone + before[:10])
    withdraw_opt_outs(published)
    assert members(published.data) == before[10:]
    assert (published.data / f"output/audiences/{KEY}/google.csv").read_text().count("\n") < uploads
    assert numbers(published) == [1, 2]

    (published.data / "input/opt_outs.parquet").unlink()
    roll_back(published)
    assert members(published.data) == [u for u in members(first_week) if u not in gone + before[:10]]
    shown(published.data)
    for path in (published.data / "output/audiences").rglob("*.*"):
        named = [line for line in path.read_text().splitlines() if line.partition(",")[0] in gone]
        assert all(line.endswith(":-1") for line in named)


def test_an_ended_campaign_leaves_the_output_and_a_rollback_does_not_bring_it_back(published, second_week):
    path = published.data / "input/campaigns.csv"
    table = pd.read_csv(path)
    table.assign(end_date=table["campaign_id"].map({"cards-04": "2025-02-01"})).to_csv(path, index=False)
    read_table(published, "campaigns")
    graph.campaign_roster(published)
    build_results(published, [])
    publish(published, backfill=[KEY])
    assert not (published.data / "output/audiences/cards-04").exists()
    assert not list((published.data / "store").glob("*/cards-04/current.json"))
    assert not (published.data / "store/seed_set/cards-04").exists()
    roll_back(published)
    lists = {name: digest for name, digest in shown(second_week).items() if name.startswith("audiences/")}
    assert {
        name: digest for name, digest in shown(published.data).items() if name.startswith("audiences/")
    } == {name: digest for name, digest in lists.items() if "cards-04" not in name}


def test_another_example_starts_afresh(tmp_path, published):
    project = Project.open(published.data)
    write_network(replace(NETWORK, seed=1), project.data)
    build_all(project)
    publish(project, scheduled_for=date(2030, 1, 7))
    assert numbers(project) == [3]
    assert LISTS.rows(project)["example"].tolist() == [project.example()] * NETWORK.campaigns
    assert not any(name.endswith("changes.csv") for name in shown(project.data))
    assert (project.store.root / "evaluation").children() == (project.output / "audiences").children()


def test_a_newer_history_is_refused(published):
    path = published.data / "store/history/index.json"
    path.write_text(json.dumps({"format_version": 99, "written_by": "9.0"}))
    with pytest.raises(InputError, match=r"format version 99, written by conv-assets 9\.0"):
        scores(published, published.data / "s.parquet")


@pytest.mark.parametrize("storage", [{"output": "."}, {"store": "input/store"}, {"output": "store"}])
def test_locations_must_not_overlap(tmp_path, storage):
    with pytest.raises(InputError, match="a folder of its own"):
        Project.open(tmp_path, Settings.model_validate({"storage": storage}))


def test_xandr_removes_whom_only_a_rolled_back_run_added(published, first_week, second_week):
    roll_back(published)
    build_results(project := with_settings(published, "count = 1\n"))
    publish(project)
    lines = (project.data / f"output/audiences/{KEY}/xandr.txt").read_text().split()
    removed = {line.partition(",")[0] for line in lines if line.endswith(":-1")}
    assert removed == {*members(first_week), *members(second_week)} - set(members(project.data))
