"""The rows that both models learn from: labelled, with negatives sampled and fields hashed."""

from dataclasses import replace
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Log, Table
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.response.joins import join
from conv_assets.response.learning import TEST_DAYS, period_start
from conv_assets.response.sample import TIME_FIELDS, LabelledRows, hash_fields
from conv_assets.roster import Roster
from conv_assets.seeds.attribution import DAY
from conv_assets.seeds.delays import HOURS, Delays

_CLICKS_MISSED = 20
"""A day on which this many clicks were due and none came has lost its click log."""
_MATURE = 0.99
"""From this maturity on, a click's label is taken as final."""
LABEL_SETTINGS = ResponseSettings.model_fields.keys() - {"hash_bits", "max_conjunctions", "exploration"}


class LabelFacts(Facts):
    """The facts of `labelled_impressions`. The counts are of the whole period, before any sampling."""

    status: str
    rows: int
    days_without_click_log: int
    impressions: int
    clicks: int
    clicks_without_impression: int
    converted_clicks: int
    conversions: int


def write_labelled_impressions(
    scope: Scope, ad_events: Log, people: People, opt_outs: Table, roster: Roster, folder: Folder
) -> LabelFacts:
    """Label the impressions of the last `response.history_days` or a little more, and write three files.

    `views.parquet` has the clicked impressions and a sample of the rest, for the click model. `clicks.parquet` has
    the clicks with their conversions, for the conversion model. `rows.parquet` has the counts by campaign.
    """
    settings = scope.settings.response
    end = min(roster.as_of, ad_events.facts.last_day + 1)
    # The start moves only when a refit is due anyway.
    start = period_start(end - TEST_DAYS) - settings.history_days
    windows = [
        campaign.settings(scope.settings.seeds).post_click_days for campaign in roster.campaigns.values()
    ]
    rules = {
        "campaign_id": [campaign.id for campaign in roster.campaigns.values()],
        "_campaign": np.arange(len(windows), dtype=np.int32),
        "_post_click": np.array(windows) * DAY,
    }
    with scope.sql() as sql:
        sql.register("rules", pa.table(rules))
        names = join(sql, ad_events, people, opt_outs, settings, start, end)
        counts = _write(sql, folder, names)
    status = "ok" if counts["clicks"] else f"The logs hold no clicks since {day_date(start)}."
    return LabelFacts(status=status, **counts)


def _write(sql: duckdb.DuckDBPyConnection, folder: Folder, names: list[str]) -> dict[str, Any]:
    """Write the files from the tables of `joins.join`, with the fields `names`. Returns the counts for the facts."""
    selected_columns = ", ".join(f'"{name}"' for name in ("timestamp", *names) if name not in TIME_FIELDS)
    sql.execute(f"""
        CREATE TABLE lost_days AS
        WITH days AS (SELECT _day, sum(_views) AS views FROM rates GROUP BY 1)
        SELECT _day FROM days ANTI JOIN clicks USING (_day)
        WHERE views * (SELECT count(*) FROM matches) / (SELECT sum(views) FROM days) >= {_CLICKS_MISSED}
    """)
    queries = {
        "views": f"""
            SELECT {selected_columns}, _campaign, _day, _key, _drawn AS _rate, _label FROM (
                SELECT views.*, _drawn, _campaign, _visit NOT NULL AS _label
                FROM views LEFT JOIN outcomes ON _key = _visit JOIN rules USING (campaign_id)
                JOIN drawn USING (campaign_id, _day) ANTI JOIN lost_days USING (_day)
            ) WHERE _sampled OR _label""",
        "clicks": f"""
            SELECT {selected_columns}, _campaign, _day, _key, _clicked_at, _post_click, _conversions FROM (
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
    """Return the hashed fields, and beside them the bookkeeping columns, whose names start with `_`."""
    return pa.table(
        hash_fields(rows, names) | {name: rows[name] for name in rows.column_names if name.startswith("_")}
    )


def _read(labelled: Artifact, name: str) -> tuple[LabelledRows, dict[str, np.ndarray]]:
    """Read a file's rows in order of day, and its bookkeeping columns in the same order."""
    table = labelled.folder.read_table(name)
    # By day and then by key, as `np.lexsort` would order them, in a third of its time.
    order = np.argsort(table["_key"].to_numpy())
    order = order[np.argsort(table["_day"].to_numpy().astype(np.uint16)[order], kind="stable")]
    fields = {name: table[name].to_numpy()[order] for name in table.column_names}
    bookkeeping = {name: fields.pop(name) for name in list(fields) if name.startswith("_")}
    label = bookkeeping["_label"] if "_label" in bookkeeping else bookkeeping["_conversions"] > 0
    return replace(
        LabelledRows.of(fields, label, bookkeeping["_day"]), campaign=bookkeeping["_campaign"]
    ), bookkeeping


def read_views(labelled: Artifact) -> LabelledRows:
    """Read the click model's rows from the artifact of `labelled_impressions`: a clicked view is positive."""
    rows, bookkeeping = _read(labelled, "views.parquet")
    return replace(rows, rate=bookkeeping["_rate"])


def read_clicks(labelled: Artifact, roster: Roster, delays: Delays) -> LabelledRows:
    """Read the conversion model's rows from the artifact of `labelled_impressions`: a converted click is positive.

    A click's maturity is its campaign's curve of delays at the click's age.
    """
    rows, bookkeeping = _read(labelled, "clicks.parquet")
    age = delays.horizon - bookkeeping["_clicked_at"]
    maturity = np.ones(len(rows))
    campaigns = list(roster.campaigns.values())
    for position, selected in pd.Series(rows.campaign).groupby(rows.campaign).indices.items():
        maturity[selected] = np.interp(
            age[selected] / 3600, HOURS, delays.curve(campaigns[position].id, "click")
        )
    settled = (maturity >= _MATURE) | (age >= bookkeeping["_post_click"])
    return replace(rows, maturity=np.where(settled, 1.0, np.maximum(maturity, 1e-3)))
