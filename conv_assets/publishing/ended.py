"""Leaving the campaigns that have ended out of a run that is rolled back to."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd

from conv_assets.ingest import read_table
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Folder, Store
from conv_assets.publishing.contents import PER_CAMPAIGN, campaign_names
from conv_assets.publishing.history import History, Run, amended
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Roster, RosterFacts, read_roster

_UNREADABLE = (InputError, OSError, ValueError, duckdb.Error)


def _latest_roster(project: Project, history: History) -> Roster | None:
    """Return the roster of the latest run, published or not, or else that of the newest kept run."""
    for view in (project, *(run.seen_from(project) for run in reversed(history.runs))):
        roster = view.store.find(ROSTER)
        if roster is not None and not roster.damaged_files():
            return read_roster(view)
    return None


def _read_from_input(project: Project, table: str) -> pd.DataFrame | None:
    """Return a small table as the input has it now, or None if it cannot be read. The store is not changed."""
    with TemporaryDirectory(prefix="conv-assets-") as folder:
        scratch = replace(project, store=Store(Folder.at(folder)))
        try:
            read_table(scratch, table)
        except _UNREADABLE as fault:
            log.warning("%s The table as it was last read counts instead.", fault)
            return None
        return tables.read_small_table(scratch, table)


def _stated_in_input(project: Project, today: int) -> dict[str, bool]:
    """Return by id whether each campaign that `campaigns` or `creatives` names now is still running.

    The user may have edited these tables since the latest run. The logs are not read, because a bad log is a common
    reason to roll back.
    """
    if (campaigns := _read_from_input(project, "campaigns")) is None:
        return {}
    is_running = {}
    if (creatives := _read_from_input(project, "creatives")) is not None:
        is_running = dict.fromkeys(creatives["campaign_id"], True)
    has_ended = pd.to_datetime(campaigns["end_date"]) < pd.Timestamp(day_date(today))
    return is_running | dict(zip(campaigns["campaign_id"], ~has_ended, strict=True))


def _running_campaigns(project: Project, history: History, run: Run) -> set[str] | None:
    """Return the ids of the campaigns that are running as of the latest day that any run has reached."""
    if (roster := _latest_roster(project, history)) is None:
        return None
    today = max(roster.as_of, run.as_of, history.in_service.as_of if history.in_service else 0)
    is_running = {campaign.id: True for campaign in roster.active} | _stated_in_input(project, today)
    return {campaign_id for campaign_id, running in is_running.items() if running}


def without_ended_campaigns(project: Project, history: History, run: Run) -> Run:
    """Return the run without the lists and models of the campaigns that have ended, and log which those are.

    They are also marked as ended in the run's own roster, so that `score`, `explain` and the report pass over them.
    """
    old_roster = run.artifacts[ROSTER]
    if (running := _running_campaigns(project, history, run)) is None:
        log.warning("No roster can be read, so it is not known whether any campaign has ended.")
        return run
    is_readable = not old_roster.damaged_files()
    if is_readable:
        ids = {campaign.key: campaign.id for campaign in read_roster(run.seen_from(project)).active}
        ended = {key: campaign_id for key, campaign_id in ids.items() if campaign_id not in running}
    else:
        keys = {audience.name.removeprefix("audience/") for audience in run.audiences}
        ended = {key: key for key in keys.difference(map(campaign_key, running))}
    if not ended:
        return run

    def write_roster(folder: Folder) -> RosterFacts:
        rows = old_roster.folder.read_frame(tables.ROWS)
        rows["_active"] &= ~rows["_key"].isin(ended)
        folder.write_table(tables.ROWS, rows)
        return RosterFacts.of(old_roster).but(active=int(rows["_active"].sum()))

    dropped = set(campaign_names(PER_CAMPAIGN, ended))
    artifacts = {name: artifact for name, artifact in run.artifacts.items() if name not in dropped}
    if is_readable:
        artifacts[ROSTER] = amended(project, old_roster, write_roster)
    log.warning(
        "Left out of run %d, because they have ended or no table names them any more: %s.",
        run.number,
        ", ".join(sorted(ended.values())),
    )
    facts = {**run.facts, "ended": sorted({*run.ended, *ended.values()})}
    return replace(run, facts=facts, artifacts=artifacts, file=None)
