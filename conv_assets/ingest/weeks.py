"""The event tables: the files' rows cut into weekly slices, without repeats."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets import __version__, tables
from conv_assets.days import day_date
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.ingest.attribution import UNEXPOSED, UNKNOWN, attribute
from conv_assets.ingest.drops import SAMPLES_PER_REASON, Drops, masked
from conv_assets.ingest.parts import map_with_sql
from conv_assets.ingest.values import literal
from conv_assets.keys import fingerprint
from conv_assets.project import Project
from conv_assets.store import Artifact

_DAY = "timestamp::DATE - DATE '1970-01-01'"


@dataclass
class _Week:
    table: str
    monday: int
    parts: list[Artifact] = field(default_factory=list)
    rows: int = 0
    digest: int = 0
    attributed: pa.Table | None = None

    @property
    def size(self) -> int:
        return 50 * self.rows


def build_weeks(
    project: Project, name: str, parts: list[Artifact], campaigns: pa.Table | None, drops: Drops
) -> dict[str, Any]:
    """`campaigns` is given when some conversions lack one. Returns the facts for the table's `meta`."""
    weeks: dict[int, _Week] = {}
    for part in parts:
        for monday, facts in part.meta["weeks"].items():
            week = weeks.setdefault(int(monday), _Week(name, int(monday)))
            week.parts.append(part)
            week.rows += facts["rows"] - facts["pending"]
            week.digest += facts["digest"]
    lost = attributed = 0
    if campaigns is not None:
        rows, lost = _attribute(project, parts, campaigns, drops)
        attributed = len(rows)
        mondays = pc.floor_temporal(rows["timestamp"], unit="week").cast(pa.date32()).cast(pa.int32())
        for monday in mondays.unique().to_pylist():
            weeks[monday].attributed = rows.filter(pc.equal(mondays, monday))
    filled = [week for _, week in sorted(weeks.items()) if week.rows or week.attributed]
    if not filled:
        raise InputError(f"{parts[0].meta['url']}: no row names a campaign. Fill the column campaign_id.")
    found = [project.store.find(_slice_name(project, week)) for week in filled]
    new = [week for week, stored in zip(filled, found, strict=True) if stored is None]
    built = iter(map_with_sql(project, _build_slice, new, f"Cutting {name} into weeks"))
    slices = [stored or next(built) for stored in found]
    total = sum(piece.meta["rows"] for piece in slices)
    drops.add("repeated row", sum(part.meta["rows"] for part in parts) - lost - total)
    return {
        "rows": total,
        "first_day": slices[0].meta["first_day"],
        "last_day": slices[-1].meta["last_day"],
        "slices": [piece.name for piece in slices],
    } | ({"attributed": attributed} if name == "ad_events" else {})


def _attribute(
    project: Project, parts: list[Artifact], campaigns: pa.Table, drops: Drops
) -> tuple[pa.Table, int]:
    """The conversions that found a campaign, and the number that did not."""
    with project.sql() as sql:
        tables.scan(sql, "events", parts)
        rows = attribute(sql, campaigns, project.settings.seeds)
    for reason in (UNKNOWN, UNEXPOSED):
        lost = rows.filter(pc.field("_reason") == reason)
        names = pc.coalesce(lost["advertiser_id"], lost["conversion_id"]).unique()[:SAMPLES_PER_REASON]
        drops.add(reason, len(lost), ({"value": masked(name)} for name in names.to_pylist()))
    kept = rows.filter(rows["_reason"].is_null()).drop_columns("_reason")
    if (
        drops.counts[UNKNOWN]
        and drops.counts[UNKNOWN] >= len(rows)
        and (
            sum(part.meta["conversions"] for part in parts)
            == sum(week["pending"] for part in parts for week in part.meta["weeks"].values())
        )
    ):
        url = next(part.meta["url"] for part in parts if part.meta["conversions"])
        raise InputError(
            f"{url}: no conversion has a campaign_id, and no campaign has their advertiser or tag. "
            "Say whose they are in the columns advertiser_id or conversion_id of the table campaigns."
        )
    return kept, len(rows) - len(kept)


def _slice_name(project: Project, week: _Week) -> str:
    """Named for its content, so that the table in force keeps its slices until a new table is whole."""
    given = week.attributed["campaign_id"].to_pylist() if week.attributed else []
    which = week.attributed.select(["user_id", "timestamp"]).to_pydict() if week.attributed else {}
    limit = project.settings.ingest.max_weekly_events_per_user
    key = fingerprint([__version__, week.rows, week.digest % 2**64, given, which, limit])
    return f"{week.table}_weeks/{day_date(week.monday)}-{key}"


def _build_slice(project: Project, sql: duckdb.DuckDBPyConnection, week: _Week) -> Artifact:
    return project.store.build(_slice_name(project, week), partial(_write_slice, project, sql, week))


def _write_slice(
    project: Project, sql: duckdb.DuckDBPyConnection, week: _Week, folder: Folder
) -> dict[str, Any]:
    tables.scan(sql, "parts", week.parts)
    schema, present = tables.SCHEMAS[week.table], sql.table("parts").columns
    extra = sorted(name for name in present if name not in schema.names and name != "_key")
    columns = ", ".join(f'"{name}"' for name in (*schema.names, *extra))
    start, end = day_date(week.monday), day_date(week.monday + 7)
    source = f"FROM parts WHERE timestamp >= '{start}' AND timestamp < '{end}'"
    if week.table == "ad_events":
        source += " AND campaign_id NOT NULL"
    if week.attributed:
        sql.register("attributed", week.attributed.select(present))
        source += " UNION ALL BY NAME FROM attributed"
    if "_key" in present:
        kind = "event" if week.table == "ad_events" else "kind"
        first = f"row_number() OVER (PARTITION BY _key, user_id, {kind} ORDER BY timestamp, {columns}) = 1"
        sql.execute(f"CREATE OR REPLACE TABLE earliest AS FROM ({source}) QUALIFY _key IS NULL OR {first}")
        source = "FROM earliest"
    # Only rows that share a user and a time can be repeats. The others stream past.
    sql.execute(f"""
        CREATE OR REPLACE VIEW week AS SELECT *, hash(user_id, timestamp) AS _moment FROM ({source});
        CREATE OR REPLACE TABLE shared AS SELECT _moment FROM week GROUP BY 1 HAVING count(*) > 1
    """)
    sql.execute(
        f"COPY (SELECT {columns} FROM week ANTI JOIN shared USING (_moment) UNION ALL "
        f"SELECT DISTINCT {columns} FROM week SEMI JOIN shared USING (_moment)) "
        f"TO {literal(folder.url(tables.ROWS))} "
        "(FORMAT parquet, DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false)"
    )
    [(rows, first_day, last_day, most, user)] = sql.execute(
        f"""SELECT sum(n), min(first), max(last), max(n), arg_max(user_id, n) FROM (
            SELECT user_id, count(*) AS n, min({_DAY}) AS first, max({_DAY}) AS last
            FROM read_parquet($1, hive_partitioning = false) GROUP BY 1)""",
        [folder.url(tables.ROWS)],
    ).fetchall()
    if most > (limit := project.settings.ingest.max_weekly_events_per_user):
        raise InputError(
            f"{week.parts[0].meta['url']}: user {masked(user)!r} has {most:,} events in the week of "
            f"{day_date(week.monday)}; the limit is {limit:,}. If that id is shared or a robot's, list it in "
            "ingest.placeholder_ids. Otherwise raise ingest.max_weekly_events_per_user."
        )
    return {"rows": rows, "first_day": first_day, "last_day": last_day}
