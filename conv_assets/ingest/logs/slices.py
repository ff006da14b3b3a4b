"""Writing one slice of a log: the files' rows without repeats, and the goals' conversions."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise

import duckdb
import pyarrow as pa

from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.logs import dated
from conv_assets.ingest.logs.segments import DAY_US, SEGMENT_ROWS
from conv_assets.ingest.parquet import write_query
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.facts import FileFacts, SliceFacts
from conv_assets.project.tables.goals import Goal, match_goals
from conv_assets.project.tables.sql import literal

_DAY = f"(epoch_us(timestamp) // {DAY_US})::INT"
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
    orders_url: str = ""
    """A file with the settled lines of all orders, if some of them are in this week. `rows` and `digest` count them."""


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
    """Segments that need no change are copied. The other rows, among them all ad events but views, go through SQL."""

    def write(folder: Folder) -> SliceFacts:
        names = chain([tables.ROWS], (f"rows-{k}.parquet" for k in count(1)))
        ready, from_goals = _ready_segments(stretch), 0
        for home, name in ready:
            with home.open(name) as source, folder.open(next(names), "wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
        if stretch.table == "ad_events" or not ready:
            query = _logged(sql, stretch, without_views=bool(ready))
            if stretch.table == "ad_events":
                views = f"FROM files WHERE {stretch.period} AND event = 'view'"
                ads = f"{views} UNION ALL BY NAME FROM ({query})" if ready else query
                query, from_goals = _with_conversions(scope, sql, stretch, query, ads)
            write_query(sql, _with_orders(stretch, query), folder, next(names))
        elif orders := _orders(stretch):
            write_query(sql, orders, folder, next(names))
        return _described(scope, sql, stretch, folder).but(from_goals=from_goals)

    return scope.store.build(stretch.name, write)


def _orders(stretch: Stretch) -> str | None:
    """Return a query for the settled lines of the orders in these weeks, if there are any."""
    url = next((week.orders_url for week in stretch.weeks if week.orders_url), None)
    if url is None:
        return None
    return (
        f"FROM read_parquet({literal(tables.exact(url))}, hive_partitioning = false) WHERE {stretch.period}"
    )


def _with_orders(stretch: Stretch, query: str) -> str:
    orders = _orders(stretch)
    return f"FROM ({query}) UNION ALL BY NAME {orders}" if orders else query


def _ready_segments(stretch: Stretch) -> list[tuple[Folder, str]]:
    """The segments with the slice's activity or views, if they can be taken as they are. Else none.

    They can if they hold no other week and no repeat. Segments that do not overlap in time cannot repeat each
    other. Many small ones are better merged.
    """
    start, end = (monday * DAY_US for monday in (stretch.weeks[0].monday, stretch.weeks[-1].monday + 7))
    found = {
        (cleaned.folder, name): segment
        for cleaned in stretch.cleaned
        for name, segment in FileFacts.of(cleaned).segments.items()
        if segment.first_us < end and segment.last_us >= start and segment.is_bulk
    }
    segments = sorted(found.values(), key=lambda each: each.first_us)
    is_ready = (
        sum(each.rows for each in segments) >= len(segments) * SEGMENT_ROWS
        and all(start <= each.first_us and each.last_us < end and not each.may_repeat for each in segments)
        and all(one.last_us < other.first_us for one, other in pairwise(segments))
    )
    return list(found) if is_ready else []


def _logged(sql: duckdb.DuckDBPyConnection, stretch: Stretch, without_views: bool) -> str:
    """A query for the distinct rows that the files have in these weeks, other than the lines of orders."""
    table, weeks, schema = stretch.table, stretch.weeks, tables.SCHEMAS[stretch.table]
    if not stretch.cleaned:
        sql.register("no_rows", schema.empty_table())
        return "FROM no_rows"
    tables.scan(sql, "files", list(stretch.cleaned))
    present = sql.table("files").columns
    extra = sorted(name for name in present if name not in schema.names and not name.startswith("_"))
    columns = ", ".join(f'"{name}"' for name in (*schema.names, *extra))
    source = f"FROM files WHERE {stretch.period}"
    if table == "ad_events":
        source += " AND campaign_id NOT NULL" + " AND event <> 'view'" * without_views
    if attributed := [week.attributed.select(present) for week in weeks if week.attributed]:
        sql.register("attributed", pa.concat_tables(attributed))
        source += " UNION ALL BY NAME FROM attributed"
    if "_key" in present:
        event = f"_key, user_id, {'event' if table == 'ad_events' else 'kind'}, {_MONDAY}"
        # Of two copies from different tables, the one that names an item or a value says more.
        order = f"timestamp, {'item_id IS NULL, ' * (table == 'activity')}value IS NULL, {columns}"
        if table == "activity":
            order = f"order_id IS NULL, {order}"
        first = f"row_number() OVER (PARTITION BY {event} ORDER BY {order}) = 1"
        sql.execute(f"CREATE OR REPLACE TABLE earliest AS FROM ({source}) QUALIFY _key IS NULL OR {first}")
        source = "FROM earliest"
    if table == "activity":
        source = f"FROM ({source}) WHERE order_id IS NULL"
    # Only rows that share a user and a time can be repeats. The others stream past.
    sql.execute(f"""
        CREATE OR REPLACE VIEW moments AS SELECT *, hash(user_id, timestamp) AS _moment FROM ({source});
        CREATE OR REPLACE TABLE shared AS SELECT _moment FROM moments GROUP BY 1 HAVING count(*) > 1
    """)
    return (
        f"SELECT {columns} FROM moments ANTI JOIN shared USING (_moment) UNION ALL "
        f"SELECT DISTINCT {columns} FROM moments SEMI JOIN shared USING (_moment)"
    )


def _with_conversions(
    scope: Scope, sql: duckdb.DuckDBPyConnection, stretch: Stretch, logged: str, ads: str
) -> tuple[str, int]:
    """The query `logged` with its dated conversions in place and those of the goals added, and how many these are.

    The lines of one order are one conversion, worth their sum, and so are a user's rows at one time that name no
    order. One that is also logged is not added again. `ads` is a query for the views, clicks and holdouts.
    """
    logged = dated.after_exposure(sql, logged, ads)
    if not (activity := {week.activity.name: week.activity for week in stretch.weeks if week.activity}):
        return logged, 0
    tables.scan(sql, "all_activity", list(activity.values()))
    sql.execute(f"CREATE OR REPLACE VIEW activity AS FROM all_activity WHERE {stretch.period}")
    match_goals(sql, "activity", stretch.goals)
    conversions = """
        SELECT user_id, timestamp, 'conversion' AS event, campaign_id, order_id,
            sum(value::DECIMAL(38, 9))::DOUBLE AS value
        FROM goal_rows GROUP BY ALL"""
    sql.execute(f"""
        CREATE OR REPLACE TABLE from_goals AS
        FROM ({dated.goals_after_exposure(scope.settings.ingest, conversions, ads)}) AS goal
        ANTI JOIN ({logged}) AS logged
        ON goal.user_id = logged.user_id AND goal.timestamp = logged.timestamp AND goal.event = logged.event
            AND goal.campaign_id = logged.campaign_id
    """)
    return f"FROM ({logged}) UNION ALL BY NAME FROM from_goals", len(sql.table("from_goals"))


def _described(scope: Scope, sql: duckdb.DuckDBPyConnection, stretch: Stretch, folder: Folder) -> SliceFacts:
    """The facts of the rows that were written. A user with too many of them stops the run."""
    urls = ", ".join(literal(tables.exact(folder.url(name))) for name in folder.files())
    written = f"read_parquet([{urls}], union_by_name = true, hive_partitioning = false)"
    days = dict(sql.execute(f"SELECT {_DAY}, count(*) FROM {written} GROUP BY 1 ORDER BY 1").fetchall())
    if not days:
        return SliceFacts(rows=0)
    limit = scope.settings.ingest.max_weekly_events_per_user
    # Counting users by the thousand is quick, and nearly always shows that none is over the limit.
    crowded = f"SELECT 1 FROM {written} GROUP BY (hash(user_id) & 2047)::SMALLINT HAVING count(*) > {limit}"
    busy = [week for week in stretch.weeks if week.rows + len(week.attributed or ()) > limit]
    for week in busy if busy and sql.execute(crowded).fetchall() else []:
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
