"""What can be wrong with the stored tables. `sql` has each as a view, and `active`, the people in activity."""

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
    name: str
    table: str
    passed: bool
    severity: Literal["error", "warning"]
    message: str


@dataclass(frozen=True)
class CampaignCounts:
    campaign_id: str
    views: int
    clicks: int
    conversions: int
    creatives: int


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def own_findings(table: Artifact) -> Iterator[Finding]:
    facts = TableFacts.of(table)
    faults = [f"{reason} ({n:,} dropped)" for reason in (*BAD, UNKNOWN) if (n := count(facts, [reason]))]
    if blanked := facts.blanked_values:
        faults.append(f"unreadable value ({blanked:,} left blank)")
    faults += (
        [f"no rows in {_some(facts.empty_files)}"] if facts.empty_files and table.name in tables.LOGS else []
    )
    message = f"Of {facts.read:,} rows, {facts.rows:,} are kept; faults: {'; '.join(faults) or 'none'}."
    yield Finding("rows_are_sound", table.name, not faults, "warning", message)


def date_finding(scope: Scope, name: str) -> Finding:
    end, facts = find_end(scope, name), LogFacts.of(scope.store.get(name))
    message = f"Events run from {day_date(facts.first_day)} to {day_date(facts.last_day)}."
    if end.later_rows:
        message += (
            f" {end.later_rows:,} of them lie in the future or long after the rest, and are taken to be misdated:"
            f" the log ends on {day_date(end.last_day)}. If their dates are right, give --as-of."
        )
    return Finding("dates_are_past", name, not end.later_rows, "warning", message)


def with_activity(sql: duckdb.DuckDBPyConnection, rows: str) -> tuple[int, int]:
    """How many users these rows name, and how many of them are in the table `active`."""
    users = f"(SELECT DISTINCT user_id FROM {rows}) LEFT JOIN active USING (user_id)"
    [counts] = sql.sql(f"SELECT count(*), count(active.user_id) FROM {users}").fetchall()
    return counts


def overlap_finding(name: str, total: int, matched: int) -> Finding:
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
    sentences = {reason: f"Not read ({reason.text}): {_some(names)}." for reason, names in unread.items()}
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
    converting = sum(campaign.conversions > 0 for campaign in campaigns)
    message = f"{converting:,} of {len(campaigns):,} campaigns have conversions."
    yield Finding("has_conversions", "ad_events", converting > 0, "error", message)
    described = {goal.campaign_id for goal in goals}
    bare = [
        each.campaign_id for each in campaigns if not each.creatives and each.campaign_id not in described
    ]
    message = (
        f"No creative is listed for {_some(bare)}." if bare else "Every campaign has a creative or a goal."
    )
    yield Finding("campaigns_have_creatives", "creatives", not bare, "warning", message)


def column_finding(scope: Scope, campaigns: Artifact, user_columns: list[str]) -> Finding:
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
    """Each value of a goal is tried by itself, so that one misspelt item among several is found too."""
    singles: dict[str, Goal] = {}
    for goal in goals:
        narrowed = {
            **{f"goal_item {item!r}": replace(goal, items=(item,)) for item in goal.items},
            **{f"goal_category {each!r}": replace(goal, categories=(each,)) for each in goal.categories},
            **{f"goal_kind {kind!r}": replace(goal, kinds=(kind,)) for kind in goal.kinds},
        }
        singles |= {
            f"{n} of campaign {goal.campaign_id!r}": g for n, g in narrowed.items() if " '*'" not in n
        }
    kinds: dict[str, list[str]] = {}
    if singles:
        match_goals(sql, "activity", [replace(goal, campaign_id=name) for name, goal in singles.items()])
        query = "SELECT campaign_id, list(DISTINCT coalesce(kind, '')) FROM goal_rows GROUP BY 1"
        kinds = dict(sql.sql(query).fetchall())
    faults = []
    if unmet := [name for name in singles if name not in kinds]:
        faults.append(f"No row of activity matches {_some(unmet)}.")
    if mixed := [
        name for name, goal in singles.items() if goal.kinds == ANY and len(kinds.get(name, ())) > 1
    ]:
        found = _some(sorted(map(repr, kinds[mixed[0]])))
        faults.append(f"Rows of the kinds {found} all convert for {mixed[0]}. Say which do in goal_kind.")
    message = " ".join(faults) or f"{len(goals):,} campaigns have a goal, and each matches some activity."
    return Finding("goals_match_activity", "campaigns", not faults, "warning", message)


def unread_consent_finding(scope: Scope) -> Finding:
    """An export of orders or events often holds people's consent, which counts only in `users` or `opt_outs`."""
    if not (unread := find_unread_consent(scope)):
        return Finding(
            "consent_is_read", "users", True, "error", "No column that states consent is left unread."
        )
    message = unread[0].advice()
    if others := [f"{found.column!r} in {found.file}" for found in unread[1:]]:
        message += f" The same holds for {_some(others)}."
    return Finding("consent_is_read", "users", False, "error", message)


def lasting_finding(columns: UserColumns) -> Finding:
    """Fails for a misspelt setting. A column that the models do not read is no fault, and is only named."""
    if columns.misspelt:
        message = f"features.lasting_columns names no column of users that can be a feature: {_some(columns.misspelt)}."
    elif columns.unknown_in_time:
        message = columns.describe_unread()
    else:
        message = "Every column that describes a user is dated or lasting."
    return Finding("lasting_columns_exist", "users", not columns.misspelt, "warning", message)


def consent_finding(sql: duckdb.DuckDBPyConnection, users: Artifact) -> Finding:
    if UserFacts.of(users).consent != "required":
        return Finding("someone_consents", "users", True, "error", "No column of users asks for a yes.")
    [(total, yes)] = sql.sql(
        "SELECT count(*), count_if(user_id IN (SELECT user_id FROM users_by_person WHERE consent)) FROM active"
    ).fetchall()
    advice = "" if yes else ", so every audience would be empty. Write a yes as yes, true or 1"
    message = f"{yes:,} of the {total:,} users with activity have consented{advice}."
    return Finding("someone_consents", "users", yes > 0, "error", message)
