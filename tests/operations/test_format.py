"""If this fails, stored data has changed its form. See "Format versions" in docs/operations.md."""

import shutil
import tarfile

import pandas as pd
import pytest
from scipy.special import expit

from conv_assets.audiences import write_scores
from conv_assets.examples import Simulation
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.folder import FORMAT_VERSION
from conv_assets.publishing import History, in_service, opt_in, publish, roll_back, withdraw_opt_outs
from conv_assets.report.explanation import explain_user
from tests.operations.helpers import build_all, members
from tests.operations.traces import files_naming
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
    for file in ("incrementality.csv", "promised.csv"):
        pd.testing.assert_frame_equal(
            *(pd.read_csv(tmp_path / folder / file) for folder in ("output", "next_output"))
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
