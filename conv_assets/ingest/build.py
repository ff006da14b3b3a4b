"""The six clean tables."""

from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa

from conv_assets import tables
from conv_assets.basics.errors import InputError
from conv_assets.basics.progress import log
from conv_assets.ingest import dated
from conv_assets.ingest.batches import Input
from conv_assets.ingest.drops import BAD, Drops, count, explain, refuse_too_many
from conv_assets.ingest.files import SUPERSEDED
from conv_assets.ingest.parts import FileReading, build_parts, map_with_sql, part_name
from conv_assets.ingest.small import looked_up, merge, merge_users, read_campaigns, read_lookup
from conv_assets.ingest.sources import list_table
from conv_assets.ingest.weeks import build_weeks
from conv_assets.project import Scope, Stage, StageScope, stage
from conv_assets.store import Artifact, Folder
from conv_assets.tables.goals import Goal, read_goals


def read_table(scope: Scope, name: str) -> Artifact:
    """Read the table's new and changed files. A failure leaves the stored table and its slices as they were.

    `meta` has `rows`, `read`, `files`, `superseded_files`, `empty_files`, `dropped` (rows by reason) and
    `samples`; for a log also `first_day`, `last_day` and `slices`. Where campaigns have goals, `ad_events`
    also takes conversions from the stored `activity`, which must be ingested first.
    """
    listing = list_table(scope, name)
    parts = build_parts(scope, listing.files)
    facts = [part.meta for part in parts]
    refuse_too_many(name, facts, scope.settings.ingest)
    _refuse_dead_paths(facts)
    campaigns = read_campaigns(scope) if name in ("ad_events", "creatives") else None
    goals = read_goals(campaigns) if campaigns is not None else []
    if not goals:
        _refuse_empty(scope, name, facts)
    drops = Drops()
    for file in facts:
        drops.absorb(file)
    meta = {
        "read": sum(file["read"] for file in facts),
        "files": len({file["file"] for file in facts}),
        "superseded_files": sum(reason == SUPERSEDED for reason in listing.passed_over.values()),
        "empty_files": sorted(
            {file["file"] for file in facts if not file["read"]}
            - {file["file"] for file in facts if file["read"]}
        ),
        "unread_consent": sorted({column for file in facts for column in file["unread_consent"]}),
    }
    if name in tables.LOGS:
        meta["blanked_values"] = sum(file["blanked_values"] for file in facts)
        artifact = _build_log(scope, name, parts, campaigns, goals, meta, drops)
        scope.store.keep_only(f"{name}_weeks", artifact.meta["slices"] + artifact.meta["empty_slices"])
    else:
        artifact = _build_small(scope, name, list(zip(listing.files, parts, strict=True)), meta, drops)
    scope.store.keep_only(f"{name}_files", (part.name for part in parts))
    for reason in (reason for reason in BAD if reason in drops.counts):
        first = next(file for file in facts if count(file, [reason]))
        log.warning(
            "%s: dropped %d bad rows like this one. %s", name, drops.counts[reason], explain(first, reason)
        )
    return artifact


def _table_stage(
    name: str, description: str, inputs: Sequence[str] = (), **flags: Any
) -> Stage[[], Artifact]:
    settings = ["ingest", "features.taxonomy", *["seeds"] * (name == "ad_events")]

    @stage(
        name,
        group="input",
        inputs=inputs,
        settings=settings,
        reads_files=True,
        description=description,
        **flags,
    )
    def table(scope: StageScope) -> Artifact:
        return read_table(scope, name)

    return table


TABLE_STAGES = {
    each.name: each
    for each in (
        _table_stage(
            "users", "One row per user with demographics, or with contact data for export. Optional."
        ),
        _table_stage(
            "campaigns",
            "One row per campaign that has a name, a goal, a bid or settings of its own.",
            kept=True,
        ),
        _table_stage(
            "activity",
            "One row per thing a user did: page views, searches, purchases. Clean, typed and without repeats.",
            in_backfill=False,
        ),
        _table_stage(
            "ad_events",
            "One row per view, click or conversion, each with its campaign. Goals add conversions from activity.",
            ["activity", "campaigns"],
        ),
        _table_stage(
            "creatives", "One row per campaign and creative, with its text and landing URL.", ["campaigns"]
        ),
    )
}
"""All tables but `opt_outs`, whose stage adds those who have said no before. Their keys follow their content."""


def _refuse_dead_paths(facts: list[dict[str, Any]]) -> None:
    """A path that leads nowhere in any file is misspelt, and would make distinct events look alike."""
    found = {spec for file in facts for spec, has_value in file["paths_found"].items() if has_value}
    for file in facts:
        if dead := sorted(file["paths_found"].keys() - found):
            raise InputError(
                f"{file['url']}: {dead[0]} matches nothing, here or in any other file of the table. Mend or remove "
                "it under [[ingest.sources]]. A path looks like buyer.id, items[0].sku or params[name]."
            )


def _refuse_empty(scope: Scope, name: str, facts: list[dict[str, Any]]) -> None:
    # Not every vendor's feed describes its creatives.
    from_vendor = any(source.preset for source in scope.settings.ingest.sources)
    if any(file["rows"] for file in facts) or not (
        name in tables.LOGS or (name == "creatives" and not from_vendor)
    ):
        return
    if not facts:
        raise InputError(
            f"{scope.input.url()} has no table {name}. Add {name}.csv, {name}.parquet or a folder {name}/, "
            "or name its files in settings.toml under [[ingest.sources]]."
            + " With only orders, give each campaign a goal_item in campaigns.csv."
            * (name != "activity")
        )
    others = f" and {len(facts) - 1} more files" if len(facts) > 1 else ""
    raise InputError(f"{facts[0]['url']}{others}: the table {name} is empty; it has no rows to use.")


def _build_log(
    scope: Scope,
    name: str,
    parts: list[Artifact],
    campaigns: pa.Table | None,
    goals: list[Goal],
    meta: dict[str, Any],
    drops: Drops,
) -> Artifact:
    settings, weeks = scope.settings, [part.meta["weeks"] for part in parts]
    params = [meta, drops.meta(), weeks, settings.ingest.max_weekly_events_per_user]
    if campaigns is not None and any(week["pending"] for file in weeks for week in file.values()):
        params += [campaigns.to_pylist(), settings.seeds.post_click_days, settings.seeds.post_view_days]
    else:
        campaigns = None
    if goals:
        params += [goals, dated.zones(settings.ingest)]

    def write(folder: Folder) -> dict[str, Any]:
        return meta | build_weeks(scope, name, parts, campaigns, goals, drops) | drops.meta()

    return scope.store.build(
        name, write, inputs=[scope.store.get("activity")] if goals else [], params=params
    )


def _build_small(
    scope: Scope, name: str, parts: list[tuple[Input, Artifact]], meta: dict[str, Any], drops: Drops
) -> Artifact:
    lookups: dict[str, dict[str, str]] = {}
    for feed in {file.feed.files: file.feed for file, _ in parts if file.feed.lookup}.values():
        with scope.sql() as sql:
            lookups[feed.files] = read_lookup(scope, sql, feed)

    def write(folder: Folder) -> dict[str, Any]:
        pieces = [
            (file, looked_up(part.folder.read_table(piece), file.feed, lookups.get(file.feed.files, {})))
            for file, part in parts
            for piece in (part.folder.files() if part.meta["rows"] else [])
        ]
        rows, facts = tables.SCHEMAS[name].empty_table(), dict[str, Any]()
        if pieces:
            with scope.sql() as sql:
                if name == "users":
                    rows, facts = merge_users(sql, pieces, consent, drops)
                else:
                    rows = merge(sql, name, pieces, drops)
        elif name == "users":
            rows = rows.append_column(tables.CONSENT, pa.array([], pa.bool_()))
        folder.write_table(tables.ROWS, rows)
        return {"rows": len(rows)} | facts | meta | drops.meta()

    consent = scope.settings.ingest.consent if name == "users" else {}
    contents = [(part.meta["digest"], file.feed.preset) for file, part in parts]
    return scope.store.build(name, write, params=[meta, drops.meta(), contents, lookups, consent])


def campaign_ids(scope: Scope) -> list[str]:
    """Every campaign that a table names. Opens only files not yet ingested, and writes nothing."""
    found: set[str] = set()
    new = []
    for name in ("ad_events", "creatives", "campaigns"):
        for file in list_table(scope, name).files:
            if part := scope.store.find(part_name(file)):
                found.update(part.meta["campaigns"])
            else:
                new.append(file)
    return sorted(found.union(*map_with_sql(scope, _campaigns_in, new, "Finding campaigns")))


def _campaigns_in(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> set[str]:
    reading = FileReading(file)
    for _ in reading.kept(sql):
        pass
    return reading.campaigns
