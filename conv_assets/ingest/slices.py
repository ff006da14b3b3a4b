"""Writing one slice of a log: the files' rows without repeats, and the goals' conversions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.basics.errors import InputError
from conv_assets.ingest import dated
from conv_assets.ingest.batches import Input
from conv_assets.ingest.drops import masked
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder
from conv_assets.tables.facts import SliceFacts
from conv_assets.tables.goals import Goal, match_goals
from conv_assets.tables.sql import literal

_PARQUET = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false"
_DAY = "timestamp::DATE - DATE '1970-01-01'"
_MONDAY = "date_trunc('week', timestamp)::DATE - DATE '1970-01-01'"


@dataclass
class Week:
    """What a log has in one UTC week, before repeats are dropped."""

    monday: int
    files: list[Input] = field(default_factory=list)
    """Those that have rows in the week."""
    rows: int = 0
    digest: int = 0
    attributed: pa.Table | None = None
    """Conversions that came without a campaign, and have been given one."""
    activity: Artifact | None = None
    """The slice of `activity` that holds the week, where campaigns have goals."""
    activity_rows: int = 0


@dataclass(frozen=True)
class Stretch:
    """The weeks that make one slice."""

    table: str
    name: str
    weeks: list[Week]
    goals: list[Goal]
    cleaned: Sequence[Artifact] = ()
    """Its `files`, with their rows."""

    @property
    def files(self) -> list[Input]:
        return list({id(file): file for week in self.weeks for file in week.files}.values())

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return 50 * sum(week.rows + week.activity_rows for week in self.weeks)

    @property
    def period(self) -> str:
        start, end = day_date(self.weeks[0].monday), day_date(self.weeks[-1].monday + 7)
        return f"timestamp >= '{start}' AND timestamp < '{end}'"


def build_slice(scope: Scope, sql: duckdb.DuckDBPyConnection, stretch: Stretch) -> Artifact:
    def write(folder: Folder) -> SliceFacts:
        query, from_goals = _logged(sql, stretch), 0
        if stretch.table == "ad_events":
            query = dated.after_exposure(sql, query)
            if activity := {week.activity.name: week.activity for week in stretch.weeks if week.activity}:
                tables.scan(sql, "all_activity", list(activity.values()))
                sql.execute(f"CREATE OR REPLACE VIEW activity AS FROM all_activity WHERE {stretch.period}")
                from_goals = _find_conversions(scope, sql, stretch.goals, query)
                query = f"FROM ({query}) UNION ALL BY NAME FROM from_goals"
        return _write(scope, sql, query, stretch, folder).but(from_goals=from_goals)

    return scope.store.build(stretch.name, write)


def _logged(sql: duckdb.DuckDBPyConnection, stretch: Stretch) -> str:
    """A query for the distinct rows that the files have in these weeks."""
    table, weeks, schema = stretch.table, stretch.weeks, tables.SCHEMAS[stretch.table]
    if not stretch.cleaned:
        sql.register("no_rows", schema.empty_table())
        return "FROM no_rows"
    tables.scan(sql, "files", list(stretch.cleaned))
    present = sql.table("files").columns
    extra = sorted(name for name in present if name not in schema.names and name != "_key")
    columns = ", ".join(f'"{name}"' for name in (*schema.names, *extra))
    source = f"FROM files WHERE {stretch.period}"
    if table == "ad_events":
        source += " AND campaign_id NOT NULL"
    if attributed := [week.attributed.select(present) for week in weeks if week.attributed]:
        sql.register("attributed", pa.concat_tables(attributed))
        source += " UNION ALL BY NAME FROM attributed"
    if "_key" in present:
        event = f"_key, user_id, {'event' if table == 'ad_events' else 'kind'}, {_MONDAY}"
        # Of two copies from different tables, the one that names an item or a value says more.
        order = f"timestamp, {'item_id IS NULL, ' * (table == 'activity')}value IS NULL, {columns}"
        first = f"row_number() OVER (PARTITION BY {event} ORDER BY {order}) = 1"
        sql.execute(f"CREATE OR REPLACE TABLE earliest AS FROM ({source}) QUALIFY _key IS NULL OR {first}")
        source = "FROM earliest"
    # Only rows that share a user and a time can be repeats. The others stream past.
    sql.execute(f"""
        CREATE OR REPLACE VIEW moments AS SELECT *, hash(user_id, timestamp) AS _moment FROM ({source});
        CREATE OR REPLACE TABLE shared AS SELECT _moment FROM moments GROUP BY 1 HAVING count(*) > 1
    """)
    return (
        f"SELECT {columns} FROM moments ANTI JOIN shared USING (_moment) UNION ALL "
        f"SELECT DISTINCT {columns} FROM moments SEMI JOIN shared USING (_moment)"
    )


def _find_conversions(scope: Scope, sql: duckdb.DuckDBPyConnection, goals: list[Goal], logged: str) -> int:
    """Create the table `from_goals`, and count its rows.

    The lines of one order are one conversion, worth their sum. One that is also logged is not added again.
    """
    match_goals(sql, "activity", goals)
    conversions = """
        SELECT user_id, timestamp, 'conversion' AS event, campaign_id, sum(value::DECIMAL(38, 9))::DOUBLE AS value
        FROM goal_rows GROUP BY ALL"""
    sql.execute(f"""
        CREATE OR REPLACE TABLE from_goals AS
        FROM ({dated.goals_after_exposure(scope.settings.ingest, conversions, logged)})
        ANTI JOIN ({logged}) USING (user_id, timestamp, event, campaign_id)
    """)
    return len(sql.table("from_goals"))


def _write(
    scope: Scope, sql: duckdb.DuckDBPyConnection, query: str, stretch: Stretch, folder: Folder
) -> SliceFacts:
    url = folder.url(tables.ROWS)
    sql.execute(f"COPY ({query}) TO {literal(url)} ({_PARQUET})")
    written = f"read_parquet({literal(tables.exact(url))}, hive_partitioning = false)"
    [(days,)] = sql.execute(f"SELECT histogram({_DAY}) FROM {written}").fetchall()
    if not days:
        return SliceFacts(rows=0)
    limit = scope.settings.ingest.max_weekly_events_per_user
    for week in (week for week in stretch.weeks if week.rows + len(week.attributed or ()) > limit):
        too_busy = f"""
            SELECT count(*), user_id FROM {written} WHERE {_DAY} - {week.monday} BETWEEN 0 AND 6
            GROUP BY user_id HAVING count(*) > {limit} ORDER BY ALL DESC"""
        for most, user in sql.execute(too_busy).fetchall():
            raise InputError(
                f"{week.files[0].url}: user {masked(user)!r} has {most:,} events in the week of "
                f"{day_date(week.monday)}; the limit is {limit:,}. If that id is shared or a robot's, list it in "
                "ingest.placeholder_ids. Otherwise raise ingest.max_weekly_events_per_user."
            )
    return SliceFacts(rows=sum(days.values()), first_day=min(days), last_day=max(days), rows_by_day=days)
