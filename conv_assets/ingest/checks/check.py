"""Reports what the input holds and what is wrong with it, for `conv-assets check` and for asset checks."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from conv_assets.ingest.build import read_table
from conv_assets.ingest.checks import findings
from conv_assets.ingest.checks.findings import CampaignCounts, Finding
from conv_assets.ingest.checks.person_findings import (
    PeopleSummary,
    link_finding,
    opt_out_finding,
    summarise_people,
    view_by_person,
)
from conv_assets.people.links import Links, build_links
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.engine import SERIAL
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.facts import LogFacts, TableFacts
from conv_assets.project.tables.goals import read_goals
from conv_assets.project.tables.lasting import classify_columns
from conv_assets.project.tables.sql import sql_in

_DESCRIPTIONS = {
    "rows_are_sound": "No row was dropped for a fault, no value was unreadable, and no log file is empty.",
    "dates_are_past": "No event is dated in the future, or long after the rest.",
    "all_files_are_read": "Every file in the input folder that may hold rows is read by some table.",
    "has_conversions": "At least one campaign has a conversion.",
    "users_have_activity": "At least a fifth of this table's users are in activity, so both use the same ids.",
    "campaigns_have_creatives": "Every campaign has a creative or a goal that describes it.",
    "goals_match_activity": "Every value of a goal matches rows of activity, and rows of one kind only.",
    "columns_name_settings": "Every column of campaigns is a known one, a setting or a declared note.",
    "someone_consents": "Where a yes is required, at least one user with activity has given it.",
    "consent_is_read": "No column that states consent is left unread.",
    "lasting_columns_exist": "Every entry of features.lasting_columns is a column of users.",
    "links_are_usable": "The links between ids are dated so that they can count.",
    "opt_outs_match_users": "The opt-outs name known users, and none misses its user only by spelling.",
}
CHECKS: dict[str, dict[str, str]] = {
    table: {name: _DESCRIPTIONS[name] for name in ("rows_are_sound", *names)}
    for table, names in {
        "activity": ("dates_are_past", "all_files_are_read"),
        "ad_events": ("dates_are_past", "has_conversions", "users_have_activity"),
        "creatives": ("campaigns_have_creatives",),
        "campaigns": ("goals_match_activity", "columns_name_settings"),
        "users": ("users_have_activity", "someone_consents", "consent_is_read", "lasting_columns_exist"),
        "identities": ("links_are_usable",),
        "opt_outs": ("opt_outs_match_users",),
    }.items()
}
"""The findings that `check_tables` always gives, by table, each with what it means to pass."""


@dataclass(frozen=True)
class TableSummary:
    """The size of one stored table, the days that it covers if it is a log, and its dropped rows by reason."""

    name: str
    files: int
    rows: int
    first_day: date | None
    last_day: date | None
    dropped: dict[str, int]
    samples: list[dict[str, Any]]
    """Each has `reason` and `value`, and `file` and `row` where one row is at fault."""


@dataclass(frozen=True)
class InputReport:
    """A summary of every table, and the findings of all checks.

    `ad_users` counts the people in `ad_events`, and `ad_users_with_activity` those of them who are in
    `activity`.
    """

    tables: list[TableSummary]
    findings: list[Finding]
    campaigns: list[CampaignCounts] = field(default_factory=list)
    ad_users: int = 0
    ad_users_with_activity: int = 0
    people: PeopleSummary | None = None
    passed_over: list[str] = field(default_factory=list)
    """A sentence for each harmless reason why files or columns are not read. Other files fail `all_files_are_read`."""

    @property
    def passed(self) -> bool:
        """Whether no check has failed with an error. Warnings are allowed."""
        return all(finding.passed or finding.severity == "warning" for finding in self.findings)


def check_input(scope: Scope, also: Callable[[Scope], object] = lambda _: None) -> InputReport:
    """Ingest the input into a temporary store, and report on it. The project's store is not changed.

    A table that cannot be read gives the finding `is_readable`. If no finding is an error, `also` is called with
    the temporary scope, and an `InputError` from it gives the finding `settings_are_sound`.
    """
    with tempfile.TemporaryDirectory(prefix="conv-assets-check-") as scratch:
        # Serial, since the workers of a cluster could not reach this folder.
        trial = replace(scope, store=scope.store.beside(Folder.at(scratch)), engine=SERIAL)
        read = []
        faults = []
        for name in sorted(tables.SCHEMAS, key=lambda name: name == "ad_events"):  # it rests on the others
            try:
                read.append(read_table(trial, name))
            except InputError as error:
                faults.append(Finding("is_readable", name, False, "error", str(error)))
        # ad_events and creatives read campaigns, and goals read activity. Their faults are told once.
        root_causes = {fault.message: fault for fault in faults if scratch not in fault.message}
        faults = list(root_causes.values()) or faults
        if not faults:
            report = check_tables(trial)
            try:
                if report.passed:
                    also(trial)
            except InputError as error:
                report.findings.append(Finding("settings_are_sound", "campaigns", False, "error", str(error)))
            return report
        return InputReport(
            [_summary(table) for name in tables.SCHEMAS for table in read if table.name == name],
            [*faults, *(finding for table in read for finding in findings.row_findings(table))],
        )


def check_tables(scope: Scope) -> InputReport:
    """Run every check on the input tables in the store, and return the report."""
    stored = {name: scope.store.get(name) for name in tables.SCHEMAS}
    goals = read_goals(stored["campaigns"].folder.read_table(tables.ROWS))
    files, harmless = findings.file_finding(scope)
    user_columns = classify_columns(stored["users"], scope.settings.features.lasting_columns)
    if user_columns.unknown_in_time:
        harmless.append(user_columns.describe_unread())
    stored_links = build_links(scope)
    links = Links.read(stored_links)
    with scope.sql() as sql:
        for name, table in stored.items():
            tables.scan(sql, name, tables.event_slices(scope, name) if name in tables.LOGS else [table])
        sql.execute("CREATE TEMP TABLE active_ids AS SELECT DISTINCT user_id FROM activity")
        active, ad_events, users = (
            view_by_person(sql, links, view) for view in ("active_ids", "ad_events", "users")
        )
        sql.execute(f"CREATE TEMP TABLE active AS SELECT DISTINCT user_id FROM {active}")
        rows = sql.sql(
            """SELECT campaign_id, count_if(event = 'view'), count_if(event = 'click'),
                count_if(event = 'conversion'), count_if(event = 'creative')
            FROM (SELECT campaign_id, event FROM ad_events UNION ALL SELECT campaign_id, '' FROM campaigns
                UNION ALL SELECT campaign_id, 'creative' FROM creatives GROUP BY campaign_id, creative_id)
            GROUP BY 1 ORDER BY 1"""
        ).fetchall()
        campaigns = [CampaignCounts(*row) for row in rows]
        # A goal's converters always have activity, and would hide an ad log with ids of its own.
        from_goals = f"event = 'conversion' AND {sql_in('campaign_id', [goal.campaign_id for goal in goals])}"
        logged = findings.with_activity(sql, f"{ad_events} WHERE NOT ({from_goals})")
        all_findings = [
            *(finding for table in stored.values() for finding in findings.row_findings(table)),
            *(findings.date_finding(scope, name) for name in tables.LOGS),
            findings.overlap_finding("ad_events", *logged),
            findings.overlap_finding("users", *findings.with_activity(sql, users)),
            link_finding(scope, links),
            opt_out_finding(scope, sql, stored_links),
            *findings.campaign_findings(campaigns, goals),
            findings.column_finding(scope, stored["campaigns"], sql.table("users").columns),
            findings.goal_finding(sql, goals),
            findings.consent_finding(sql, stored["users"]),
            findings.unread_consent_finding(scope),
            findings.lasting_finding(user_columns),
            files,
        ]
        ad_users = logged if logged[0] else findings.with_activity(sql, ad_events)
        people = summarise_people(sql, links)
    return InputReport(
        list(map(_summary, stored.values())), all_findings, campaigns, *ad_users, people, harmless
    )


def _summary(table: Artifact) -> TableSummary:
    facts = TableFacts.of(table)
    first = last = None
    if table.name in tables.LOGS:
        log = LogFacts.of(table)
        first, last = day_date(log.first_day), day_date(log.last_day)
    samples = [sample.model_dump(exclude_none=True) for sample in facts.samples]
    return TableSummary(table.name, facts.files, facts.rows, first, last, facts.dropped, samples)
