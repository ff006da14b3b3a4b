"""The rows that both models learn from: labelled, with negatives sampled and fields hashed."""

from dataclasses import replace
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.tables.facts import LogFacts
from conv_assets.response.joins import join
from conv_assets.response.learning import TEST_DAYS, period_start
from conv_assets.response.sample import TIME_FIELDS, Sample, hash_fields
from conv_assets.roster import Roster
from conv_assets.seeds.attribution import DAY
from conv_assets.seeds.delays import HOURS, Delays

NAME = "labelled_impressions"
_CLICKS_MISSED = 20
"""A day on which this many clicks were due and none came has lost its click log."""
_MATURE = 0.99
LABEL_SETTINGS = ResponseSettings.model_fields.keys() - {"hash_bits", "max_conjunctions", "exploration"}


class LabelFacts(Facts):
    status: str
    rows: int
    days_without_click_log: int
    impressions: int
    clicks: int
    clicks_without_impression: int
    converted_clicks: int
    conversions: int


def write_labelled_impressions(scope: Scope, roster: Roster, folder: Folder) -> LabelFacts:
    """One row per impression, with its click and the conversions that followed.

    `views.parquet`: the clicked impressions and a sample of the rest. `clicks.parquet`: the clicked ones
    with their conversions. `rows.parquet`: counts by campaign.
    """
    settings = scope.settings.response
    end = min(roster.as_of, LogFacts.of(scope.store.get("ad_events")).last_day + 1)
    # The start moves only when a refit is due anyway.
    start = period_start(end - TEST_DAYS) - settings.history_days
    windows = [c.settings(scope.settings.seeds).post_click_days for c in roster.campaigns.values()]
    rules = {
        "campaign_id": [campaign.id for campaign in roster.campaigns.values()],
        "_campaign": np.arange(len(windows), dtype=np.int32),
        "_post_click": np.array(windows) * DAY,
    }
    with scope.sql() as sql:
        sql.register("rules", pa.table(rules))
        names = join(sql, scope, start, end)
        counts = _write(sql, folder, names)
    status = "ok" if counts["clicks"] else f"The logs hold no clicks since {day_date(start)}."
    return LabelFacts(status=status, **counts)


def _write(sql: duckdb.DuckDBPyConnection, folder: Folder, names: list[str]) -> dict[str, Any]:
    cells = ", ".join(f'"{name}"' for name in ("timestamp", *names) if name not in TIME_FIELDS)
    sql.execute(f"""
        CREATE TABLE lost_days AS
        WITH days AS (SELECT _day, sum(_views) AS views FROM rates GROUP BY 1)
        SELECT _day FROM days ANTI JOIN clicks USING (_day)
        WHERE views * (SELECT count(*) FROM matches) / (SELECT sum(views) FROM days) >= {_CLICKS_MISSED}
    """)
    queries = {
        "views": f"""
            SELECT {cells}, _campaign, _day, _key, _drawn AS _rate, _label FROM (
                SELECT views.*, _drawn, _campaign, _visit NOT NULL AS _label
                FROM views LEFT JOIN outcomes ON _key = _visit JOIN rules USING (campaign_id)
                JOIN drawn USING (campaign_id, _day) ANTI JOIN lost_days USING (_day)
            ) WHERE _sampled OR _label""",
        "clicks": f"""
            SELECT {cells}, _campaign, _day, _key, _clicked_at, _post_click, _conversions FROM (
                SELECT views.*, _clicked_at, _conversions FROM views JOIN outcomes ON _key = _visit
                UNION ALL BY NAME
                SELECT clicks.*, _clicked_at, _conversions FROM clicks JOIN outcomes ON _id = _first
                ANTI JOIN matches USING (_id)
            ) JOIN rules USING (campaign_id)""",
    }
    for name, query in queries.items():
        batches = sql.sql(query).to_arrow_reader(250_000)
        schema = _hashed(batches.schema.empty_table(), names).schema
        with (
            folder.open(f"{name}.parquet", "wb") as file,
            pq.ParquetWriter(file, schema, use_dictionary=False, compression="zstd") as writer,
        ):
            for batch in batches:
                writer.write_table(_hashed(pa.table(batch), names))
    counts = sql.sql("""
        SELECT campaign_id, coalesce(COLUMNS(* EXCLUDE campaign_id), 0)::BIGINT
        FROM (SELECT campaign_id, sum(_views) AS impressions FROM rates GROUP BY 1)
        FULL JOIN (
            SELECT campaign_id, count(*) AS clicks,
                count(*) FILTER (_view IS NULL) AS clicks_without_impression,
                count(*) FILTER (_conversions > 0) AS converted_clicks, sum(_conversions) AS conversions
            FROM visits JOIN outcomes ON _id = _first GROUP BY 1
        ) USING (campaign_id) ORDER BY 1
    """).df()
    folder.write_table(tables.ROWS, counts)
    totals = {name: int(total) for name, total in counts.drop(columns="campaign_id").sum().items()}
    return {
        "rows": len(counts),
        "days_without_click_log": len(sql.table("lost_days")),
        **totals,
    }


def _hashed(rows: pa.Table, names: list[str]) -> pa.Table:
    return pa.table(hash_fields(rows, names) | {n: rows[n] for n in rows.column_names if n.startswith("_")})


def _read(labelled: Artifact, name: str) -> tuple[Sample, dict[str, np.ndarray]]:
    table = labelled.folder.read_table(name)
    # As `np.lexsort` orders them, in a third of its time.
    order = np.argsort(table["_key"].to_numpy())
    order = order[np.argsort(table["_day"].to_numpy().astype(np.uint16)[order], kind="stable")]
    fields = {name: table[name].to_numpy()[order] for name in table.column_names}
    own = {name: fields.pop(name) for name in list(fields) if name.startswith("_")}
    label = own["_label"] if "_label" in own else own["_conversions"] > 0
    return replace(Sample.of(fields, label, own["_day"]), campaign=own["_campaign"]), own


def read_views(labelled: Artifact) -> Sample:
    rows, own = _read(labelled, "views.parquet")
    return replace(rows, rate=own["_rate"])


def read_clicks(labelled: Artifact, roster: Roster, delays: Delays) -> Sample:
    """A click's maturity is its campaign's curve of delays at the click's age."""
    rows, own = _read(labelled, "clicks.parquet")
    age, maturity = delays.horizon - own["_clicked_at"], np.ones(len(rows))
    campaigns = list(roster.campaigns.values())
    for position, at in pd.Series(rows.campaign).groupby(rows.campaign).indices.items():
        maturity[at] = np.interp(age[at] / 3600, HOURS, delays.curve(campaigns[position].id, "click"))
    settled = (maturity >= _MATURE) | (age >= own["_post_click"])
    return replace(rows, maturity=np.where(settled, 1.0, np.maximum(maturity, 1e-3)))
