"""Who has converted on each campaign, including those whose conversion has since aged out of the input.

The ledger names no opt-out. It holds a digest in place of their id, so that one who opts in again is still known for a
converter.
"""

import hashlib
from collections.abc import Iterator

import duckdb
import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.audiences.scratch import fetch
from conv_assets.basics.ids import among
from conv_assets.project import Scope
from conv_assets.project.ledger import Ledger
from conv_assets.roster import Campaign

LEDGER = Ledger(
    "converters",
    pa.schema(
        dict.fromkeys(["campaign_id", "user_id"], pa.string())
        | dict.fromkeys(["day", "day_rows", "run"], pa.int64())
    ),
)
"""Each first conversion that a published `run` saw, with the number of ad events that the log had on its day."""
_HIDDEN = "opt-out, SHA-256 "


def _digest(user_id: str) -> str:
    return _HIDDEN + hashlib.sha256(user_id.encode()).hexdigest()


def _is_hidden(rows: pd.DataFrame) -> pd.Series:
    return rows["user_id"].str.startswith(_HIDDEN)


def _hiding(rows: pd.DataFrame, user_ids: pd.Series) -> pd.DataFrame:
    """The ledger's rows, with a digest in place of each of these ids."""
    named = among(rows["user_id"], user_ids)
    return rows.assign(user_id=rows["user_id"].mask(named, rows["user_id"][named].map(_digest)))


def _naming(rows: pd.DataFrame, user_ids: pd.Series) -> pd.DataFrame:
    """The ledger's rows, with each of these ids in place of its digest."""
    if not _is_hidden(rows).any():
        return rows
    found = rows["user_id"].map({_digest(each): each for each in user_ids})
    return rows.assign(user_id=rows["user_id"].mask(found.notna(), found))


def _register(scope: Scope, sql: duckdb.DuckDBPyConnection, rows: pd.DataFrame) -> None:
    """Make the view `conversions`, with the ledger's columns: those in the log, and these `rows` if they have left it.

    If a remembered conversion is gone although its day has lost no rows, it was corrected, and is forgotten.
    """
    sql.register("remembered", pa.Table.from_pandas(rows, LEDGER.schema, preserve_index=False))
    tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
    sql.execute("""
        CREATE VIEW dated AS SELECT *, timestamp::DATE - DATE '1970-01-01' AS _day FROM ad_events;
        CREATE TABLE days AS SELECT _day AS day, count(*) AS day_rows FROM dated GROUP BY ALL;
        CREATE VIEW conversions AS
            SELECT * FROM (
                SELECT DISTINCT campaign_id, user_id, _day AS day FROM dated
                WHERE event = 'conversion' AND user_id NOT NULL
            ) JOIN days USING (day)
            UNION ALL BY NAME
            SELECT remembered.* FROM remembered LEFT JOIN days USING (day)
            WHERE coalesce(days.day_rows, 0) < remembered.day_rows
    """)


def read_converters(scope: Scope, campaigns: list[Campaign], as_of: int) -> Iterator[pa.Table]:
    """Those who converted on each campaign before the as-of day, some rows at a time.

    The columns are `campaign`, its place in the list, `user_id`, the `day` of the first conversion and the `last_day`.
    """
    remembered = LEDGER.rows(scope)
    with scope.sql() as sql:
        _register(scope, sql, remembered[~_is_hidden(remembered)])
        ids = pa.array([campaign.id for campaign in campaigns], pa.string())
        sql.register("wanted", pa.table({"campaign_id": ids, "campaign": range(len(ids))}))
        rows = sql.sql(f"""
            SELECT campaign, user_id, min(day) AS day, max(day) AS last_day
            FROM conversions JOIN wanted USING (campaign_id) WHERE day < {as_of} GROUP BY ALL
        """)
        yield from fetch(rows)


def remember_converters(scope: Scope, run: int, opted_out: pd.Series) -> None:
    """Add the stored log's converters to the ledger, as this run is published."""
    with scope.sql() as sql:
        _register(scope, sql, _naming(LEDGER.rows(scope), opted_out))
        rows = sql.sql(f"""
            SELECT campaign_id, user_id, min(conversions.day) AS day,
                arg_min(conversions.day_rows, (conversions.day, -conversions.day_rows)) AS day_rows,
                coalesce(min(remembered.run), {run}) AS run
            FROM conversions LEFT JOIN remembered USING (campaign_id, user_id) GROUP BY ALL ORDER BY ALL
        """).to_arrow_table()
    LEDGER.write(scope, _hiding(rows.to_pandas(), opted_out))


def hide_converters(scope: Scope, opted_out: pd.Series) -> None:
    """Take the opt-outs' ids out of the ledger, and mend a damaged copy of it."""
    if (rows := LEDGER.read(scope)) is not None:
        LEDGER.write(scope, _hiding(rows, opted_out))


def restore_converters(scope: Scope, opted_in: pd.Series) -> None:
    """Put back the ids of those who opt in again."""
    if (rows := LEDGER.read(scope)) is not None:
        LEDGER.write(scope, _naming(rows, opted_in))


def forget_converters(scope: Scope, after_run: int) -> None:
    """Strike those whom only later runs saw: a run may have been rolled back for its false conversions."""
    if (rows := LEDGER.read(scope)) is not None:
        LEDGER.write(scope, rows[rows["run"] <= after_run])
