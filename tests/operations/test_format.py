"""Data folders that earlier releases wrote. If this fails, stored data has changed its form.

Raise `FORMAT_VERSION`, add a conversion to `project/store/upgrades/`, and write a new sample with `write_sample`.
"""

import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from conv_assets.audiences import write_scores
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.examples import Simulation
from conv_assets.features.arrays import Lists
from conv_assets.features.excerpt import Excerpt
from conv_assets.features.packed import Packed
from conv_assets.ingest import read_table
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import uniform
from conv_assets.project.store.folder import FORMAT_VERSION
from conv_assets.project.store.upgrades.records import upgrade_pointer
from conv_assets.publishing import History, in_service, opt_in, publish, roll_back, withdraw_opt_outs
from conv_assets.publishing.privacy.erasure import erase
from conv_assets.report.explanation import explain_user
from tests.operations.helpers import build_all, members
from tests.operations.traces import files_naming
from tests.operations.write_sample import NETWORK, SAMPLE


def unpacked(folder, version):
    with tarfile.open(SAMPLE.with_name(f"format_{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Project.open(folder)


def read_scores(path):
    """The samples hold no logs, which the column `eligible` needs."""
    return pd.read_parquet(path, columns=["user_id", "campaign_id", "score"])


def served_scores(project):
    with in_service(project) as served:
        write_scores(served, project.data / "now.parquet")
    return read_scores(project.data / "now.parquet")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_version_still_serves(tmp_path, version):
    project, then = unpacked(tmp_path, version), read_scores(tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(served_scores(project), then, rtol=1e-4)
    with in_service(project) as served:
        (explained,) = explain_user(served, then.at[0, "user_id"], then.at[0, "campaign_id"])
    assert expit(explained.features["total"].sum()) == pytest.approx(then.at[0, "score"], rel=1e-3)

    before = members(tmp_path)
    project.input.write_bytes("opt_outs.csv", f"user_id\n{before[0]}\n".encode())
    read_table(project, "opt_outs")
    withdraw_opt_outs(project)
    assert members(tmp_path) == before[1:]


def run_on(project):
    """Publish a new run from fresh logs. It is forced, since today's simulation draws other logs than the sample's."""
    shutil.rmtree(project.data / "input", ignore_errors=True)
    Simulation(NETWORK).write(project.data / "input")
    build_all(project)
    publish(project, force=True)


def served_artifacts(project):
    return History.read(project).in_service.artifacts


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_folder_runs_on_and_rolls_back_to_its_old_scores(tmp_path, version):
    project, then = unpacked(tmp_path, version), read_scores(tmp_path / "scores.parquet")
    before, old_run = members(tmp_path), History.read(project).in_service
    run_on(project)
    assert History.read(project).runs[-2].facts["versions"] == old_run.facts["versions"]
    assert served_artifacts(project)["pooled_fit"].id != old_run.artifacts["pooled_fit"].id
    assert version == 2 or members(tmp_path) != before
    roll_back(project)
    assert History.read(project).serving == old_run.number
    pd.testing.assert_frame_equal(served_scores(project), then, rtol=1e-4)
    assert members(tmp_path) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_user_is_erased_from_an_old_run_and_the_others_keep_their_scores(tmp_path, version):
    project, then = unpacked(tmp_path, version), read_scores(tmp_path / "scores.parquet")
    before = members(tmp_path)
    erased = before[0]
    assert erase(project, [erased]).ids == 1
    assert not files_naming(tmp_path / "store", [erased]) and not files_naming(tmp_path / "output", [erased])
    others = then[then["user_id"] != erased].reset_index(drop=True)
    pd.testing.assert_frame_equal(served_scores(project), others, rtol=1e-4)

    run_on(project)
    roll_back(project)
    pd.testing.assert_frame_equal(served_scores(project), others, rtol=1e-4)
    assert members(tmp_path) == [user_id for user_id in before if user_id != erased]


@pytest.mark.parametrize("version", [1, 2])
def test_reading_an_old_folder_changes_none_of_its_files(tmp_path, version):
    """So a kill cannot interrupt an upgrade, and no reader can see half of one."""
    project = unpacked(tmp_path, version)
    store = project.store.root
    before = {file: store.digest(file) for file in store.files()}
    with in_service(project) as served:
        write_scores(served, tmp_path / "now.parquet")
        explain_user(served, members(tmp_path)[0])
    assert {file: store.digest(file) for file in store.files()} == before


def test_a_model_that_the_first_release_lacked_is_refused(tmp_path):
    with (
        in_service(unpacked(tmp_path, 1)) as served,
        pytest.raises(InputError, match="earlier release, which had no trees"),
    ):
        write_scores(served, tmp_path / "now.parquet", "trees")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("evaluation/camping-01", "held_out.parquet"),
        ("response_evaluation", "rows.parquet"),
        ("opt_outs", "digests.parquet"),
    ],
)
def test_tables_of_the_first_release_are_read_with_the_columns_of_today(tmp_path, name, file):
    old, new = (
        served_artifacts(unpacked(tmp_path / str(version), version))[name].folder.read_table(file)
        for version in (1, FORMAT_VERSION)
    )
    assert set(old.column_names) == set(new.column_names)


def test_shards_of_the_first_release_keep_only_features_and_pack_large_numbers(tmp_path):
    folder = served_artifacts(unpacked(tmp_path, 1))["user_profiles"].folder
    features = folder.read_arrays("columns.arrow")["columns"] * np.int32(2000)
    features[::3] = -1
    features = features.clip(-1)
    folder.write_arrays("columns.arrow", {"columns": features})
    days, _ = Excerpt(folder).read(0)
    cells = folder.read_table("days/0.parquet")["terms"].to_pylist()
    by_row = [features[np.frombuffer(cell, np.int32)] for cell in cells]
    by_row = [row[row >= 0] for row in by_row]
    expected = Packed.of(Lists(np.cumsum([0, *map(len, by_row)]), np.concatenate(by_row)))
    assert len(expected.units) > sum(map(len, by_row))  # some numbers need two units
    np.testing.assert_array_equal(days.offsets, expected.offsets)
    np.testing.assert_array_equal(days.terms, expected.units)
    assert set(days.counts_from) == {ALWAYS} and set(days.counts_until) == {NEVER}


def test_an_audience_of_the_first_release_gets_a_control_share_that_fits_its_lists(tmp_path):
    """The run's settings say 0, as after another campaign's backfill."""
    project = unpacked(tmp_path, 1)
    folder = project.store.get("audience/camping-01").folder
    users = folder.read_frame("rows.parquet")
    draws = uniform(users["user_id"], "control camping-01")
    is_control = draws < np.median(draws)
    folder.write_table("rows.parquet", users[~is_control])
    folder.write_table("control.parquet", users[is_control])
    (path,) = tmp_path.glob("store/history/1-*.json")
    record = json.loads(path.read_text())
    record["artifacts"]["audience/camping-01"]["meta"]["control"] = int(is_control.sum())
    path.write_text(json.dumps(record))

    facts = {
        facts.campaign_id: facts
        for facts in map(AudienceFacts.of, History.read(project).in_service.audiences)
    }
    np.testing.assert_array_equal(draws < facts["camping-01"].control_share, is_control)
    assert facts["insurance-02"].control_share == 0


def test_pointers_of_the_first_release_are_completed_or_discarded(tmp_path):
    root = unpacked(tmp_path, 1).store.root
    pointer = (root / "audience/camping-01").read_record("current.json")
    assert upgrade_pointer(root, "audience/camping-01", pointer)["meta"]["campaign_id"] == "camping-01"
    assert upgrade_pointer(root, "evidence/camping-01", pointer) is None
    week = pointer | {"meta": {"rows": 5, "first_day": 1, "last_day": 7}}
    assert upgrade_pointer(root, "activity_weeks/1", week)["meta"]["rows_by_day"] == {7: 5}


def test_the_ledgers_of_release_0_2_0_open_whole_and_lose_their_plain_ids(tmp_path):
    """That release ran twice on simulated users, and its next run on this input wrote `next_output/`.

    The first two weeks' files are gone, as are the rows of the opt-outs u001 and u020 and of u005, who declined.
    """
    shutil.unpack_archive(SAMPLE.with_name("format_2_with_ledgers.tar.xz"), tmp_path, filter="data")
    project, everyone = Project.open(tmp_path), [f"u{number:03}" for number in range(120)]
    assert files_naming(tmp_path / "store/ledgers", everyone)
    withdraw_opt_outs(project)
    assert not files_naming(tmp_path / "store/ledgers", [*everyone, "p1@shop.example"])

    build_all(project)
    publish(project)
    given_only_with_a_verdict = ["added_conversions", "added_revenue"]
    for file in ("incrementality.csv", "promised.csv"):
        then = pd.read_csv(tmp_path / "next_output" / file).drop(
            columns=given_only_with_a_verdict, errors="ignore"
        )
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "output" / file)[then.columns], then)
    assert (
        pd.read_csv(tmp_path / "output/incrementality.csv")[given_only_with_a_verdict].isna().all(axis=None)
    )
    now, then = (
        pd.read_parquet(tmp_path / folder / "audiences.parquet") for folder in ("output", "next_output")
    )
    assert set(now[["campaign_id", "user_id", "group"]].itertuples(index=False)) == set(
        then[["campaign_id", "user_id", "group"]].itertuples(index=False)
    )
    assert {"u001", "u002", "u005", "u020"}.isdisjoint(now["user_id"])

    assert opt_in(project, ["u020"]) == 1  # converted on boots in the first week
    build_all(project)
    publish(project)
    assert pd.read_parquet(tmp_path / "output/audiences.parquet").query("user_id == 'u020'")[
        "campaign_id"
    ].tolist() == ["tents"]
