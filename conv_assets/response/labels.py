"""Clicks joined to impressions and conversions to clicks, with negatives sampled and fields hashed."""

from dataclasses import replace
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets import tables
from conv_assets.ingest.columns import plain_name
from conv_assets.project import Project
from conv_assets.response.learning import TEST_DAYS, period_start
from conv_assets.response.sample import TIME_FIELDS, Sample, hash_fields
from conv_assets.roster import Roster, read_roster
from conv_assets.seeds.attribution import DAY
from conv_assets.seeds.delays import HOURS, Delays
from conv_assets.store import Artifact, Folder

NAME = "labelled_impressions"
_IDS = ("campaign_id", "creative_id", "advertiser_id", "user_id")
_NOT_FIELDS = {"timestamp", "event", "impression_id", "conversion_id", "value"}
_CONTACT = {"email", "email_address", "phone", "phone_number", "device_id"}
_CLOCK_SKEW_SECONDS = 300
_CLICKS_MISSED = 20
"""A day on which this many clicks were due and none came has lost its click log."""
_MATURE = 0.99

_JOINS = """
CREATE VIEW events AS
SELECT *, epoch_us(timestamp) / 1e6 AS _t, (epoch_us(timestamp) // 86400000000)::INT AS _day,
    CASE WHEN impression_id IS NULL THEN hash(user_id, timestamp, {columns})
        ELSE hash(hash(campaign_id, creative_id, user_id, impression_id, _day)) END AS _key
FROM ad_events ANTI JOIN opt_outs USING (user_id)
WHERE timestamp >= make_timestamp({start}) AND timestamp < make_timestamp({end});

CREATE TABLE responses AS
SELECT *, hash(hash(timestamp, {columns}), _key) AS _id
FROM events WHERE event <> 'view';
CREATE VIEW clicks AS FROM responses WHERE event = 'click';

CREATE TABLE rates AS
SELECT campaign_id, _day, count(*) AS _views,
    least(1, greatest({rate}, {fewest} / count(*) OVER (PARTITION BY _day) / count(*)))::DOUBLE AS _rate
FROM events WHERE event = 'view' GROUP BY campaign_id, _day;

-- The sampled views and those that a click may belong to.
CREATE TABLE views AS
SELECT *, _key / 2 ** 64 < _rate AS _sampled FROM events JOIN rates USING (campaign_id, _day)
WHERE event = 'view' AND (_sampled {or_by_user} OR hash(campaign_id, impression_id) IN (
    SELECT hash(campaign_id, impression_id) FROM clicks WHERE impression_id NOT NULL));

-- The share that was drawn, in place of the share aimed at, keeps the luck of the draw out of the predictions.
CREATE TABLE drawn AS
SELECT campaign_id, _day, (count(*) FILTER (_sampled) + 1) / (_views + 1 / _rate) AS _drawn
FROM views GROUP BY campaign_id, _day, _views, _rate;

-- A repeated beacon counts once.
DELETE FROM views WHERE rowid IN (
    SELECT rowid FROM views WHERE _key IN (SELECT _key FROM views GROUP BY 1 HAVING count(*) > 1)
    QUALIFY row_number() OVER (PARTITION BY _key ORDER BY timestamp, {columns}) > 1
);

CREATE TABLE matches AS
WITH named AS MATERIALIZED (
    SELECT c._id, max((coalesce(c.user_id = v.user_id, false), coalesce(c.creative_id = v.creative_id, false),
        -abs(c._t - v._t), v._key))[4] AS _view
    FROM clicks c JOIN views v USING (campaign_id, impression_id) GROUP BY 1
)
FROM named UNION ALL
SELECT c._id, max((v._t <= c._t, -abs(c._t - v._t), v._key))[3]
FROM (FROM clicks ANTI JOIN named USING (_id)) c JOIN views v USING (campaign_id, user_id)
WHERE c._t - v._t BETWEEN -{skew} AND {window} AND coalesce(c.creative_id = v.creative_id, true)
    AND (c.impression_id IS NULL OR v.impression_id IS NULL)
GROUP BY 1;

CREATE TABLE visits AS
SELECT _id, campaign_id, user_id, impression_id, _t, _post_click, coalesce(_view, _key) AS _visit, _view
FROM clicks LEFT JOIN matches USING (_id) JOIN rules USING (campaign_id);

CREATE TABLE outcomes AS
WITH conversions AS (FROM responses WHERE event = 'conversion'), credited AS (
    SELECT max((named, _t, _visit))[3] AS _visit FROM (
        SELECT c._id, true AS named, v._t, _visit FROM conversions c JOIN visits v USING (campaign_id, impression_id)
        WHERE c._t - v._t BETWEEN -{skew} AND _post_click
        UNION ALL
        SELECT c._id, false, v._t, _visit FROM conversions c JOIN visits v USING (campaign_id, user_id)
        WHERE c._t - v._t BETWEEN 0 AND _post_click
    ) GROUP BY _id
)
SELECT _visit, _clicked_at, _first, coalesce(_conversions, 0) AS _conversions
FROM (SELECT _visit, min(_t) AS _clicked_at, min((_t, _id))[2] AS _first FROM visits GROUP BY 1)
LEFT JOIN (SELECT _visit, count(*) AS _conversions FROM credited GROUP BY 1) USING (_visit);
"""
_BY_USER = """OR hash(campaign_id, user_id) IN (SELECT hash(campaign_id, user_id) FROM clicks WHERE {})"""


def build_labelled_impressions(project: Project) -> Artifact:
    """`views.parquet`: the clicked impressions and a sample of the rest. `clicks.parquet`: the clicked ones
    with their conversions. `rows.parquet`: counts by campaign.
    """
    roster, settings = read_roster(project), project.settings.response
    end = min(roster.as_of, project.store.get("ad_events").meta["last_day"] + 1)
    # The start moves only when a refit is due anyway.
    start = period_start(end - TEST_DAYS) - settings.history_days
    windows = [c.settings(project.settings.seeds).post_click_days for c in roster.campaigns.values()]

    def write(folder: Folder) -> dict[str, Any]:
        rules = {
            "campaign_id": [campaign.id for campaign in roster.campaigns.values()],
            "_campaign": np.arange(len(windows), dtype=np.int32),
            "_post_click": np.array(windows) * DAY,
        }
        with project.sql() as sql:
            sql.register("rules", pa.table(rules))
            names = _join(sql, project, start, end)
            return _write(sql, folder, names)

    inputs = [roster.artifact, project.store.get("opt_outs")]
    params = [settings.model_dump(exclude={"hash_bits", "max_conjunctions", "exploration"}), windows]
    return project.store.build(NAME, write, inputs=inputs, params=params)


def _join(sql: duckdb.DuckDBPyConnection, project: Project, start: int, end: int) -> list[str]:
    """Returns the columns that may be features: the ids, and the context that some view has."""
    settings, slices = project.settings.response, tables.event_slices(project, "ad_events")
    current = [piece for piece in slices if piece.meta["last_day"] >= start and piece.meta["first_day"] < end]
    tables.scan(sql, "ad_events", current or slices[:1])
    tables.scan(sql, "opt_outs", [project.store.get("opt_outs")])
    columns = sorted(set(sql.table("ad_events").columns) - _NOT_FIELDS)
    [(unnamed_views, unnamed_clicks)] = sql.sql(
        "SELECT count(*) FILTER (event = 'view'), count(*) FILTER (event = 'click') FROM ad_events "
        "WHERE impression_id IS NULL"
    ).fetchall()
    by_user = _BY_USER.format("true" if unnamed_views else "impression_id IS NULL")
    sql.execute(
        _JOINS.format(
            columns=", ".join(f'"{name}"' for name in columns),
            start=start * 86_400_000_000,
            end=end * 86_400_000_000,
            rate=settings.negative_rate,
            fewest=settings.min_daily_negatives,
            or_by_user=by_user if unnamed_views or unnamed_clicks else "",
            skew=_CLOCK_SKEW_SECONDS,
            window=settings.click_window_hours * 3600,
        )
    )
    [filled] = sql.sql("SELECT " + ", ".join(f'count("{n}")' for n in columns) + " FROM views").fetchall()
    ignored = (_CONTACT | set(map(plain_name, settings.ignore_fields))) - {"campaign_id"}
    known = [name for name, count in zip(columns, filled, strict=True) if count or name in _IDS]
    return [name for name in (*known, *TIME_FIELDS) if plain_name(name) not in ignored]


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
            SELECT {cells}, _campaign, _day, _key, _drawn AS _rate, _visit NOT NULL AS _label
            FROM views LEFT JOIN outcomes ON _key = _visit JOIN rules USING (campaign_id)
            JOIN drawn USING (campaign_id, _day) ANTI JOIN lost_days USING (_day) WHERE _sampled OR _label""",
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
            pq.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            for batch in batches:
                writer.write_table(_hashed(pa.table(batch), names))
    counts = sql.sql("""
        SELECT campaign_id, coalesce(COLUMNS(* EXCLUDE campaign_id), 0)::BIGINT
        FROM (SELECT campaign_id, sum(_views) AS impressions FROM rates GROUP BY 1)
        FULL JOIN (
            SELECT campaign_id, count(*) AS clicks, count(*) FILTER (_view IS NULL) AS clicks_without_impression,
                count(*) FILTER (_conversions > 0) AS converted_clicks, sum(_conversions) AS conversions
            FROM visits JOIN outcomes ON _id = _first GROUP BY 1
        ) USING (campaign_id) ORDER BY 1
    """).df()
    folder.write_table(tables.ROWS, counts)
    totals = {name: int(total) for name, total in counts.drop(columns="campaign_id").sum().items()}
    return {
        "status": "ok" if totals["clicks"] else "The logs hold no clicks.",
        "rows": len(counts),
        "days_without_click_log": len(sql.table("lost_days")),
        **totals,
    }


def _hashed(rows: pa.Table, names: list[str]) -> pa.Table:
    return pa.table(hash_fields(rows, names) | {n: rows[n] for n in rows.column_names if n.startswith("_")})


def _read(labelled: Artifact, name: str) -> tuple[Sample, dict[str, np.ndarray]]:
    table = labelled.folder.read_table(name)
    order = np.lexsort([table["_key"].to_numpy(), table["_day"].to_numpy()])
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
