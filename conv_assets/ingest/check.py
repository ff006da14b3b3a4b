"""What the input holds and what is wrong with it, for `conv-assets check` and for asset checks."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

import duckdb

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.engine import SERIAL
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.ingest.attribution import UNKNOWN
from conv_assets.ingest.build import ingest_table
from conv_assets.ingest.campaign_columns import idle_columns
from conv_assets.ingest.columns import plain_name, squashed
from conv_assets.ingest.drops import BAD, count
from conv_assets.ingest.files import Reason
from conv_assets.ingest.sources import passed_over
from conv_assets.project import Project
from conv_assets.store import Artifact, Store
from conv_assets.tables.ends import find_end
from conv_assets.tables.goals import ANY, Goal, match_goals, read_goals

_LOW_OVERLAP = 0.2

CHECKS: dict[str, tuple[str, ...]] = {
    "activity": ("rows_are_sound", "dates_are_past", "all_files_are_read"),
    "ad_events": ("rows_are_sound", "dates_are_past", "has_conversions", "users_have_activity"),
    "creatives": ("rows_are_sound", "campaigns_have_creatives"),
    "campaigns": ("rows_are_sound", "goals_match_activity", "columns_name_settings"),
    "users": ("rows_are_sound", "users_have_activity", "someone_consents", "consent_is_read"),
    "opt_outs": ("rows_are_sound", "opt_outs_match_users"),
}
"""The findings that `check_tables` always gives, by table."""


@dataclass(frozen=True)
class Finding:
    name: str
    table: str
    passed: bool
    severity: Literal["error", "warning"]
    message: str


@dataclass(frozen=True)
class TableFacts:
    name: str
    files: int
    rows: int
    first_day: date | None
    last_day: date | None
    dropped: dict[str, int]
    samples: list[dict[str, Any]]
    """Each has `reason` and `value`, and `file` and `row` where one row is at fault."""


@dataclass(frozen=True)
class CampaignFacts:
    campaign_id: str
    views: int
    clicks: int
    conversions: int
    creatives: int


@dataclass(frozen=True)
class InputReport:
    tables: list[TableFacts]
    findings: list[Finding]
    campaigns: list[CampaignFacts] = field(default_factory=list)
    ad_users: int = 0
    ad_users_with_activity: int = 0
    passed_over: list[str] = field(default_factory=list)
    """A sentence for each harmless reason why files are not read. The others fail `all_files_are_read`."""

    @property
    def passed(self) -> bool:
        return all(finding.passed or finding.severity == "warning" for finding in self.findings)


def check_input(project: Project) -> InputReport:
    """Ingest into a store that is thrown away. A table that fails gives the finding `is_readable`."""
    with tempfile.TemporaryDirectory(prefix="conv-assets-check-") as scratch:
        # Serial, since the workers of a cluster could not reach this folder.
        trial = replace(project, store=Store(Folder.at(scratch)), engine=SERIAL)
        read, faults = [], []
        for name in tables.SCHEMAS:
            try:
                read.append(ingest_table(trial, name))
            except InputError as error:
                faults.append(Finding("is_readable", name, False, "error", str(error)))
        # ad_events and creatives read campaigns, and goals read activity. Their faults are told once.
        own = {fault.message: fault for fault in faults if scratch not in fault.message}
        faults = list(own.values()) or faults
        if not faults:
            return check_tables(trial)
        return InputReport(
            list(map(_facts, read)), [*faults, *(f for table in read for f in _own_findings(table))]
        )


def check_tables(project: Project) -> InputReport:
    """The report on the six tables in the store."""
    stored = {name: project.store.get(name) for name in tables.SCHEMAS}
    with project.sql() as sql:
        for name, table in stored.items():
            tables.scan(sql, name, tables.event_slices(project, name) if name in tables.LOGS else [table])
        sql.execute("CREATE TEMP TABLE active AS SELECT DISTINCT user_id FROM activity")
        overlap = {
            name: sql.sql(
                f"SELECT count(*), count(active.user_id) FROM (SELECT DISTINCT user_id FROM {name}) "
                "LEFT JOIN active USING (user_id)"
            ).fetchall()[0]
            for name in ("ad_events", "users", "opt_outs")
        }
        # As a spreadsheet or another system may have respelt an id.
        loose = r"ltrim(regexp_replace(lower(user_id), '\.0+$|[^\pL\pN]', '', 'g'), '0')"
        [(respelt,)] = sql.sql(
            f"""SELECT count(*) FROM opt_outs ANTI JOIN active USING (user_id)
            WHERE {loose} IN (SELECT {loose} FROM active ANTI JOIN opt_outs USING (user_id))"""
        ).fetchall()
        rows = sql.sql(
            """SELECT campaign_id, count_if(event = 'view'), count_if(event = 'click'),
                count_if(event = 'conversion'), count_if(event = 'creative')
            FROM (SELECT campaign_id, event FROM ad_events UNION ALL SELECT campaign_id, '' FROM campaigns
                UNION ALL SELECT campaign_id, 'creative' FROM creatives GROUP BY campaign_id, creative_id)
            GROUP BY 1 ORDER BY 1"""
        ).fetchall()
        goals = read_goals(stored["campaigns"].folder.read_table(tables.ROWS))
        column_finding = _column_finding(project, stored["campaigns"], sql.table("users").columns)
        goal_finding = _goal_finding(sql, goals)
        consent_finding = _consent_finding(sql, stored["users"])
    campaigns = [CampaignFacts(*row) for row in rows]
    findings = [
        *(finding for table in stored.values() for finding in _own_findings(table)),
        *_id_findings(overlap, 0 if project.settings.ingest.literal_ids else respelt),
        *_campaign_findings(campaigns, goals),
        *(_date_finding(project, name) for name in tables.LOGS),
        column_finding,
        goal_finding,
        consent_finding,
        _unread_consent_finding(project, stored),
    ]
    unread = _unread(project)
    doubtful = [sentence for reason, sentence in unread.items() if reason.may_lose_rows]
    message = " ".join(doubtful or unread.values()) or "Every file belongs to a table."
    findings.append(Finding("all_files_are_read", "activity", not doubtful, "warning", message))
    ad_users, with_activity = overlap["ad_events"]
    harmless = [sentence for sentence in unread.values() if sentence not in doubtful]
    return InputReport(
        list(map(_facts, stored.values())), findings, campaigns, ad_users, with_activity, harmless
    )


def _unread(project: Project) -> dict[Reason, str]:
    names: dict[Reason, list[str]] = {}
    for name, reason in passed_over(project).items():
        names.setdefault(reason, []).append(name)
    return {reason: f"Not read ({reason.text}): {_some(some)}." for reason, some in names.items()}


def _facts(table: Artifact) -> TableFacts:
    meta = table.meta
    first, last = (day_date(meta[key]) if key in meta else None for key in ("first_day", "last_day"))
    return TableFacts(table.name, meta["files"], meta["rows"], first, last, meta["dropped"], meta["samples"])


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _own_findings(table: Artifact) -> Iterator[Finding]:
    meta, facts = table.meta, _facts(table)
    faults = [f"{reason} ({n:,} dropped)" for reason in (*BAD, UNKNOWN) if (n := count(meta, [reason]))]
    if blanked := meta.get("blanked_values"):
        faults.append(f"unreadable value ({blanked:,} left blank)")
    faults += (
        [f"no rows in {_some(meta['empty_files'])}"]
        if meta["empty_files"] and table.name in tables.LOGS
        else []
    )
    message = f"Of {meta['read']:,} rows, {facts.rows:,} are kept; faults: {'; '.join(faults) or 'none'}."
    yield Finding("rows_are_sound", table.name, not faults, "warning", message)


def _date_finding(project: Project, name: str) -> Finding:
    end, facts = find_end(project, name), _facts(project.store.get(name))
    message = f"Events run from {facts.first_day} to {facts.last_day}."
    if end.later_rows:
        message += (
            f" {end.later_rows:,} of them lie in the future or long after the rest, and are taken to be misdated:"
            f" the log ends on {day_date(end.last_day)}. If their dates are right, give --as-of."
        )
    return Finding("dates_are_past", name, not end.later_rows, "warning", message)


def _id_findings(overlap: dict[str, tuple[Any, ...]], respelt: int) -> Iterator[Finding]:
    for name in ("ad_events", "users"):
        total, matched = overlap[name]
        passed = matched >= _LOW_OVERLAP * total
        share = f" ({matched / total:.0%})" if total else ""
        advice = "" if passed else "; the two tables may use different user ids"
        message = f"{matched:,} of the {total:,} users in {name}{share} have any activity{advice}."
        fatal = name == "ad_events" and not matched
        yield Finding("users_have_activity", name, passed, "error" if fatal else "warning", message)
    total, matched = overlap["opt_outs"]
    advice = (
        f"; {respelt:,} more match one but for case, punctuation or leading zeros, and would suppress nobody. "
        "Spell them as activity does, or set ingest.literal_ids = true if they are other people"
        if respelt
        else "; the two tables may use different user ids" * (total > 0 and not matched)
    )
    message = f"{matched:,} of the {total:,} opt-outs name a user with activity{advice}."
    yield Finding("opt_outs_match_users", "opt_outs", not advice, "error" if respelt else "warning", message)


def _campaign_findings(campaigns: list[CampaignFacts], goals: list[Goal]) -> Iterator[Finding]:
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


def _column_finding(project: Project, campaigns: Artifact, user_columns: list[str]) -> Finding:
    idle = idle_columns(campaigns.folder.read_table(tables.ROWS), user_columns, project.settings)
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


def _goal_finding(sql: duckdb.DuckDBPyConnection, goals: list[Goal]) -> Finding:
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


def _unread_consent_finding(project: Project, stored: dict[str, Artifact]) -> Finding:
    """An export of orders often holds the buyer's consent, and only `users` is searched for it."""
    ignored = {squashed(name) for name, role in project.settings.ingest.consent.items() if role == "ignore"}
    columns = {column for table in stored.values() for column in table.meta.get("unread_consent", [])}
    if tables.states_consent(project) or not (
        unread := sorted(c for c in columns if squashed(c) not in ignored)
    ):
        return Finding(
            "consent_is_read", "users", True, "error", "No column that states consent is left unread."
        )
    message = (
        f"The column {unread[0]!r} states consent, but no table reads it. Add a source that reads the same files "
        f'with table = "users" and only_mapped = true, '
        f'or set consent = {{ {plain_name(unread[0])} = "ignore" }} under [ingest].'
    )
    return Finding("consent_is_read", "users", False, "error", message)


def _consent_finding(sql: duckdb.DuckDBPyConnection, users: Artifact) -> Finding:
    if users.meta.get("consent") != "required":
        return Finding("someone_consents", "users", True, "error", "No column of users asks for a yes.")
    [(total, yes)] = sql.sql(
        "SELECT count(*), count(*) FILTER (consent) FROM active LEFT JOIN users USING (user_id)"
    ).fetchall()
    advice = "" if yes else ", so every audience would be empty. Write a yes as yes, true or 1"
    message = f"{yes:,} of the {total:,} users with activity have consented{advice}."
    return Finding("someone_consents", "users", yes > 0, "error", message)
