"""Writing the weekly slices of an event table: the files' rows without repeats, and the goals' conversions."""

from dataclasses import dataclass, field
from functools import partial

import duckdb
import pyarrow as pa

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.basics.errors import InputError
from conv_assets.ingest import dated
from conv_assets.ingest.drops import masked
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder
from conv_assets.tables.facts import FileFacts, SliceFacts
from conv_assets.tables.goals import Goal, match_goals
from conv_assets.tables.sql import literal

_DAY = "timestamp::DATE - DATE '1970-01-01'"
_MONDAY = "date_trunc('week', timestamp)::DATE - DATE '1970-01-01'"


@dataclass
class Week:
    """What one slice is made from."""

    monday: int
    files: list[Artifact] = field(default_factory=list)
    """The cleaned files that have rows in the week."""
    rows: int = 0
    digest: int = 0
    attributed: pa.Table | None = None
    """Conversions that came without a campaign, and have been given one."""
    activity: Artifact | None = None
    """The week's slice of `activity`, where campaigns have goals."""

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return 50 * (self.rows + (SliceFacts.of(self.activity).rows if self.activity else 0))


@dataclass(frozen=True)
class Stretch:
    """Weeks of the same files, by the name of their slice. Small ones are cleaned in one query."""

    table: str
    weeks: dict[str, Week]
    goals: list[Goal]

    @property
    def size(self) -> int:
        return sum(week.size for week in self.weeks.values())


def build_slices(scope: Scope, sql: duckdb.DuckDBPyConnection, stretch: Stretch) -> list[Artifact]:
    weeks = list(stretch.weeks.values())
    query = _logged(sql, stretch.table, weeks)
    from_goals: dict[int, int] = {}
    if stretch.table == "ad_events":
        query = dated.after_exposure(sql, query)
        if activity := [week.activity for week in weeks if week.activity]:
            tables.scan(sql, "activity", activity)
            from_goals = _find_conversions(scope, sql, stretch.goals, query)
            query = f"FROM ({query}) UNION ALL BY NAME FROM from_goals"
    # A week that stands alone may be large, and streams to its file.
    if len(weeks) > 1:
        sql.execute(f"CREATE OR REPLACE TABLE clean AS {query}")
        query = "FROM clean"

    def write(week: Week, folder: Folder) -> SliceFacts:
        return _write(scope, sql, query, week, folder).but(from_goals=from_goals.get(week.monday, 0))

    return [scope.store.build(name, partial(write, week)) for name, week in stretch.weeks.items()]


def _logged(sql: duckdb.DuckDBPyConnection, table: str, weeks: list[Week]) -> str:
    """A query for the distinct rows that the files have in these weeks."""
    schema = tables.SCHEMAS[table]
    if not weeks[0].files:
        sql.register("no_rows", schema.empty_table())
        return "FROM no_rows"
    tables.scan(sql, "files", weeks[0].files)
    present = sql.table("files").columns
    extra = sorted(name for name in present if name not in schema.names and name != "_key")
    columns = ", ".join(f'"{name}"' for name in (*schema.names, *extra))
    source = f"FROM files WHERE {_within(weeks[0].monday, weeks[-1].monday + 7)}"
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
        CREATE OR REPLACE VIEW week AS SELECT *, hash(user_id, timestamp) AS _moment FROM ({source});
        CREATE OR REPLACE TABLE shared AS SELECT _moment FROM week GROUP BY 1 HAVING count(*) > 1
    """)
    return (
        f"SELECT {columns} FROM week ANTI JOIN shared USING (_moment) UNION ALL "
        f"SELECT DISTINCT {columns} FROM week SEMI JOIN shared USING (_moment)"
    )


def _find_conversions(
    scope: Scope, sql: duckdb.DuckDBPyConnection, goals: list[Goal], logged: str
) -> dict[int, int]:
    """Create the table `from_goals`, and count its rows by Monday.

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
    return dict(sql.sql(f"SELECT {_MONDAY}, count(*) FROM from_goals GROUP BY 1").fetchall())


def _within(start: int, end: int) -> str:
    return f"timestamp >= '{day_date(start)}' AND timestamp < '{day_date(end)}'"


def _write(
    scope: Scope, sql: duckdb.DuckDBPyConnection, query: str, week: Week, folder: Folder
) -> SliceFacts:
    url = folder.url(tables.ROWS)
    sql.execute(
        f"COPY (FROM ({query}) WHERE {_within(week.monday, week.monday + 7)}) TO {literal(url)} "
        "(FORMAT parquet, DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false)"
    )
    written = f"read_parquet({literal(tables.exact(url))}, hive_partitioning = false)"
    [(days, most, user)] = sql.execute(
        f"""SELECT (SELECT histogram({_DAY}) FROM {written}), max(n), arg_max(user_id, n)
        FROM (SELECT user_id, count(*) AS n FROM {written} GROUP BY 1)"""
    ).fetchall()
    if not days:
        return SliceFacts(rows=0)
    if week.files and most > (limit := scope.settings.ingest.max_weekly_events_per_user):
        raise InputError(
            f"{FileFacts.of(week.files[0]).url}: user {masked(user)!r} has {most:,} events in the week of "
            f"{day_date(week.monday)}; the limit is {limit:,}. If that id is shared or a robot's, list it in "
            "ingest.placeholder_ids. Otherwise raise ingest.max_weekly_events_per_user."
        )
    return SliceFacts(rows=sum(days.values()), first_day=min(days), last_day=max(days), rows_by_day=days)
