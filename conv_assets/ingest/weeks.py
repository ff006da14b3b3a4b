"""The event tables: which weekly slices they are made of, and which of those must be written anew."""

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets import tables
from conv_assets.basics.code import code_version
from conv_assets.basics.days import day_date
from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import fingerprint
from conv_assets.ingest import dated
from conv_assets.ingest.attribution import UNEXPOSED, UNKNOWN, attribute
from conv_assets.ingest.cleaned import PIECE_BYTES, map_with_sql
from conv_assets.ingest.drops import SAMPLES_PER_REASON, Drops, masked
from conv_assets.ingest.slices import Stretch, Week, build_slices
from conv_assets.project import Scope
from conv_assets.store import Artifact
from conv_assets.tables.facts import AdEventFacts, DroppedRow, FileFacts, LogFacts, SliceFacts, TableFacts
from conv_assets.tables.goals import Goal


def build_weeks(
    scope: Scope,
    name: str,
    cleaned: list[Artifact],
    campaigns: pa.Table | None,
    goals: list[Goal],
    read: TableFacts,
) -> LogFacts:
    """Store the log's slices, and complete the facts of what was `read`.

    `campaigns` is given when some conversions lack one.
    """
    weeks: dict[int, Week] = {}
    files, drops = list(map(FileFacts.of, cleaned)), Drops()
    drops.absorb(read)
    for artifact, file in zip(cleaned, files, strict=True):
        for monday, share in file.weeks.items():
            week = weeks.setdefault(monday, Week(monday))
            week.files.append(artifact)
            week.rows += share.rows - share.pending
            week.digest += share.digest
    lost = attributed = copies = 0
    if campaigns is not None:
        rows, lost, copies = _attribute(scope, cleaned, campaigns, drops)
        attributed = len(rows)
        mondays = pc.floor_temporal(rows["timestamp"], unit="week").cast(pa.date32()).cast(pa.int32())
        for monday in mondays.unique().to_pylist():
            weeks[monday].attributed = rows.filter(pc.equal(mondays, monday))
    for activity in tables.event_slices(scope, "activity") if goals else []:
        monday = (SliceFacts.of(activity).first_day + 3) // 7 * 7 - 3
        weeks.setdefault(monday, Week(monday)).activity = activity
    built = _slices(scope, name, [week for _, week in sorted(weeks.items())], goals)
    if not (slices := {each.name: facts for each in built if (facts := SliceFacts.of(each)).rows}):
        raise InputError(
            f"campaigns: no row of activity meets the goal of {goals[0].campaign_id!r} or of any other campaign. "
            "Spell goal_item, goal_category and goal_kind as activity's item_id, category and kind are spelt."
            if goals
            else f"{files[0].url}: no row names a campaign. Fill the column campaign_id."
        )
    total = sum(each.rows for each in slices.values())
    from_goals = sum(each.from_goals for each in slices.values())
    drops.add("repeated row", sum(file.rows for file in files) + from_goals + copies - lost - total)
    log = LogFacts(
        **dict(read.but(read=read.read + from_goals + copies, rows=total, **drops.fields())),
        first_day=min(each.first_day for each in slices.values()),
        last_day=max(each.last_day for each in slices.values()),
        slices=list(slices),
        empty_slices=[each.name for each in built if each.name not in slices],
    )
    return (
        AdEventFacts(**dict(log), attributed=attributed, from_goals=from_goals)
        if name == "ad_events"
        else log
    )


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
        files = [file.name for file in week.files]
        if files != before or week.size > room:
            stretches.append(Stretch(table, {}, goals))
            before, room = files, PIECE_BYTES
        stretches[-1].weeks[name] = week
        room -= week.size
    written = map_with_sql(scope, build_slices, stretches, f"Cutting {table} into weeks")
    new = {each.name: each for stretch in written for each in stretch}
    return [stored or new[name] for name, stored in slices.items()]


def _attribute(
    scope: Scope, cleaned: list[Artifact], campaigns: pa.Table, drops: Drops
) -> tuple[pa.Table, int, int]:
    """The conversions that found a campaign, the number that did not, and the number of copies for holdouts."""
    with scope.sql() as sql:
        tables.scan(sql, "events", cleaned)
        rows = attribute(sql, campaigns, scope.settings.seeds)
    for reason in (UNKNOWN, UNEXPOSED):
        lost = rows.filter(pc.field("_reason") == reason)
        names = pc.coalesce(lost["advertiser_id"], lost["conversion_id"]).unique()[:SAMPLES_PER_REASON]
        drops.add(reason, len(lost), (DroppedRow(reason=reason, value=masked(n)) for n in names.to_pylist()))
    kept = rows.filter(rows["_reason"].is_null())
    converting = [file for file in map(FileFacts.of, cleaned) if file.conversions]
    all_pending = all(
        file.conversions == sum(week.pending for week in file.weeks.values()) for file in converting
    )
    if all_pending and drops.counts[UNKNOWN] >= len(rows):
        raise InputError(
            f"{converting[0].url}: no conversion has a campaign_id, and no campaign has their advertiser or tag. "
            "Say whose they are in the columns advertiser_id or conversion_id of the table campaigns."
        )
    return (
        kept.drop_columns(["_reason", "_is_copy"]),
        len(rows) - len(kept),
        len(kept.filter(kept["_is_copy"])),
    )


def _slice_name(table: str, week: Week, goals_key: str, limit: int) -> str:
    """Named for its content, so that the table in force keeps its slices until a new table is whole."""
    given = (
        week.attributed.select(["campaign_id", "user_id", "timestamp"]).to_pydict() if week.attributed else {}
    )
    goals = [week.activity.name, goals_key] if week.activity else []
    key = fingerprint([code_version(__name__), week.rows, week.digest % 2**64, given, goals, limit])
    return f"{table}_weeks/{day_date(week.monday)}-{key}"
