"""Writes one slice of a log: the deduplicated rows of its files, and the conversions that goals derive."""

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
    """What a log has in one UTC week, before duplicates are dropped. `monday` is a day number."""

    monday: int
    files: list[Input] = field(default_factory=list)
    """The inputs that have rows in the week."""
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
class SlicePlan:
    """The plan for one slice: its artifact's name, its weeks, and what they are made from."""

    table: str
    name: str
    weeks: list[Week]
    goals: list[Goal]
    cleaned: Sequence[Artifact] = ()
    """The artifacts of `files`, with their rows. They are loaded only for a slice that must be written."""

    @property
    def files(self) -> list[Input]:
        """The distinct inputs that have rows in these weeks."""
        return list({id(file): file for week in self.weeks for file in week.files}.values())

    @property
    def size(self) -> int:
        """The approximate size in bytes, by which work is shared out."""
        return 50 * sum(week.rows + week.activity_rows for week in self.weeks)

    @property
    def period(self) -> str:
        """An SQL condition that selects the rows of these weeks."""
        start, end = day_date(self.weeks[0].monday), day_date(self.weeks[-1].monday + 7)
        return f"timestamp >= '{start}' AND timestamp < '{end}'"


def build_slice(scope: Scope, sql: duckdb.DuckDBPyConnection, plan: SlicePlan) -> Artifact:
    """Store a slice. Segments that need no change are copied, and the other rows go through SQL.

    Ad events other than views always go through SQL.
    """

    def write(folder: Folder) -> SliceFacts:
        names = chain([tables.ROWS], (f"rows-{number}.parquet" for number in count(1)))
        ready = _ready_segments(plan)
        from_goals = 0
        for segment_folder, name in ready:
            with segment_folder.open(name) as source, folder.open(next(names), "wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
        if plan.table == "ad_events" or not ready:
            query = _logged(sql, plan, without_views=bool(ready))
            if plan.table == "ad_events":
                views = f"FROM files WHERE {plan.period} AND event = 'view'"
                ads = f"{views} UNION ALL BY NAME FROM ({query})" if ready else query
                query, from_goals = _with_conversions(scope, sql, plan, query, ads)
            write_query(sql, _with_orders(plan, query), folder, next(names))
        elif orders := _orders(plan):
            write_query(sql, orders, folder, next(names))
        return _described(scope, sql, plan, folder).but(from_goals=from_goals)

    return scope.store.build(plan.name, write)


def _orders(plan: SlicePlan) -> str | None:
    """Return a query for the settled lines of the orders in these weeks, if there are any."""
    url = next((week.orders_url for week in plan.weeks if week.orders_url), None)
    if url is None:
        return None
    return f"FROM read_parquet({literal(tables.exact(url))}, hive_partitioning = false) WHERE {plan.period}"


def _with_orders(plan: SlicePlan, query: str) -> str:
    orders = _orders(plan)
    return f"FROM ({query}) UNION ALL BY NAME {orders}" if orders else query


def _ready_segments(plan: SlicePlan) -> list[tuple[Folder, str]]:
    """Return the segments with the slice's activity or views if all can be copied unchanged, or else none.

    They can if they hold no other week and no duplicate. Segments that do not overlap in time cannot duplicate
    each other. Many small segments are merged instead.
    """
    start, end = (monday * DAY_US for monday in (plan.weeks[0].monday, plan.weeks[-1].monday + 7))
    overlapping = {
        (cleaned.folder, name): segment
        for cleaned in plan.cleaned
        for name, segment in FileFacts.of(cleaned).segments.items()
        if segment.first_us < end and segment.last_us >= start and segment.is_bulk
    }
    segments = sorted(overlapping.values(), key=lambda part: part.first_us)
    is_ready = (
        sum(part.rows for part in segments) >= len(segments) * SEGMENT_ROWS
        and all(start <= part.first_us and part.last_us < end and not part.may_repeat for part in segments)
        and all(one.last_us < other.first_us for one, other in pairwise(segments))
    )
    return list(overlapping) if is_ready else []


def _logged(sql: duckdb.DuckDBPyConnection, plan: SlicePlan, without_views: bool) -> str:
    """Return a query for the distinct rows that the files have in these weeks, other than the lines of orders."""
    table = plan.table
    weeks = plan.weeks
    schema = tables.SCHEMAS[table]
    if not plan.cleaned:
        sql.register("no_rows", schema.empty_table())
        return "FROM no_rows"
    tables.scan(sql, "files", list(plan.cleaned))
    present = sql.table("files").columns
    extra = sorted(name for name in present if name not in schema.names and not name.startswith("_"))
    columns = ", ".join(f'"{name}"' for name in (*schema.names, *extra))
    source = f"FROM files WHERE {plan.period}"
    if table == "ad_events":
        source += " AND campaign_id NOT NULL"
        if without_views:
            source += " AND event <> 'view'"
    if attributed := [week.attributed.select(present) for week in weeks if week.attributed]:
        sql.register("attributed", pa.concat_tables(attributed))
        source += " UNION ALL BY NAME FROM attributed"
    if "_key" in present:
        event = f"_key, user_id, {'event' if table == 'ad_events' else 'kind'}, {_MONDAY}"
        # Of two copies from different tables, the one that names an item or a value says more.
        order = f"timestamp, value IS NULL, {columns}"
        if table == "activity":
            order = f"order_id IS NULL, timestamp, item_id IS NULL, value IS NULL, {columns}"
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
    scope: Scope, sql: duckdb.DuckDBPyConnection, plan: SlicePlan, logged: str, ads: str
) -> tuple[str, int]:
    """Place the dated conversions of the query `logged`, and add those that the goals derive from activity.

    The lines of one order are one conversion, worth their sum, and so are a user's rows at one time that name no
    order. One that is also logged is not added again. `ads` is a query for the views, clicks and holdouts.

    Returns:
        The new query, and the number of conversions that it adds.
    """
    logged = dated.after_exposure(sql, logged, ads)
    activity = {week.activity.name: week.activity for week in plan.weeks if week.activity}
    if not activity:
        return logged, 0
    tables.scan(sql, "all_activity", list(activity.values()))
    sql.execute(f"CREATE OR REPLACE VIEW activity AS FROM all_activity WHERE {plan.period}")
    match_goals(sql, "activity", plan.goals)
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


def _described(scope: Scope, sql: duckdb.DuckDBPyConnection, plan: SlicePlan, folder: Folder) -> SliceFacts:
    """Return the facts of the rows in the folder. A user with too many of them stops the run."""
    urls = ", ".join(literal(tables.exact(folder.url(name))) for name in folder.files())
    written = f"read_parquet([{urls}], union_by_name = true, hive_partitioning = false)"
    days = dict(sql.execute(f"SELECT {_DAY}, count(*) FROM {written} GROUP BY 1 ORDER BY 1").fetchall())
    if not days:
        return SliceFacts(rows=0)
    _refuse_busy_users(sql, plan, written, scope.settings.ingest.max_weekly_events_per_user)
    return SliceFacts(rows=sum(days.values()), first_day=min(days), last_day=max(days), rows_by_day=days)


def _refuse_busy_users(sql: duckdb.DuckDBPyConnection, plan: SlicePlan, written: str, limit: int) -> None:
    """Raise `InputError` if a user has more than `limit` events in one week of the SQL relation `written`."""
    # Counting in 2,048 buckets of users is quick, and nearly always shows that no user is over the limit.
    crowded = f"SELECT 1 FROM {written} GROUP BY (hash(user_id) & 2047)::SMALLINT HAVING count(*) > {limit}"
    busy = [week for week in plan.weeks if week.rows + len(week.attributed or ()) > limit]
    if not busy or not sql.execute(crowded).fetchall():
        return
    for week in busy:
        too_busy = f"""
            SELECT count(*), user_id FROM {written} WHERE {_DAY} - {week.monday} BETWEEN 0 AND 6
            GROUP BY user_id HAVING count(*) > {limit} ORDER BY ALL DESC"""
        if busiest := sql.execute(too_busy).fetchone():
            most, user = busiest
            raise InputError(
                f"{week.files[0].url}: user {masked(user)!r} has {most:,} events in the week of "
                f"{day_date(week.monday)}; the limit is {limit:,}. If that id is shared or a robot's, list it in "
                "ingest.placeholder_ids. Otherwise raise ingest.max_weekly_events_per_user."
            )
