"""Finds refusals in the input that a withdrawal could not honour, so that it fails instead of passing them over."""

from collections.abc import Iterable
from itertools import chain

import duckdb
import pandas as pd

from conv_assets.audiences.refusals.stored import NAME as OPT_OUTS
from conv_assets.audiences.refusals.today import TodaysRefusals
from conv_assets.audiences.withdrawal import listed_users
from conv_assets.features import profiles
from conv_assets.ingest.checks.findings import file_finding, unread_consent_finding
from conv_assets.ingest.checks.person_findings import opt_out_finding
from conv_assets.people import links
from conv_assets.project import tables
from conv_assets.project.basics.errors import InputError
from conv_assets.publishing.history import Run


def _register_known_ids(sql: duckdb.DuckDBPyConnection, run: Run) -> None:
    """Create the table `active_ids`, of all whom the run has profiled or listed."""
    sql.execute("CREATE TEMP TABLE active_ids (user_id VARCHAR)")
    batches: Iterable[pd.DataFrame] = [
        listed_users(audience).to_frame("user_id") for audience in run.audiences
    ]
    if (stored := run.artifacts.get(profiles.NAME)) and not stored.damaged_files():
        files = (file for file in stored.folder.files() if file.startswith(("users/", "joined/")))
        batches = chain(batches, (stored.folder.read_frame(file, ["user_id"]) for file in files))
    for batch in batches:
        sql.register("batch", batch)
        sql.execute("INSERT INTO active_ids FROM batch")


def missed_refusals(today: TodaysRefusals, run: Run) -> list[str]:
    """Return the messages of those errors of `conv-assets check` that may hide a refusal.

    These are an opt-out that misses its user by its spelling, and a file or column of refusals that nothing reads.
    """
    scope, findings = today.scope, []
    try:
        findings += [file_finding(scope)[0], unread_consent_finding(scope)]
    except InputError as fault:
        return [str(fault)]
    with scope.sql() as sql:
        tables.scan(sql, OPT_OUTS, [scope.store.get(OPT_OUTS)])
        _register_known_ids(sql, run)
        findings.append(opt_out_finding(scope, sql, scope.store.get(links.NAME)))
    return [finding.message for finding in findings if finding.severity == "error" and not finding.passed]
