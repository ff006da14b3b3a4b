"""If this fails, stored data has changed its form. See "Format versions" in docs/operations.md."""

import shutil
import tarfile

import pandas as pd
import pytest
from scipy.special import expit

from conv_assets.audiences import write_scores
from conv_assets.basics.errors import InputError
from conv_assets.examples import Simulation
from conv_assets.explanation import explain_user
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.publishing import History, in_service, publish, roll_back, withdraw_opt_outs
from conv_assets.store.folder import FORMAT_VERSION
from tests.operations.helpers import build_all, members
from tests.operations.write_sample import NETWORK, SAMPLE


def unpacked(folder, version):
    with tarfile.open(SAMPLE.with_name(f"format_{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Project.open(folder)


def served_scores(project):
    with in_service(project) as served:
        write_scores(served, project.data / "now.parquet")
    return pd.read_parquet(project.data / "now.parquet")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_version_still_serves(tmp_path, version):
    project, then = unpacked(tmp_path, version), pd.read_parquet(tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(served_scores(project), then, rtol=1e-4)
    with in_service(project) as served:
        (explained,) = explain_user(served, then.at[0, "user_id"], then.at[0, "campaign_id"])
    assert expit(explained.features["total"].sum()) == pytest.approx(then.at[0, "score"], rel=1e-3)

    before = members(tmp_path)
    project.input.write_bytes("opt_outs.csv", f"user_id\n{before[0]}\n".encode())
    read_table(project, "opt_outs")
    withdraw_opt_outs(project)
    assert members(tmp_path) == before[1:]


def test_a_folder_of_the_first_release_runs_on_and_rolls_back_to_its_old_scores(tmp_path):
    project, then = unpacked(tmp_path, 1), pd.read_parquet(tmp_path / "scores.parquet")
    before = members(tmp_path)
    with (
        in_service(project) as served,
        pytest.raises(InputError, match="earlier release, which had no trees"),
    ):
        write_scores(served, tmp_path / "now.parquet", "trees")
    shutil.rmtree(tmp_path / "input", ignore_errors=True)
    Simulation(NETWORK).write(tmp_path / "input")
    build_all(project)
    publish(project, force=True)  # today's simulation draws other logs than that release's did
    assert [run.facts["versions"]["conv-assets"] for run in History.read(project).runs][-2] == "0.1.0"
    assert members(tmp_path) != before
    roll_back(project)
    pd.testing.assert_frame_equal(served_scores(project), then, rtol=1e-4)
    assert members(tmp_path) == before
