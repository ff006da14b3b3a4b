"""Builds an input table: lists its files, cleans the new ones, and merges them into the stored table."""

import duckdb
import pyarrow as pa

from conv_assets.ingest.cleaning.cleaned import clean_files, cleaned_name, evict_cached_rows
from conv_assets.ingest.cleaning.drops import BAD, Drops, count, explain, refuse_too_many
from conv_assets.ingest.cleaning.reading import FileReading
from conv_assets.ingest.cleaning.screening import merge_linkable_ids
from conv_assets.ingest.files import SUPERSEDED
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.logs import dated
from conv_assets.ingest.logs.attribution import tables_with_links
from conv_assets.ingest.logs.weeks import SLICE_ROWS, build_weeks
from conv_assets.ingest.small import build_small, read_campaigns
from conv_assets.ingest.sources import TableInputs, list_table
from conv_assets.ingest.sql_pieces import map_with_sql
from conv_assets.ingest.table_key import store_table
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.facts import (
    FileFacts,
    LogFacts,
    SliceFacts,
    TableFacts,
)
from conv_assets.project.tables.goals import Goal, read_goals


def read_table(scope: Scope, name: str) -> Artifact:
    """Bring the table `name` up to date with its files, and return its artifact.

    Only new and changed files are read. Where campaigns have goals, `ad_events` also takes conversions from the
    stored `activity`, which must be ingested first.

    Raises:
        InputError: A file is unreadable or has too many bad rows, or a required table is empty. The stored table
            and its slices then stay as they were.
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
    facts = _sum_file_facts(files, listing)
    if name in tables.LOGS:
        artifact = _build_log(scope, name, listing.files, cleaned, campaigns, goals, facts)
    else:
        artifact = build_small(scope, name, list(zip(listing.files, cleaned, strict=True)), facts)
    scope.store.keep_only(f"{name}_files", (file.name for file in cleaned))
    _warn_of_bad_rows(name, files, facts)
    return artifact


def _sum_file_facts(files: list[FileFacts], listing: TableInputs) -> TableFacts:
    """Add up the counts from cleaning. The rows that merging keeps and drops are filled in later."""
    drops = Drops()
    for file in files:
        drops.absorb(file)
    return TableFacts(
        read=sum(file.read for file in files),
        files=len({file.file for file in files}),
        superseded_files=sum(reason == SUPERSEDED for reason in listing.passed_over.values()),
        empty_files=sorted({file.file for file in files} - {file.file for file in files if file.read}),
        unread_consent=sorted({column for file in files for column in file.unread_consent}),
        blanked_values=sum(file.blanked_values for file in files),
        **drops.fields(),
    )


def _warn_of_bad_rows(name: str, files: list[FileFacts], facts: TableFacts) -> None:
    for reason in BAD:
        if dropped := count(facts, [reason]):
            first = next(file for file in files if count(file, [reason]))
            log.warning("%s: dropped %d bad rows like this one. %s", name, dropped, explain(first, reason))


def _refuse_dead_paths(files: list[FileFacts]) -> None:
    """Refuse a nested path without a value in any file. It is misspelt, and would make events look alike."""
    live = {spec for file in files for spec, has_value in file.paths_found.items() if has_value}
    for file in files:
        if dead := sorted(file.paths_found.keys() - live):
            raise InputError(
                f"{file.url}: {dead[0]} matches nothing, here or in any other file of the table. Mend or remove "
                "it under [[ingest.sources]]. A path looks like buyer.id, items[0].sku or params[name]."
            )


def _refuse_empty(scope: Scope, name: str, files: list[FileFacts]) -> None:
    """Raise `InputError` if a required table has no file or no rows."""
    # Not every vendor's feed describes its creatives.
    from_vendor = any(source.preset for source in scope.settings.ingest.sources)
    is_required = name in tables.LOGS or (name == "creatives" and not from_vendor)
    if not is_required or any(file.rows for file in files):
        return
    if not files:
        hint = (
            ""
            if name == "activity"
            else " With only orders, give each campaign a goal_item in campaigns.csv."
        )
        raise InputError(
            f"{scope.input.url()} has no table {name}. Add {name}.csv, {name}.parquet or a folder {name}/, "
            f"or name its files in settings.toml under [[ingest.sources]].{hint}"
        )
    others = f" and {len(files) - 1} more files" if len(files) > 1 else ""
    raise InputError(f"{files[0].url}{others}: the table {name} is empty; it has no rows to use.")


def _build_log(
    scope: Scope,
    name: str,
    inputs: list[Input],
    cleaned: list[Artifact],
    campaigns: pa.Table | None,
    goals: list[Goal],
    facts: TableFacts,
) -> Artifact:
    """Store `activity` or `ad_events` as weekly slices, and evict the cached rows that are no longer needed."""
    files = list(map(FileFacts.of, cleaned))
    settings = scope.settings
    weeks = [file.weeks for file in files]
    params = [facts, weeks, settings.ingest.max_weekly_events_per_user]
    needs_attribution = any(week.pending for file in files for week in file.weeks.values())
    if campaigns is not None and needs_attribution:
        params += [campaigns.to_pylist(), settings.seeds.post_click_days, settings.seeds.post_view_days]
        params += [settings.audience.phone_region, [table.id for table in tables_with_links(scope)]]
    else:
        campaigns = None
    if goals:
        params += [goals, dated.zones(settings.ingest)]

    def write(folder: Folder) -> LogFacts:
        merge_linkable_ids(scope, cleaned, folder)
        return build_weeks(scope, name, inputs, files, campaigns, goals, facts)

    artifact = store_table(scope, name, write, params, [scope.store.get("activity")] if goals else [])
    stored = LogFacts.of(artifact)
    scope.store.keep_only(f"{name}_weeks", stored.slices + stored.empty_slices)
    # With goals or attribution nothing is evicted, because a change to either rewrites every slice. The files of the
    # last slice also stay, because the next rows often go there, unless it is a busy week that has ended.
    if campaigns is None and not goals:
        last = SliceFacts.of(scope.store.get(stored.slices[-1]))
        is_full = last.rows > SLICE_ROWS and day_date(last.last_day).isoweekday() == 7
        evict_cached_rows(scope, inputs, last.last_day if is_full else last.first_day - 6)
    return artifact


def campaign_ids(scope: Scope, keep: bool = False) -> list[str]:
    """Return the sorted ids of all campaigns that any table names. Only files that are not yet cached are opened.

    With `keep`, which needs the store's lock, those are cached, so that a run need not read them again.
    Otherwise nothing is written.
    """
    files = [
        file for name in ("ad_events", "creatives", "campaigns") for file in list_table(scope, name).files
    ]
    stored = clean_files(scope, files) if keep else [scope.store.find(cleaned_name(file)) for file in files]
    new = [file for file, cleaned in zip(files, stored, strict=True) if cleaned is None]
    known = (FileFacts.of(cleaned).campaigns for cleaned in stored if cleaned)
    return sorted(set[str]().union(*known, *map_with_sql(scope, _campaigns_in, new, "Finding campaigns")))


def _campaigns_in(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> set[str]:
    reading = FileReading(file)
    for _ in reading.rows(sql):
        pass
    return reading.campaigns
