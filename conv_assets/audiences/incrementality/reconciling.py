"""Brings a ledger of conversions up to date with the stored logs, so that none is lost and none counts twice.

The log is the truth for as long as it covers a conversion. A remembered conversion that has left the log stays only if
it has aged out (see `source_files`), and if it came from a goal, only while it meets the campaign's present goal.
"""

from collections.abc import Collection

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.incrementality.source_files import SOURCE_FILES, files_now, were_corrected
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger
from conv_assets.project.tables import goals
from conv_assets.project.tables.goals import Goal, match_goals, read_goals
from conv_assets.roster import read_roster

SCHEMA = pa.schema(
    {
        "campaign_id": pa.string(),
        "user": pa.int64(),  # the digest of the id
        "timestamp": pa.timestamp("us"),
        "orders": pa.int64(),  # how many the user placed at that instant
        "value": pa.float64(),
        "goal_lines": pa.string(),  # the items, categories and kinds that met the goal; null without a goal
        "has_aged_out": pa.bool_(),
        "run": pa.int64(),  # the first published run that saw it
    }
)
GOALS = Ledger(
    "goals",
    pa.schema(dict.fromkeys(["campaign_id", *goals.COLUMNS], pa.string())),
    "lists of campaigns that have been removed count no further conversions",
)
"""The goals of the last published run, and those of removed campaigns whose lists are still followed."""

_IDENTITY = ["campaign_id", "user", "timestamp"]
_LONGEST_SHIFT = pd.Timedelta(hours=26)
"""How far a conversion can move when the time zone changes, or when it has only a date and borrows an ad's time."""
_FIELD, _LINE = "chr(31)", "chr(30)"

_LOGGED = """
    SELECT campaign_id, user_id, timestamp, greatest(count(DISTINCT order_id), 1) AS orders,
        sum(value::DECIMAL(38, 9))::DOUBLE AS value
    FROM ({rows}) WHERE user_id NOT NULL AND timestamp >= DATE '{since}' GROUP BY ALL"""
_WITH_GOAL_LINES = f"""
    SELECT logged.*, goal_lines FROM logged LEFT JOIN (
        SELECT campaign_id, user_id, timestamp::DATE AS day,
            string_agg(DISTINCT line, {_LINE} ORDER BY line) AS goal_lines
        FROM (
            SELECT *, concat(item_id, {_FIELD}, category, {_FIELD}, kind) AS line FROM goal_rows
        ) GROUP BY ALL
    ) AS lines ON logged.campaign_id = lines.campaign_id AND logged.user_id = lines.user_id AND timestamp::DATE = day"""
_REMEMBERED_LINES = f"""
    CREATE VIEW remembered_lines AS
    SELECT row, campaign_id AS own_campaign, fields[1] AS item_id, fields[2] AS category, fields[3] AS kind, 0 AS value
    FROM (
        SELECT row, campaign_id, string_split(unnest(string_split(goal_lines, {_LINE})), {_FIELD}) AS fields
        FROM remembered
    )"""


def _goal_rows(scope: Scope) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `GOALS` for today's campaigns, and the remembered rows of those that have been removed."""
    campaigns = tables.read_small_table(scope, "campaigns").reindex(columns=GOALS.schema.names).astype("str")
    remembered = GOALS.rows(scope)
    removed = remembered[~remembered["campaign_id"].isin(campaigns["campaign_id"])]
    return campaigns.dropna(subset=list(goals.COLUMNS), how="all"), removed


def _as_goals(rows: pd.DataFrame) -> list[Goal]:
    return read_goals(pa.Table.from_pandas(rows, GOALS.schema, preserve_index=False))


def _logged(
    scope: Scope,
    sql: duckdb.DuckDBPyConnection,
    since: int,
    present: list[Goal],
    removed: list[Goal],
    with_lines: bool,
) -> pd.DataFrame:
    """Return the conversions in the stored logs. Those of the `removed` goals are looked for in `activity`."""
    for log in tables.LOGS:
        tables.scan(sql, log, tables.event_slices(scope, log, since) or tables.event_slices(scope, log)[-1:])
    rows = "SELECT campaign_id, user_id, timestamp, order_id, value FROM ad_events WHERE event = 'conversion'"
    if removed:
        match_goals(sql, "activity", removed)
        rows = f"""
            WITH stated AS ({rows}) FROM stated UNION ALL
            SELECT campaign_id, user_id, timestamp, order_id, value
            FROM goal_rows ANTI JOIN stated USING (campaign_id, user_id, timestamp)"""
    sql.execute(f"CREATE TABLE logged AS {_LOGGED.format(rows=rows, since=day_date(since))}")
    query = "SELECT *, NULL::VARCHAR AS goal_lines FROM logged"
    if with_lines and (present or removed):
        match_goals(sql, "activity", present + removed)
        query = _WITH_GOAL_LINES
    return sql.sql(query).to_arrow_table().to_pandas()


def _meet_their_goals(sql: duckdb.DuckDBPyConnection, rows: pd.DataFrame, present: list[Goal]) -> np.ndarray:
    """Return whether any of each row's `goal_lines` meets the goal that its campaign has now."""
    if rows.empty:
        return np.zeros(0, bool)
    sql.register(
        "remembered", pa.Table.from_pandas(rows[["campaign_id", "goal_lines"]].assign(row=range(len(rows))))
    )
    sql.execute(_REMEMBERED_LINES)
    match_goals(sql, "remembered_lines", present)
    met = sql.sql("SELECT DISTINCT row FROM goal_rows WHERE campaign_id = own_campaign").fetchnumpy()["row"]
    return np.isin(np.arange(len(rows)), met)


def _moves(missing: pd.DataFrame, logged: pd.DataFrame) -> pd.DataFrame:
    """Find the missing conversions that are in the log as new ones, read at a slightly different time.

    Returns:
        For each, its `row` in `missing`, its `row_now` in `logged`, and the `run` that first saw it.
    """
    new = logged.assign(row=range(len(logged)))[logged["run"].isna()]
    pairs = missing.assign(row=range(len(missing))).merge(
        new, on=["campaign_id", "user"], suffixes=("", "_now")
    )
    pairs["shift"] = (pairs["timestamp"] - pairs["timestamp_now"]).abs()
    has_same_value = pairs["value"].isna() | (pairs["value"] == pairs["value_now"])
    pairs = pairs[(pairs["shift"] <= _LONGEST_SHIFT) & has_same_value].sort_values("shift", kind="stable")
    return pairs.drop_duplicates("row_now").drop_duplicates("row")[["row", "row_now", "run"]]


def _under_every_id(logged: pd.DataFrame, people: People) -> pd.DataFrame:
    """Repeat each conversion for each id of its person."""
    by_person = logged.assign(user_id=people.person_ids(logged["user_id"]))
    aliases = by_person.rename(columns={"user_id": "person_id"}).merge(
        people.aliases_of(by_person["user_id"])
    )
    return pd.concat([by_person, aliases[logged.columns]]).drop_duplicates(
        ["campaign_id", "user_id", "timestamp"]
    )


def reconcile(
    scope: Scope,
    remembered: pd.DataFrame,
    since: int = 0,
    *,
    to_store: bool = False,
    under_every_id: bool = False,
) -> pd.DataFrame:
    """Return the conversions from a day on: those in the stored logs, and the remembered ones that have aged out.

    Args:
        scope: Its store holds the logs, `campaigns`, `people` and the roster.
        remembered: The rows of a ledger with this module's `SCHEMA`.
        since: The first day to return.
        to_store: Whether to fill `goal_lines`, which only the ledger needs.
        under_every_id: Whether to repeat a logged conversion for all ids of its person, so that they all stay out of
            the audience when the link has aged out too.

    Returns:
        The columns of `SCHEMA`, and `user_id` where the log has it. `run` is null for a conversion that is new.
    """
    present, removed = map(_as_goals, _goal_rows(scope))
    remembered = remembered[remembered["timestamp"] >= pd.Timestamp(day_date(since))]
    with scope.sql() as sql:
        logged = _logged(scope, sql, since, present, removed, to_store)
        if under_every_id:
            logged = _under_every_id(logged, People.open(scope))
        logged = logged.assign(user=DigestKey.read(scope).digests(logged["user_id"]), has_aged_out=False)
        logged = logged.merge(remembered[[*_IDENTITY, "run"]], on=_IDENTITY, how="left")
        marked = remembered.merge(logged[_IDENTITY], on=_IDENTITY, how="left", indicator="found")
        missing = remembered[(marked["found"] == "left_only").to_numpy()]
        if missing.empty:
            return logged

        # Only a campaign that still looks for conversions in the same way can show that one was corrected.
        with_goal = {goal.campaign_id for goal in present + removed}
        known = {campaign.id for campaign in read_roster(scope).campaigns.values()}
        is_from_goal = missing["goal_lines"].notna().to_numpy()
        has_goal = missing["campaign_id"].isin(with_goal).to_numpy()
        is_known = missing["campaign_id"].isin(known).to_numpy()

        moves = _moves(missing, logged)
        logged["run"] = logged["run"].fillna(moves.groupby("row_now")["run"].min())
        is_deleted = np.isin(np.arange(len(missing)), moves["row"])
        before, now = SOURCE_FILES.rows(scope), files_now(scope)
        for log, is_sought in (
            ("activity", is_from_goal & has_goal),
            ("ad_events", ~is_from_goal & is_known),
        ):
            rows = np.flatnonzero(is_sought & ~missing["has_aged_out"].to_numpy())
            is_deleted[rows] |= were_corrected(before, now, log, missing["timestamp"].iloc[rows])
        rows = np.flatnonzero(is_from_goal & has_goal & ~is_deleted)
        is_deleted[rows] = ~_meet_their_goals(sql, missing.iloc[rows], present + removed)
    return pd.concat([logged, missing[~is_deleted].assign(has_aged_out=True)], ignore_index=True)


def days_of(conversions: pd.DataFrame) -> np.ndarray:
    """Return the day of each conversion's `timestamp`, counted from 1970."""
    return conversions["timestamp"].to_numpy("datetime64[D]").astype(np.int64)


def for_ledger(conversions: pd.DataFrame, run: int) -> pd.DataFrame:
    """Return the result of `reconcile` as this run stores it."""
    return conversions.fillna({"run": run}).sort_values(_IDENTITY)[SCHEMA.names]


def record_origins(scope: Scope, followed: Collection[str]) -> None:
    """Record the files and goals that the ledgers of conversions have just been reconciled with.

    The goal of a removed campaign is kept while its id is among the `followed`. The caller holds the service lock.
    """
    present, removed = _goal_rows(scope)
    rows = pd.concat([present, removed[removed["campaign_id"].isin(followed)]])
    GOALS.write(scope, rows.sort_values("campaign_id"))
    SOURCE_FILES.write(scope, files_now(scope).sort_values(SOURCE_FILES.schema.names))
