"""If this fails, stored data has changed its form. See "Format versions" in docs/operations.md."""

import tarfile

import pandas as pd

from conv_assets.audiences import write_scores
from conv_assets.ingest import ingest_table
from conv_assets.project import Project
from conv_assets.publishing import in_service, withdraw_opt_outs
from tests.operations.helpers import members
from tests.operations.write_sample import SAMPLE


def test_a_folder_of_this_format_version_still_serves(tmp_path):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path, filter="data")
    with in_service(project := Project.open(tmp_path)) as served:
        write_scores(served, tmp_path / "now.parquet")
    now, then = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("now", "scores"))
    pd.testing.assert_frame_equal(now, then, rtol=1e-4)

    before = members(tmp_path)
    project.input.write_bytes("opt_outs.csv", f"user_id\n{before[0]}\n".encode())
    ingest_table(project, "opt_outs")
    withdraw_opt_outs(project)
    assert members(tmp_path) == before[1:]
