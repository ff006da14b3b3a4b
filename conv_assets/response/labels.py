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
from conv_assets.response.past_signals import SignalSources, past_signals
from conv_assets.response.sample import TIME_FIELDS, LabelledRows, hash_fields
from conv_assets.roster import Roster
from conv_assets.seeds.attribution import DAY
from conv_assets.seeds.delays import HOURS, Delays

VALUES = "values.parquet"
_FOR_SIGNALS = ["user_id", "_key", "_day", "_campaign", "_clicked_at"]
_MATURE = 0.99
"""From this maturity on, a click's label is taken as final."""
LABEL_SETTINGS = ResponseSettings.model_fields.keys() - {"hash_bits", "max_conjunctions", "exploration"}


class LabelFacts(Facts):
    """The facts of `labelled_impressions`. The counts are of the whole period, before any sampling."""

    status: str
    rows: int
    impressions: int
    clicks: int
    clicks_without_impression: int
    converted_clicks: int
    conversions: int


def write_labelled_impressions(
    scope: Scope,
    ad_events: Log,
    people: People,
    opt_outs: Table,
    sources: SignalSources | None,
    roster: Roster,
    folder: Folder,
) -> LabelFacts:
    """Label the impressions of the last `response.history_days` or a little more, and write them to `folder`.

    `views.parquet` has the clicked impressions and a sample of the rest, for the click model. `clicks.parquet` has
    the clicks with their conversions, for the conversion model. With `sources`, each has a twin with its rows'
    signals. `rows.parquet` has the counts by campaign, and `values.parquet` the mean value of a conversion.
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
        has_clicks = len(sql.table("clicks")) > 0
        sources = sources if settings.user_signals and has_clicks else None
        users = _write_rows(sql, folder, names, _FOR_SIGNALS if sources else [])
        counts = _write_counts(sql, folder)
    if sources:
        _write_signals(scope, sources, users, roster, folder)
    status = "ok" if counts["clicks"] else f"The logs hold no clicks since {day_date(start)}."
    return LabelFacts(status=status, **counts)


def _write_rows(
    sql: duckdb.DuckDBPyConnection, folder: Folder, names: list[str], returned: list[str]
) -> dict[str, pa.Table]:
    """Write the views and the clicks from the tables of `joins.join`, with the fields `names`.

    Returns the columns `returned` of each file's rows, by "views" and "clicks". No id of a user is written.
    """
    columns = ["timestamp", *names, *(["user_id"] if returned else [])]
    selected_columns = ", ".join(f'"{name}"' for name in columns if name not in TIME_FIELDS)
    queries = {
        "views": f"""
            SELECT {selected_columns}, _campaign, _day, _key, _drawn AS _rate, _label, _clicked_at FROM (
                SELECT views.*, _drawn, _campaign, _visit NOT NULL AS _label, _clicked_at
                FROM views LEFT JOIN outcomes ON _key = _visit JOIN rules USING (campaign_id)
                JOIN drawn USING (campaign_id, _day)
            ) WHERE _sampled OR _label""",
        "clicks": f"""
            SELECT {selected_columns}, _campaign, _day, _key, _clicked_at, _post_click, _conversions FROM (
                SELECT views.*, _clicked_at, _conversions FROM views JOIN outcomes ON _key = _visit
                UNION ALL BY NAME
                SELECT clicks.*, _clicked_at, _conversions FROM clicks JOIN outcomes ON _id = _first
                ANTI JOIN matches USING (_id)
            ) JOIN rules USING (campaign_id)""",
    }
    kept = {}
    for name, query in queries.items():
        batches = sql.sql(query).to_arrow_reader(250_000)
        parts = [batches.schema.empty_table().select(returned)]
        schema = _hashed(batches.schema.empty_table(), names).schema
        with (
            folder.open(f"{name}.parquet", "wb") as file,
            pq.ParquetWriter(file, schema, use_dictionary=False, compression="zstd") as writer,
        ):
            for batch in batches:
                writer.write_table(_hashed(pa.table(batch), names))
                parts.append(pa.table(batch).select(returned))
        kept[name] = pa.concat_tables(parts)
    return kept


def _write_signals(
    scope: Scope, sources: SignalSources, users: dict[str, pa.Table], roster: Roster, folder: Folder
) -> None:
    """Write the signals of the rows in `users`, the result of `_write_rows`, and the affinity that they teach."""
    rows = pa.concat_tables(
        part.append_column("_is_view", [np.full(len(part), name == "views")]) for name, part in users.items()
    )
    campaigns = list(roster.campaigns.values())
    shares_data = np.array([campaign.settings(scope.settings.seeds).share_data for campaign in campaigns])
    campaign_ids = [campaign.id for campaign in campaigns]
    signals, affinity = past_signals(
        sources, rows, campaign_ids, shares_data, scope.settings.response.ignore_fields
    )
    affinity.write(folder)
    views = len(users["views"])
    folder.write_table(_signals_file("views"), pa.table(signals)[:views])
    folder.write_table(_signals_file("clicks"), pa.table(signals)[views:])


def _signals_file(name: str) -> str:
    return f"{name}_signals.parquet"


def _write_counts(sql: duckdb.DuckDBPyConnection, folder: Folder) -> dict[str, Any]:
    """Write the tables by campaign, and return the totals for the facts."""
    # A refund is a negative value. It lowers the mean, and is no further order.
    values = sql.sql("""
        SELECT campaign_id,
            greatest(sum(try_cast(value AS DECIMAL(30, 6)))::DOUBLE, 0) / count_if(value > 0) AS mean_value
        FROM responses WHERE event = 'conversion'
        GROUP BY 1 HAVING count_if(value > 0) > 0 ORDER BY 1
    """)
    folder.write_table(VALUES, values.to_arrow_table())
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
    return {"rows": len(counts), **totals}


def _hashed(rows: pa.Table, names: list[str]) -> pa.Table:
    """Return the hashed fields, and beside them the bookkeeping columns, whose names start with `_`."""
    return pa.table(
        hash_fields(rows, names) | {name: rows[name] for name in rows.column_names if name.startswith("_")}
    )


def _read(labelled: Artifact, name: str) -> tuple[LabelledRows, dict[str, np.ndarray]]:
    """Read the "views" or the "clicks" in order of day, and their bookkeeping columns in the same order."""
    table = labelled.folder.read_table(f"{name}.parquet")
    if _signals_file(name) in labelled.sizes:
        signals = labelled.folder.read_table(_signals_file(name))
        table = pa.table([*table.columns, *signals.columns], [*table.column_names, *signals.column_names])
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
    rows, bookkeeping = _read(labelled, "views")
    return replace(rows, rate=bookkeeping["_rate"])


def read_clicks(labelled: Artifact, roster: Roster, delays: Delays) -> LabelledRows:
    """Read the conversion model's rows from the artifact of `labelled_impressions`: a converted click is positive.

    A click's maturity is its campaign's curve of delays at the click's age.
    """
    rows, bookkeeping = _read(labelled, "clicks")
    age = delays.horizon - bookkeeping["_clicked_at"]
    maturity = np.ones(len(rows))
    campaigns = list(roster.campaigns.values())
    for position, selected in pd.Series(rows.campaign).groupby(rows.campaign).indices.items():
        maturity[selected] = np.interp(
            age[selected] / 3600, HOURS, delays.curve(campaigns[position].id, "click")
        )
    settled = (maturity >= _MATURE) | (age >= bookkeeping["_post_click"])
    return replace(rows, maturity=np.where(settled, 1.0, np.maximum(maturity, 1e-3)))
