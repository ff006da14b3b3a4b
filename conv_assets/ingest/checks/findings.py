"""The checks on the stored input tables, each of which gives a `Finding`.

Where a function takes `sql`, that has each table as a view, and the table `active` of the people in `activity`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import duckdb

from conv_assets.ingest.checks.campaign_columns import idle_columns
from conv_assets.ingest.cleaning.drops import BAD, count
from conv_assets.ingest.columns import squashed
from conv_assets.ingest.files import NO_TABLE, Reason
from conv_assets.ingest.guessing.archives import archived_opt_outs
from conv_assets.ingest.logs.attribution import UNKNOWN
from conv_assets.ingest.sources import list_table, passed_over
from conv_assets.ingest.users.unread_consent import find_unread_consent
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact
from conv_assets.project.tables.ends import find_end
from conv_assets.project.tables.facts import LogFacts, TableFacts, UserFacts
from conv_assets.project.tables.goals import ANY, Goal, match_goals
from conv_assets.project.tables.lasting import UserColumns

_LOW_OVERLAP = 0.2
_REFUSALS = re.compile("opt(ed)?out|unsub|suppress|donot|consent|bl[ao]cklist")


@dataclass(frozen=True)
class Finding:
    """The result of one check on one table. It blocks the run if it has not passed and its severity is "error"."""

    name: str
    table: str
    passed: bool
    severity: Literal["error", "warning"]
    message: str


@dataclass(frozen=True)
class CampaignCounts:
    """The numbers of a campaign's events and creatives."""

    campaign_id: str
    views: int
    clicks: int
    conversions: int
    creatives: int


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def row_findings(table: Artifact) -> Iterator[Finding]:
    """Yield the findings that need no other table: whether rows or values were lost to faults."""
    facts = TableFacts.of(table)
    dropped = {reason: count(facts, [reason]) for reason in (*BAD, UNKNOWN)}
    faults = [f"{reason} ({rows:,} dropped)" for reason, rows in dropped.items() if rows]
    if blanked := facts.blanked_values:
        faults.append(f"unreadable value ({blanked:,} left blank)")
    if facts.empty_files and table.name in tables.LOGS:
        faults.append(f"no rows in {_first_few(facts.empty_files)}")
    message = f"Of {facts.read:,} rows, {facts.rows:,} are kept; faults: {'; '.join(faults) or 'none'}."
    yield Finding("rows_are_sound", table.name, not faults, "warning", message)


def date_finding(scope: Scope, name: str) -> Finding:
    """Fail if the log `name` has events in the future, or long after the rest."""
    end = find_end(scope, name)
    facts = LogFacts.of(scope.store.get(name))
    message = f"Events run from {day_date(facts.first_day)} to {day_date(facts.last_day)}."
    if end.later_rows:
        message += (
            f" {end.later_rows:,} of them lie in the future or long after the rest, and are taken to be misdated:"
            f" the log ends on {day_date(end.last_day)}. If their dates are right, give --as-of."
        )
    return Finding("dates_are_past", name, not end.later_rows, "warning", message)


def with_activity(sql: duckdb.DuckDBPyConnection, rows: str) -> tuple[int, int]:
    """Return how many users the SQL relation `rows` names, and how many of them are in the table `active`."""
    users = f"(SELECT DISTINCT user_id FROM {rows}) LEFT JOIN active USING (user_id)"
    [counts] = sql.sql(f"SELECT count(*), count(active.user_id) FROM {users}").fetchall()
    return counts


def overlap_finding(name: str, total: int, matched: int) -> Finding:
    """Fail if few of a table's users have activity. It is an error if no user of `ad_events` has."""
    passed = matched >= _LOW_OVERLAP * total
    share = f" ({matched / total:.0%})" if total else ""
    advice = "" if passed else "; the two tables may use different user ids"
    message = f"{matched:,} of the {total:,} users in {name}{share} have any activity{advice}."
    fatal = name == "ad_events" and not matched
    return Finding("users_have_activity", name, passed, "error" if fatal else "warning", message)


def file_finding(scope: Scope) -> tuple[Finding, list[str]]:
    """Fail if a file that may hold rows is not read. It is an error if the file may list people who said no.

    Returns:
        The finding, and a sentence for each harmless reason why other files are not read.
    """
    unread: dict[Reason, list[str]] = {}
    for name, reason in passed_over(scope).items():
        unread.setdefault(reason, []).append(name)
    sentences = {
        reason: f"Not read ({reason.text}): {_first_few(names)}." for reason, names in unread.items()
    }
    doubtful = [sentence for reason, sentence in sentences.items() if reason.may_lose_rows]
    harmless = [sentence for reason, sentence in sentences.items() if not reason.may_lose_rows]

    stray = unread.get(NO_TABLE, [])
    errors = [f"{warning} Unpack it." for warning in _opt_outs_in_archives(scope, stray)]
    if refusals := [name for name in stray if _REFUSALS.search(squashed(name))]:
        errors.append(
            f"If {refusals[0]} lists people who said no, put opt_outs in its name. If not, move it away."
        )
    faults = doubtful + errors
    message = " ".join(faults or harmless) or "Every file belongs to a table."
    return Finding(
        "all_files_are_read", "activity", not faults, "error" if errors else "warning", message
    ), harmless


def _opt_outs_in_archives(scope: Scope, stray_files: list[str]) -> Iterator[str]:
    """Yield a warning for each archive that holds a list of opt-outs and is read into another table, or into none."""
    names_by_table = {
        table: {file.name for file in list_table(scope, table, databases=False).files}
        for table in tables.SCHEMAS
    }
    for name in sorted(set(stray_files).union(*names_by_table.values()) - names_by_table["opt_outs"]):
        if warning := archived_opt_outs(scope.input, name):
            yield warning


def campaign_findings(campaigns: list[CampaignCounts], goals: list[Goal]) -> Iterator[Finding]:
    """Yield whether any campaign has a conversion, and whether every campaign has a creative or a goal."""
    converting = sum(campaign.conversions > 0 for campaign in campaigns)
    message = f"{converting:,} of {len(campaigns):,} campaigns have conversions."
    yield Finding("has_conversions", "ad_events", converting > 0, "error", message)
    described = {goal.campaign_id for goal in goals}
    bare = [
        counts.campaign_id
        for counts in campaigns
        if not counts.creatives and counts.campaign_id not in described
    ]
    message = (
        f"No creative is listed for {_first_few(bare)}."
        if bare
        else "Every campaign has a creative or a goal."
    )
    yield Finding("campaigns_have_creatives", "creatives", not bare, "warning", message)


def column_finding(scope: Scope, campaigns: Artifact, user_columns: list[str]) -> Finding:
    """Fail if a column of `campaigns` sets nothing. It is an error if the column looks like an instruction."""
    idle = idle_columns(campaigns.folder.read_table(tables.ROWS), user_columns, scope.settings)
    named = "; ".join(f"{column} ({advice})" if advice else column for column, advice in idle.items())
    message = (
        f"These columns name no setting, and would do nothing: {named}. If they are only notes, say so under "
        f"[ingest] in settings.toml: campaign_notes = {json.dumps(list(idle), ensure_ascii=False)}."
        if idle
        else "Every column names a setting."
    )
    return Finding(
        "columns_name_settings", "campaigns", not idle, "error" if any(idle.values()) else "warning", message
    )


def goal_finding(sql: duckdb.DuckDBPyConnection, goals: list[Goal]) -> Finding:
    """Fail if a value of a goal matches no activity, or matches rows of several kinds.

    Each value is tried by itself, so that one misspelt item among several is found too.
    """
    singles: dict[str, Goal] = {}
    for goal in goals:
        narrowed = {
            **{f"goal_item {item!r}": replace(goal, items=(item,)) for item in goal.items},
            **{
                f"goal_category {category!r}": replace(goal, categories=(category,))
                for category in goal.categories
            },
            **{f"goal_kind {kind!r}": replace(goal, kinds=(kind,)) for kind in goal.kinds},
        }
        for value, single in narrowed.items():
            if " '*'" not in value:
                singles[f"{value} of campaign {goal.campaign_id!r}"] = single
    kinds: dict[str, list[str]] = {}
    if singles:
        match_goals(sql, "activity", [replace(goal, campaign_id=name) for name, goal in singles.items()])
        query = "SELECT campaign_id, list(DISTINCT coalesce(kind, '')) FROM goal_rows GROUP BY 1"
        kinds = dict(sql.sql(query).fetchall())
    faults = []
    if unmet := [name for name in singles if name not in kinds]:
        faults.append(f"No row of activity matches {_first_few(unmet)}.")
    mixed = [name for name, goal in singles.items() if goal.kinds == ANY and len(kinds.get(name, ())) > 1]
    if mixed:
        listed = _first_few(sorted(map(repr, kinds[mixed[0]])))
        faults.append(f"Rows of the kinds {listed} all convert for {mixed[0]}. Say which do in goal_kind.")
    message = " ".join(faults) or f"{len(goals):,} campaigns have a goal, and each matches some activity."
    return Finding("goals_match_activity", "campaigns", not faults, "warning", message)


def unread_consent_finding(scope: Scope) -> Finding:
    """Fail if a file states consent that neither `users` nor `opt_outs` reads, as exports of orders often do."""
    unread = find_unread_consent(scope)
    if not unread:
        return Finding(
            "consent_is_read", "users", True, "error", "No column that states consent is left unread."
        )
    message = unread[0].advice()
    if others := [f"{other.column!r} in {other.file}" for other in unread[1:]]:
        message += f" The same holds for {_first_few(others)}."
    return Finding("consent_is_read", "users", False, "error", message)


def lasting_finding(columns: UserColumns) -> Finding:
    """Fails for a misspelt setting. A column that the models do not read is no fault, and is only named."""
    if columns.misspelt:
        misspelt = _first_few(columns.misspelt)
        message = f"features.lasting_columns names no column of users that can be a feature: {misspelt}."
    elif columns.unknown_in_time:
        message = columns.describe_unread()
    else:
        message = "Every column that describes a user is dated or lasting."
    return Finding("lasting_columns_exist", "users", not columns.misspelt, "warning", message)


def consent_finding(sql: duckdb.DuckDBPyConnection, users: Artifact) -> Finding:
    """Fail if a yes is required and no user with activity has given one."""
    if UserFacts.of(users).consent != "required":
        return Finding("someone_consents", "users", True, "error", "No column of users asks for a yes.")
    [(total, yes)] = sql.sql(
        "SELECT count(*), count_if(user_id IN (SELECT user_id FROM users_by_person WHERE consent)) FROM active"
    ).fetchall()
    advice = "" if yes else ", so every audience would be empty. Write a yes as yes, true or 1"
    message = f"{yes:,} of the {total:,} users with activity have consented{advice}."
    return Finding("someone_consents", "users", yes > 0, "error", message)
