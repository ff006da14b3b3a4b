"""The event tables: which weekly slices they are made of, and which of those must be written anew."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets import tables
from conv_assets.basics.code import code_version
from conv_assets.basics.days import day_date
from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import fingerprint
from conv_assets.ingest import dated
from conv_assets.ingest.attribution import UNEXPOSED, UNKNOWN, attribute
from conv_assets.ingest.drops import SAMPLES_PER_REASON, Drops, masked
from conv_assets.ingest.parts import PIECE_BYTES, map_with_sql
from conv_assets.ingest.slices import Stretch, Week, build_slices
from conv_assets.project import Scope
from conv_assets.store import Artifact
from conv_assets.tables.goals import Goal


def build_weeks(
    scope: Scope,
    name: str,
    parts: list[Artifact],
    campaigns: pa.Table | None,
    goals: list[Goal],
    drops: Drops,
) -> dict[str, Any]:
    """`campaigns` is given when some conversions lack one. Returns the facts for the table's `meta`."""
    weeks: dict[int, Week] = {}
    for part in parts:
        for monday, facts in part.meta["weeks"].items():
            week = weeks.setdefault(int(monday), Week(int(monday)))
            week.parts.append(part)
            week.rows += facts["rows"] - facts["pending"]
            week.digest += facts["digest"]
    lost = attributed = 0
    if campaigns is not None:
        rows, lost = _attribute(scope, parts, campaigns, drops)
        attributed = len(rows)
        mondays = pc.floor_temporal(rows["timestamp"], unit="week").cast(pa.date32()).cast(pa.int32())
        for monday in mondays.unique().to_pylist():
            weeks[monday].attributed = rows.filter(pc.equal(mondays, monday))
    for piece in tables.event_slices(scope, "activity") if goals else []:
        monday = (piece.meta["first_day"] + 3) // 7 * 7 - 3
        weeks.setdefault(monday, Week(monday)).activity = piece
    built = _slices(scope, name, [week for _, week in sorted(weeks.items())], goals)
    if not (slices := [piece for piece in built if piece.meta["rows"]]):
        raise InputError(
            f"campaigns: no row of activity meets the goal of {goals[0].campaign_id!r} or of any other campaign. "
            "Spell goal_item, goal_category and goal_kind as activity's item_id, category and kind are spelt."
            if goals
            else f"{parts[0].meta['url']}: no row names a campaign. Fill the column campaign_id."
        )
    total, from_goals = (sum(piece.meta[key] for piece in slices) for key in ("rows", "from_goals"))
    drops.add("repeated row", sum(part.meta["rows"] for part in parts) - lost - (total - from_goals))
    return {
        "read": sum(part.meta["read"] for part in parts) + from_goals,
        "rows": total,
        "first_day": slices[0].meta["first_day"],
        "last_day": slices[-1].meta["last_day"],
        "slices": [piece.name for piece in slices],
        "empty_slices": [piece.name for piece in built if not piece.meta["rows"]],
    } | ({"attributed": attributed, "from_goals": from_goals} if name == "ad_events" else {})


def _slices(scope: Scope, table: str, weeks: list[Week], goals: list[Goal]) -> list[Artifact]:
    """The slice of each week that may have rows: the stored one, or else a new one."""
    settings = scope.settings.ingest
    goals_key = fingerprint([goals, dated.zones(settings)])
    slices: dict[str, Artifact | None] = {}
    stretches: list[Stretch] = []
    before, room = None, 0
    for week in (week for week in weeks if week.rows or week.attributed or week.activity):
        name = _slice_name(table, week, goals_key, settings.max_weekly_events_per_user)
        slices[name] = scope.store.find(name)
        if slices[name]:
            before = None
            continue
        files = [part.name for part in week.parts]
        if files != before or week.size > room:
            stretches.append(Stretch(table, {}, goals))
            before, room = files, PIECE_BYTES
        stretches[-1].weeks[name] = week
        room -= week.size
    written = map_with_sql(scope, build_slices, stretches, f"Cutting {table} into weeks")
    new = {piece.name: piece for pieces in written for piece in pieces}
    return [stored or new[name] for name, stored in slices.items()]


def _attribute(
    scope: Scope, parts: list[Artifact], campaigns: pa.Table, drops: Drops
) -> tuple[pa.Table, int]:
    """The conversions that found a campaign, and the number that did not."""
    with scope.sql() as sql:
        tables.scan(sql, "events", parts)
        rows = attribute(sql, campaigns, scope.settings.seeds)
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


def _slice_name(table: str, week: Week, goals_key: str, limit: int) -> str:
    """Named for its content, so that the table in force keeps its slices until a new table is whole."""
    given = (
        week.attributed.select(["campaign_id", "user_id", "timestamp"]).to_pydict() if week.attributed else {}
    )
    goals = [week.activity.name, goals_key] if week.activity else []
    key = fingerprint([code_version(__name__), week.rows, week.digest % 2**64, given, goals, limit])
    return f"{table}_weeks/{day_date(week.monday)}-{key}"
