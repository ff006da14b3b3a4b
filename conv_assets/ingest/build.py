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
from conv_assets.ingest.cleaned import FileReading, clean_files, cleaned_name, let_go_of_rows, map_with_sql
from conv_assets.ingest.drops import BAD, Drops, count, explain, refuse_too_many
from conv_assets.ingest.files import SUPERSEDED
from conv_assets.ingest.small import looked_up, merge, merge_users, read_campaigns, read_lookup
from conv_assets.ingest.sources import list_table
from conv_assets.ingest.weeks import build_weeks
from conv_assets.project import Scope, Stage, StageScope, stage
from conv_assets.store import Artifact, Folder
from conv_assets.tables.facts import AdEventFacts, FileFacts, LogFacts, SliceFacts, TableFacts, UserFacts
from conv_assets.tables.goals import Goal, read_goals

_FACTS: dict[str, type[TableFacts]] = {"users": UserFacts, "activity": LogFacts, "ad_events": AdEventFacts}


def read_table(scope: Scope, name: str) -> Artifact:
    """Read the table's new and changed files. A failure leaves the stored table and its slices as they were.

    Where campaigns have goals, `ad_events` also takes conversions from the stored `activity`, which must be
    ingested first.
    """
    listing = list_table(scope, name)
    cleaned = clean_files(scope, listing.files)
    files = list(map(FileFacts.of, cleaned))
    refuse_too_many(name, files, scope.settings.ingest)
    _refuse_dead_paths(files)
    campaigns = read_campaigns(scope) if name in ("ad_events", "creatives") else None
    goals = read_goals(campaigns) if campaigns is not None else []
    if not goals:
        _refuse_empty(scope, name, files)
    drops = Drops()
    for file in files:
        drops.absorb(file)
    facts = TableFacts(
        read=sum(file.read for file in files),
        files=len({file.file for file in files}),
        superseded_files=sum(reason == SUPERSEDED for reason in listing.passed_over.values()),
        empty_files=sorted({file.file for file in files} - {file.file for file in files if file.read}),
        unread_consent=sorted({column for file in files for column in file.unread_consent}),
        blanked_values=sum(file.blanked_values for file in files),
        **drops.fields(),
    )
    if name in tables.LOGS:
        artifact = _build_log(scope, name, listing.files, files, campaigns, goals, facts)
    else:
        artifact = _build_small(scope, name, list(zip(listing.files, cleaned, strict=True)), facts)
    scope.store.keep_only(f"{name}_files", (each.name for each in cleaned))
    for reason in (reason for reason in BAD if reason in drops.counts):
        first = next(file for file in files if count(file, [reason]))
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
        facts=_FACTS.get(name, TableFacts),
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
            "One row per view, click, conversion or holdout, with its campaign. Goals add conversions from activity.",
            ["activity", "campaigns"],
        ),
        _table_stage(
            "creatives", "One row per campaign and creative, with its text and landing URL.", ["campaigns"]
        ),
    )
}
"""All tables but `opt_outs`, whose stage adds those who have said no before. Their keys follow their content."""


def _refuse_dead_paths(files: list[FileFacts]) -> None:
    """A path that leads nowhere in any file is misspelt, and would make distinct events look alike."""
    found = {spec for file in files for spec, has_value in file.paths_found.items() if has_value}
    for file in files:
        if dead := sorted(file.paths_found.keys() - found):
            raise InputError(
                f"{file.url}: {dead[0]} matches nothing, here or in any other file of the table. Mend or remove "
                "it under [[ingest.sources]]. A path looks like buyer.id, items[0].sku or params[name]."
            )


def _refuse_empty(scope: Scope, name: str, files: list[FileFacts]) -> None:
    # Not every vendor's feed describes its creatives.
    from_vendor = any(source.preset for source in scope.settings.ingest.sources)
    if any(file.rows for file in files) or not (
        name in tables.LOGS or (name == "creatives" and not from_vendor)
    ):
        return
    if not files:
        raise InputError(
            f"{scope.input.url()} has no table {name}. Add {name}.csv, {name}.parquet or a folder {name}/, "
            "or name its files in settings.toml under [[ingest.sources]]."
            + " With only orders, give each campaign a goal_item in campaigns.csv."
            * (name != "activity")
        )
    others = f" and {len(files) - 1} more files" if len(files) > 1 else ""
    raise InputError(f"{files[0].url}{others}: the table {name} is empty; it has no rows to use.")


def _build_log(
    scope: Scope,
    name: str,
    inputs: list[Input],
    files: list[FileFacts],
    campaigns: pa.Table | None,
    goals: list[Goal],
    facts: TableFacts,
) -> Artifact:
    settings, weeks = scope.settings, [file.weeks for file in files]
    params = [facts, weeks, settings.ingest.max_weekly_events_per_user]
    if campaigns is not None and any(week.pending for file in weeks for week in file.values()):
        params += [campaigns.to_pylist(), settings.seeds.post_click_days, settings.seeds.post_view_days]
    else:
        campaigns = None
    if goals:
        params += [goals, dated.zones(settings.ingest)]
    artifact = scope.store.build(
        name,
        lambda _: build_weeks(scope, name, inputs, files, campaigns, goals, facts),
        inputs=[scope.store.get("activity")] if goals else [],
        params=params,
    )
    stored = LogFacts.of(artifact)
    scope.store.keep_only(f"{name}_weeks", stored.slices + stored.empty_slices)
    # A change of goals or of attribution writes every slice anew, and the next rows will often go to the last one.
    if campaigns is None and not goals:
        let_go_of_rows(scope, inputs, SliceFacts.of(scope.store.get(stored.slices[-1])).first_day - 6)
    return artifact


def _build_small(
    scope: Scope, name: str, cleaned: list[tuple[Input, Artifact]], facts: TableFacts
) -> Artifact:
    lookups: dict[str, dict[str, str]] = {}
    for feed in {file.feed.files: file.feed for file, _ in cleaned if file.feed.lookup}.values():
        with scope.sql() as sql:
            lookups[feed.files] = read_lookup(scope, sql, feed)

    def write(folder: Folder) -> TableFacts:
        given = [
            (file, looked_up(each.folder.read_table(stored), file.feed, lookups.get(file.feed.files, {})))
            for file, each in cleaned
            for stored in each.folder.files()
        ]
        rows, drops, found = tables.SCHEMAS[name].empty_table(), Drops(), facts
        drops.absorb(facts)
        if given:
            with scope.sql() as sql:
                if name == "users":
                    rows, stated = merge_users(sql, given, consent, drops)
                    found = stated.but(**dict(facts))
                else:
                    rows = merge(sql, name, given, drops)
        elif name == "users":
            rows = rows.append_column(tables.CONSENT, pa.array([], pa.bool_()))
        folder.write_table(tables.ROWS, rows)
        return found.but(rows=len(rows), **drops.fields())

    consent = scope.settings.ingest.consent if name == "users" else {}
    contents = [(FileFacts.of(each).digest, file.feed.preset) for file, each in cleaned]
    return scope.store.build(name, write, params=[facts, contents, lookups, consent])


def campaign_ids(scope: Scope) -> list[str]:
    """Every campaign that a table names. Opens only files not yet ingested, and writes nothing."""
    found: set[str] = set()
    new = []
    for name in ("ad_events", "creatives", "campaigns"):
        for file in list_table(scope, name).files:
            if stored := scope.store.find(cleaned_name(file)):
                found.update(FileFacts.of(stored).campaigns)
            else:
                new.append(file)
    return sorted(found.union(*map_with_sql(scope, _campaigns_in, new, "Finding campaigns")))


def _campaigns_in(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> set[str]:
    reading = FileReading(file)
    for _ in reading.kept(sql):
        pass
    return reading.campaigns
