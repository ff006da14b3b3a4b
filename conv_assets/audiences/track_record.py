"""The track record: what each weekly run measured of each campaign, and what it advised. It names no user.

A report stores its own week's rows, and they enter the ledger when its run is put in service. Later reports pool them
with their own. A daily refresh adds no row, since it trains and tests nothing.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from conv_assets.project import Scope
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.ledger import Ledger
from conv_assets.project.store import Artifact, Folder

_FILE = "week.parquet"
_BANDS = pa.list_(pa.float64())
_SCHEMA = pa.schema(
    {
        "campaign_id": pa.string(),
        "as_of": pa.int64(),
        "population": pa.string(),
        "tested_from": pa.int64(),
        "model_converters": _BANDS,
        "rule_converters": _BANDS,
        "members": _BANDS,
        "listed_on": pa.int64(),
        "listed_converters": pa.int64(),
        "other_converters": pa.int64(),
        "forecast_error": pa.float64(),
        "has_leak": pa.bool_(),
        "is_proven": pa.bool_(),
        "suggested_share": pa.float64(),
        "suggests_cut": pa.bool_(),
        "broken_promise": pa.string(),
        "verdict": pa.string(),
        "verdict_summary": pa.string(),
    }
)
TRACK_RECORD = Ledger(
    "track_record",
    _SCHEMA.append(pa.field("run", pa.int64())),
    "the advice starts again from the latest week's evidence",
)


class Week(BaseModel):
    """One campaign's row for one weekly run. The lists have an entry for each band of `maths.shrinkage.EDGES`.

    Attributes:
        campaign_id: The campaign.
        as_of: The day that its models were trained as of.
        population: Stands for the goal, the horizon and who could be listed. Only weeks that agree in it are pooled.
        tested_from: The first day of the run's test, which lasts until `as_of`. None if nothing could be tested.
        model_converters: The test's converters, by where the served model ranked them.
        rule_converters: The same for the best simple rule.
        members: The fraction of each band that the run's list held. It is empty if that is not known.
        listed_on: The as-of day of the list before, whose results until `as_of` are the next two fields.
        listed_converters: The converters among those whom that list selected.
        other_converters: The converters among all others whom it could have selected.
        forecast_error: The relative error behind the interval of the run's forecast.
        has_leak: Whether the campaign had a likely leak, so that the week's figures may flatter.
        is_proven: Whether the advice was to spend, at the list's size or at a smaller one.
        suggested_share: The other size that the advice named, as a share of the eligible users.
        suggests_cut: Whether that size was smaller than the list.
        broken_promise: The sentence about a broken promise, if one limited the spending.
        verdict: The verdict of the campaign's control group, if it had one.
        verdict_summary: That verdict in words.
    """

    campaign_id: str
    as_of: int
    population: str = ""
    tested_from: int | None = None
    model_converters: list[float] = []
    rule_converters: list[float] = []
    members: list[float] = []
    listed_on: int | None = None
    listed_converters: int = 0
    other_converters: int = 0
    forecast_error: float | None = None
    has_leak: bool = False
    is_proven: bool = False
    suggested_share: float | None = None
    suggests_cut: bool = False
    broken_promise: str | None = None
    verdict: str | None = None
    verdict_summary: str | None = None


def _rows_before(scope: Scope, day: int) -> pd.DataFrame:
    rows = TRACK_RECORD.rows(scope)
    return rows[rows["as_of"] < day].sort_values(["campaign_id", "as_of"])


def read_weeks(scope: Scope, first_day: int, end_day: int) -> dict[str, list[Week]]:
    """Return the weeks from `first_day` to the day before `end_day`, by campaign id and oldest first."""
    rows = _rows_before(scope, end_day)
    weeks = defaultdict(list)
    for row in pa.Table.from_pandas(rows[rows["as_of"] >= first_day], _SCHEMA).to_pylist():
        weeks[row["campaign_id"]].append(Week.model_validate(row))
    return weeks


def forecast_errors(scope: Scope) -> dict[tuple[str, int], float]:
    """Return the `forecast_error` of the weeks that have one, by campaign id and as-of day."""
    rows = TRACK_RECORD.rows(scope).dropna(subset="forecast_error")
    return dict(
        zip(zip(rows["campaign_id"], rows["as_of"], strict=True), rows["forecast_error"], strict=True)
    )


def track_record_version(scope: Scope, end_day: int) -> str:
    """Return a fingerprint of the weeks before `end_day`, for cache keys. Publishing that day's run leaves it alone."""
    return fingerprint(_rows_before(scope, end_day).drop(columns="run").to_json(orient="values"))


def write_week(folder: Folder, weeks: Iterable[Week]) -> None:
    """Store the campaigns' rows for one run in the folder of its report."""
    folder.write_table(_FILE, pa.Table.from_pylist([dict(week) for week in weeks], _SCHEMA))


def record_week(scope: Scope, report: Artifact | None, run: int) -> None:
    """Add the rows of the run in service to the ledger, and delete those of later runs, which were rolled back.

    The caller holds the service lock. A report that is damaged, or that an earlier release wrote, adds no row.
    """
    stored = TRACK_RECORD.rows(scope)
    rows = stored[stored["run"] <= run]
    if report:
        with suppress(OSError, ValueError):
            rows = pd.concat([rows, report.folder.read_frame(_FILE).assign(run=run)])
    if len(rows) or len(stored):
        TRACK_RECORD.write(scope, rows.drop_duplicates(["campaign_id", "as_of"], keep="last"))
