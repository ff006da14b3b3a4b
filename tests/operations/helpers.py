"""Running the pipeline, and reading the output folder as an outside script would."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd

from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.stages import Runner, RunOptions
from conv_assets.stages.graph import STAGES, leading_to

SETTINGS = '[audience]\ndestinations = ["google", "xandr"]\nxandr_external_ids = true\n'
KEY = "camping-01"
_TRAINING = {stage.name for stage in leading_to(["evaluation", "response_evaluation", "id_churn"])}
RESULTS = frozenset(STAGES.keys() - _TRAINING)
"""The stages after training, up to the report."""


def build_all(project, as_of=None):
    Runner(project, RunOptions(as_of=as_of)).run()


def build_results(project, keys=None):
    """With `keys`, as a backfill of those campaigns builds them."""
    wanted = RESULTS if keys is None else RESULTS - {"user_signals"}
    Runner(project, RunOptions(wanted, keys)).run()


def copy_of(folder, target):
    return Project.open(shutil.copytree(folder, target))


def with_settings(project, lines):
    """`lines` continue the `[audience]` table."""
    (project.data / "settings.toml").write_text(SETTINGS + lines)
    return Project.open(project.data)


def digests(folder: Path):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p.relative_to(folder).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def shown(data):
    """The published files' digests, which must be exactly those of the manifest."""
    files = digests(data / "output")
    del files["manifest.json"]
    assert files == json.loads((data / "output/manifest.json").read_text())["files"]
    return files


def members(data, key=KEY):
    return pd.read_csv(data / f"output/audiences/{key}/audience.csv", dtype=str)["user_id"].tolist()


def opt_out(project, user_ids):
    path = project.data / "input/opt_outs.parquet"
    pd.DataFrame({"user_id": [*pd.read_parquet(path)["user_id"], *user_ids]}).to_parquet(path)
    read_table(project, "opt_outs")


def replace_table(project, name, **columns):
    for path in (project.data / "input").glob(f"{name}.*"):
        path.unlink()
    pd.DataFrame(columns).to_csv(project.data / f"input/{name}.csv", index=False)
    read_table(project, name)
