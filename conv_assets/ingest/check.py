"""What the input holds and what is wrong with it, for `conv-assets check` and for asset checks."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any, Literal

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.engine import SERIAL
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.ingest.attribution import UNKNOWN
from conv_assets.ingest.build import ingest_table
from conv_assets.ingest.drops import BAD, count
from conv_assets.ingest.sources import unread_files
from conv_assets.project import Project
from conv_assets.store import Artifact, Store

_LOW_OVERLAP = 0.2

CHECKS: dict[str, tuple[str, ...]] = {
    "activity": ("rows_are_sound", "dates_are_past", "all_files_are_read"),
    "ad_events": ("rows_are_sound", "dates_are_past", "has_conversions", "users_have_activity"),
    "creatives": ("rows_are_sound", "campaigns_have_creatives"),
    "campaigns": ("rows_are_sound",),
    "users": ("rows_are_sound", "users_have_activity"),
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
    campaigns = [CampaignFacts(*row) for row in rows]
    findings = [
        *(finding for table in stored.values() for finding in _own_findings(table)),
        *_id_findings(overlap, respelt),
        *_campaign_findings(campaigns),
    ]
    unread = unread_files(project)
    message = f"No table reads {_some(unread)}." if unread else "Every data file belongs to a table."
    findings.append(Finding("all_files_are_read", "activity", not unread, "warning", message))
    return InputReport(list(map(_facts, stored.values())), findings, campaigns, *overlap["ad_events"])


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
    if facts.last_day:
        past = facts.last_day <= datetime.now(UTC).date()
        message = f"Events run from {facts.first_day} to {facts.last_day}{'' if past else ', in the future'}."
        yield Finding("dates_are_past", table.name, past, "warning", message)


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
        f"; {respelt:,} more match one but for case, punctuation or leading zeros, and would suppress nobody"
        if respelt
        else "; the two tables may use different user ids" * (total > 0 and not matched)
    )
    message = f"{matched:,} of the {total:,} opt-outs name a user with activity{advice}."
    yield Finding("opt_outs_match_users", "opt_outs", not advice, "warning", message)


def _campaign_findings(campaigns: list[CampaignFacts]) -> Iterator[Finding]:
    converting = sum(campaign.conversions > 0 for campaign in campaigns)
    message = f"{converting:,} of {len(campaigns):,} campaigns have conversions."
    yield Finding("has_conversions", "ad_events", converting > 0, "error", message)
    bare = [campaign.campaign_id for campaign in campaigns if not campaign.creatives]
    message = f"No creative is listed for {_some(bare)}." if bare else "Every campaign has a creative."
    yield Finding("campaigns_have_creatives", "creatives", not bare, "warning", message)
