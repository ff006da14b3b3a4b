"""Tables in memory to scores, evaluation and audiences: the pipeline for a notebook, with no data folder to keep."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from conv_assets.audiences import write_scores
from conv_assets.audiences.table import FILE, write_audience_table
from conv_assets.ingest import check_tables
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import parse_day
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import Settings, describe_faults
from conv_assets.project.store import Folder
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.runner import Runner
from conv_assets.stages.shortcuts import build, check_settings, read_input

Table = Any
"""A pandas or Polars DataFrame, an Arrow table, or anything else that `pyarrow.table` takes."""
_FOLDER_SETTINGS = {"storage", "publishing", "destinations"}


@dataclass(frozen=True)
class Result:
    """What `fit` learned. It lives in a temporary folder, which is removed when this object is."""

    project: Project
    campaigns: list[Campaign]
    _folder: tempfile.TemporaryDirectory

    def scores(self, model: str | None = None) -> pd.DataFrame:
        """Return `user_id, campaign_id, score, eligible`, as `conv-assets score` writes them.

        A score is the probability of converting within `horizon_days` of the as-of day.
        Every profiled user has a row for every active campaign, but for opt-outs and those without consent. `model`
        names another model than the served one, as `conv-assets score --model` does.
        """
        out = self.project.data / "scores.parquet"
        write_scores(self.project, out, model)
        return pd.read_parquet(out)

    def evaluation(self) -> pd.DataFrame:
        """Return the rows of `evaluation.csv`: each model's and rule's AUC on each campaign, with its 95% interval."""
        evaluations = (self.project.store.get(f"evaluation/{campaign.key}") for campaign in self.campaigns)
        return pd.concat(
            [artifact.folder.read_frame(tables.ROWS) for artifact in evaluations], ignore_index=True
        )

    def audiences(self) -> pd.DataFrame:
        """Return the rows of `audiences.parquet`: `as_of, campaign_id, user_id, score, rank, group`."""
        folder = Folder.at(str(self.project.data))
        audiences = [artifact for artifact, _ in Runner(self.project).build(graph.audience).artifacts]
        write_audience_table(folder, audiences, {campaign.key: campaign.id for campaign in self.campaigns})
        return folder.read_frame(FILE)


def _write(folder: Path, name: str, table: Table) -> None:
    try:
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=None if any(table.index.names) else False)
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table with one type in each column: {error}") from None


def _settings(given: Mapping[str, Any]) -> Settings:
    if unused := sorted(_FOLDER_SETTINGS & given.keys()):
        raise InputError(f"settings: {unused[0]} is for a data folder. `fit` stores and publishes nothing.")
    try:
        return Settings.model_validate(dict(given))
    except ValidationError as error:
        raise InputError(f"settings: {describe_faults(error)}") from None


def _as_of(given: date | str | None) -> date | None:
    """Parse the as-of day. A timestamp counts by its day."""
    try:
        return None if given is None else parse_day(re.sub(r" \d\d:.*", "", str(given)).strip())
    except InputError as error:
        raise InputError(f"as_of: {error}") from None


def fit(
    *,
    activity: Table,
    ad_events: Table | None = None,
    creatives: Table | None = None,
    campaigns: Table | None = None,
    users: Table | None = None,
    identities: Table | None = None,
    opt_outs: Table | None = None,
    as_of: date | str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Train and evaluate every campaign's models, as `conv-assets run` does on the same tables saved as files.

    The tables have the columns of the input files. Conversions come from `ad_events`, or from goals in `campaigns`.
    Only events before `as_of` are used; by default it is the day after the logs end. `settings` is `settings.toml` as
    a dictionary, such as `{"seeds": {"horizon_days": 14}}`.

    Raises `InputError` for whatever `conv-assets check` would call an error.
    """
    day = _as_of(as_of)
    checked = _settings(settings or {})
    folder = tempfile.TemporaryDirectory(prefix="conv-assets-fit-")
    try:
        source = Path(folder.name, "input")
        source.mkdir()
        given = {"activity": activity, "ad_events": ad_events, "creatives": creatives}
        given |= {"campaigns": campaigns, "users": users, "identities": identities, "opt_outs": opt_outs}
        for name, table in given.items():
            if table is not None:
                _write(source, name, table)
        project = Project.open(folder.name, checked)
        read_input(project)
        findings = check_tables(project).findings
        if errors := [
            finding.message for finding in findings if not finding.passed and finding.severity == "error"
        ]:
            raise InputError(" ".join(errors))
        check_settings(project, day)
        build(project, graph.audience.inputs, day)
        return Result(project, read_roster(project).active, folder)
    except BaseException:
        folder.cleanup()
        raise
