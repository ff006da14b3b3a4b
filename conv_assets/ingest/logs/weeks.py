"""Partitions an event log into slices of whole weeks, and rewrites only the slices whose rows have changed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.cleaned import with_rows
from conv_assets.ingest.cleaning.drops import SAMPLES_PER_REASON, Drops, masked, no_paid_order
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.logs import dated
from conv_assets.ingest.logs.attribution import UNEXPOSED, UNKNOWN, attribute
from conv_assets.ingest.logs.segments import monday_of
from conv_assets.ingest.logs.slices import SlicePlan, Week, build_slice
from conv_assets.ingest.orders.settling import settle_orders
from conv_assets.ingest.sql_pieces import map_with_sql
from conv_assets.project import Scope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Artifact
from conv_assets.project.store.scratch import scratch_folder
from conv_assets.project.tables.facts import (
    AdEventFacts,
    DroppedRow,
    FileFacts,
    LogFacts,
    SliceFacts,
    TableFacts,
)
from conv_assets.project.tables.goals import Goal

SLICE_ROWS = 150_000
"""Weeks share a slice while they have no more rows than this together, since each slice has a fixed cost."""


def build_weeks(
    scope: Scope,
    name: str,
    inputs: list[Input],
    files: list[FileFacts],
    campaigns: pa.Table | None,
    goals: list[Goal],
    read: TableFacts,
) -> LogFacts:
    """Store the slices of a log, and return the log's facts.

    Args:
        scope: Gives the settings, the store and the engine.
        name: "activity" or "ad_events".
        inputs: The log's inputs, which are already cleaned.
        files: The facts of each input.
        campaigns: The table `campaigns` if some conversions name no campaign, or else None.
        goals: The goals that derive conversions from the stored `activity`.
        read: The counts from cleaning, to which the rows that are dropped here are added.
    """
    weeks: dict[int, Week] = {}
    drops = Drops()
    drops.absorb(read)
    for source, file in zip(inputs, files, strict=True):
        for monday, share in file.weeks.items():
            week = weeks.setdefault(monday, Week(monday))
            week.files.append(source)
            week.rows += share.rows - share.pending
            week.digest += share.digest
    lost = attributed = copies = 0
    if campaigns is not None:
        rows, lost, copies = _attribute(scope, with_rows(scope, inputs), campaigns, drops)
        attributed = len(rows)
        mondays = pc.floor_temporal(rows["timestamp"], unit="week").cast(pa.date32()).cast(pa.int32())
        for monday in mondays.unique().to_pylist():
            weeks[monday].attributed = rows.filter(pc.equal(mondays, monday))
    activity_slices = tables.event_slices(scope, "activity") if goals else []
    for activity in activity_slices:
        for day, count in SliceFacts.of(activity).rows_by_day.items():
            monday = monday_of(day)
            week = weeks.setdefault(monday, Week(monday))
            week.activity = activity
            week.activity_rows += count
    with scratch_folder(scope.store) as scratch:
        orders = settle_orders(scope, inputs, files, scratch)
        for monday, (lines, digest) in orders.weeks.items():
            weeks[monday].rows += lines
            weeks[monday].digest += digest
            weeks[monday].orders_url = orders.url
        built = _slices(scope, name, [week for _, week in sorted(weeks.items())], goals)
    for reason, lines in orders.dropped.items():
        drops.add(reason, lines)
        lost += lines
    if orders.url and not built:
        raise no_paid_order(next(file.url for file in files if file.order_rows))
    described = {artifact.name: SliceFacts.of(artifact) for artifact in built}
    slices = {slice_name: facts for slice_name, facts in described.items() if facts.rows}
    if not slices:
        raise InputError(
            f"campaigns: no row of activity meets the goal of {goals[0].campaign_id!r} or of any other campaign. "
            "Spell goal_item, goal_category and goal_kind as activity's item_id, category and kind are spelt."
            if goals
            else f"{files[0].url}: no row names a campaign. Fill the column campaign_id."
        )
    total = sum(slice_facts.rows for slice_facts in slices.values())
    from_goals = sum(slice_facts.from_goals for slice_facts in slices.values())
    drops.add("repeated row", sum(file.rows for file in files) + from_goals + copies - lost - total)
    log = LogFacts(
        **dict(read.but(read=read.read + from_goals + copies, rows=total, **drops.fields())),
        first_day=min(slice_facts.first_day for slice_facts in slices.values()),
        last_day=max(slice_facts.last_day for slice_facts in slices.values()),
        slices=list(slices),
        empty_slices=[slice_name for slice_name in described if slice_name not in slices],
    )
    return (
        AdEventFacts(**dict(log), attributed=attributed, from_goals=from_goals)
        if name == "ad_events"
        else log
    )


def _slices(scope: Scope, table: str, weeks: list[Week], goals: list[Goal]) -> list[Artifact]:
    """Return the slices of the weeks that may have rows, writing those that are not in the store."""
    settings = scope.settings.ingest
    rules = fingerprint([goals and [goals, dated.zones(settings)], settings.max_weekly_events_per_user])
    filled = [week for week in weeks if week.rows or week.attributed or week.activity]
    plans = [SlicePlan(table, _slice_name(table, group, rules), group, goals) for group in _grouped(filled)]
    stored = [scope.store.find(plan.name) for plan in plans]
    missing = [plan for plan, cached in zip(plans, stored, strict=True) if cached is None]
    needed = {id(file): file for plan in missing for file in plan.files}
    cleaned = dict(zip(needed, with_rows(scope, list(needed.values())), strict=True))
    missing = [replace(plan, cleaned=[cleaned[id(file)] for file in plan.files]) for plan in missing]
    built = iter(map_with_sql(scope, build_slice, missing, f"Sorting {table} by week"))
    return [cached or next(built) for cached in stored]


def _grouped(weeks: list[Week], level: int = 8) -> Iterator[list[Week]]:
    """Cut the calendar into blocks of `2 ** level` weeks, and halve each block until it is small or one week.

    The cuts are at fixed dates, so they depend on the rows alone, and a new week changes only its own block.
    """
    for _, block in groupby(weeks, lambda week: week.monday // 7 >> level):
        block_weeks = list(block)
        if level == 0 or sum(week.rows + week.activity_rows for week in block_weeks) <= SLICE_ROWS:
            yield block_weeks
        else:
            yield from _grouped(block_weeks, level - 1)


def _attribute(
    scope: Scope, cleaned: list[Artifact], campaigns: pa.Table, drops: Drops
) -> tuple[pa.Table, int, int]:
    """Return the conversions that got a campaign, the number that did not, and the number of copies for holdouts."""
    with scope.sql() as sql:
        rows = attribute(scope, sql, cleaned, campaigns)
    for reason in (UNKNOWN, UNEXPOSED):
        lost = rows.filter(pc.field("_reason") == reason)
        names = pc.coalesce(lost["advertiser_id"], lost["conversion_id"]).unique()[:SAMPLES_PER_REASON]
        drops.add(
            reason, len(lost), (DroppedRow(reason=reason, value=masked(name)) for name in names.to_pylist())
        )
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


def _slice_name(table: str, weeks: list[Week], rules: str) -> str:
    """Name a slice for its content, so that the current table keeps its slices until a new table is complete."""
    contents = [
        [
            week.monday,
            week.rows,
            week.digest % 2**64,
            week.attributed and week.attributed.select(["campaign_id", "user_id", "timestamp"]).to_pydict(),
            week.activity and week.activity.name,
        ]
        for week in weeks
    ]
    return (
        f"{table}_weeks/{day_date(weeks[0].monday)}-{fingerprint([code_version(__name__), contents, rules])}"
    )
