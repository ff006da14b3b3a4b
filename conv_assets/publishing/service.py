"""Changing what is in service: publishing, withdrawing those who have said no, and rolling back.

Each of these holds the service lock, which is short, and reads the refusals anew from the input. Whoever
publishes or rolls back holds the run lock too.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import pandas as pd

from conv_assets.audiences import converters, overlap
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.holdout import known_users
from conv_assets.audiences.incrementality.keeping import forget_outcomes, record_outcomes
from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.audiences.refusals.today import TodaysRefusals, read_today, take_back
from conv_assets.audiences.sides import remember_sides
from conv_assets.audiences.table import write_audience_table
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Project, Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.facts import RowFacts
from conv_assets.project.tables.ends import logs_end
from conv_assets.publishing import feed
from conv_assets.publishing.assignments import record_service
from conv_assets.publishing.candidate import Candidate
from conv_assets.publishing.carry_over import trim_carried_lists
from conv_assets.publishing.contents import Blocked, some
from conv_assets.publishing.delivery import delivering
from conv_assets.publishing.ended import without_ended_campaigns
from conv_assets.publishing.history import TABLE, History, Run, amended, sweep
from conv_assets.publishing.lock import SERVICE, Busy, exclusive, require_lock
from conv_assets.publishing.privacy.missed_refusals import missed_refusals
from conv_assets.publishing.privacy.opt_outs import screened
from conv_assets.publishing.repair import beyond_repair, mend, without_damage
from conv_assets.publishing.served_report import with_current_report
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph

_OVERRIDE = "To publish all the same, do `conv-assets run --force`."


def _with_table(project: Project, run: Run) -> Run:
    """The run with the one table of all its audiences, as they are now."""
    wanted = overlap.content_fingerprint(run.audiences)
    if TABLE in run.artifacts and run.artifacts[TABLE].id == wanted:
        return run

    def write(folder: Folder) -> RowFacts:
        ids: dict[str, Any] = {each.key: each.campaign_id for each in map(AudienceFacts.of, run.audiences)}
        if None in ids.values():  # format version 1
            ids = {
                key: campaign.id for key, campaign in read_roster(run.seen_from(project)).campaigns.items()
            }
        return RowFacts(rows=write_audience_table(folder / OUTPUT, run.audiences, ids))

    table = amended(project, Artifact(TABLE, wanted, project.store.root), write)
    return replace(run, artifacts={**run.artifacts, TABLE: table}, file=None)


def _with_overlap(project: Project, run: Run, aside: Scope) -> Run:
    """The run with the overlap of its audiences, as they are now. The working files go to the store of `aside`."""
    counted = run.artifacts.get(graph.audience_overlap.name)
    if counted is None or overlap.is_up_to_date(counted, run.audiences):
        return run
    counted = amended(project, counted, partial(overlap.recount, aside, counted, run.audiences))
    return replace(run, artifacts={**run.artifacts, counted.name: counted}, file=None)


def _kept(project: Project, history: History, run: Run) -> History:
    """The history once this run is in service."""
    return history.serve(run).pruned(project.settings.publishing.keep_runs, run.as_of)


def serve(project: Project, history: History, run: Run, today: TodaysRefusals) -> Run:
    """Put the run in service, without those who have said no. The caller holds the service lock.

    Nothing is shown until the files are written aside. After a kill beyond that, the next run finishes.
    """
    require_lock(project)
    refusal_ledger.LEDGER.write(project, today.ledger)
    run = _with_table(project, _with_overlap(project, screened(project, run, today.scope), today.scope))
    wanted = _kept(project, history, run)
    with delivering(project.output, run, project.engine.local):
        require_lock(project)
        if wanted != History.read(project) or not all(each.file for each in wanted.runs):
            wanted.write(project)
    record_service(project, history.serve(run), today.opt_out_digests)
    return run


def _holdout_population(project: Project) -> Iterator[pd.Series]:
    """Yield the ids of everyone whom the stored holdout has given a side. Without a holdout there are none."""
    if project.settings.audience.holdout_share:
        yield from known_users(Profiles.open(project), project.store.get("users"), People.open(project))


def put_in_service(project: Project, candidate: Candidate, force: bool = False) -> dict[str, Any]:
    """Publish a reviewed candidate, or raise `Blocked`. Returns the facts to show."""
    candidate = candidate.withholding_leaks(project, force)
    faults = {name: verdict.message for name, verdict in candidate.verdicts.items() if not verdict.passed}
    is_new = candidate.is_new
    again = [run for run in History.read(project).runs if run.rolled_back and run.ids == candidate.ids]
    if is_new and again:
        faults["rolled_back"] = f"These are the results of run {again[-1].number}, which was rolled back."
    if faults and not force:
        withdraw_opt_outs(project)
        raise Blocked(" ".join([*faults.values(), _OVERRIDE]))
    with exclusive(project, SERVICE), read_today(project) as today:
        today.require(*today.faults)
        history = History.read(project)
        if is_new or history.in_service is None:
            number = max((run.number for run in history.runs), default=0) + 1
            run = candidate.as_run(project, number, list(faults))
        else:
            run = candidate.renewing(history.in_service)
        if lost := beyond_repair(project, run):
            raise Blocked(f"{some(lost)}: damaged in the store. `conv-assets run` builds that again.")
        converters.remember_converters(project, run.number)
        remember_sides(project, run.as_of, _holdout_population(project))
        history, roster = history if candidate.served else History(), read_roster(project)
        sure_day = min(logs_end(project), *(each.as_of for each in _kept(project, history, run).runs))
        record_outcomes(project, run.number, sure_day, [each.id for each in roster.campaigns.values()])
        run = _with_overlap(project, trim_carried_lists(project, run, today.scope), today.scope)
        run = serve(project, history, with_current_report(project, run), today)
        sweep(project, [campaign.key for campaign in roster.active])
    counts = {"audiences": len(run.audiences), "files": sum(map(len, run.checksums.values()))}
    return {"run": run.number, "is_new": is_new, "as_of": run.as_of, "withheld": run.withheld_keys, **counts}


def publish(
    project: Project,
    backfill: Collection[str] | None = None,
    scheduled_for: date | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Put the stored results in service, or raise `Blocked`. Only the keys in `backfill` may change."""
    return put_in_service(project, Candidate.review(project, backfill, scheduled_for), force)


def withdraw_opt_outs(project: Project, verify: bool = False) -> dict[str, Any]:
    """Record who has said no, take them out of the audiences in service, and mend the output folder.

    It waits for no run. If a table cannot be read, the others still count, and the returned facts have the `faults`.
    With `verify`, those include the `missed_refusals`. A run leaves that to its guard on the input.
    """
    with exclusive(project, SERVICE), read_today(project) as today:
        history, facts = History.read(project), dict[str, Any]()
        faults = list(map(str, today.faults.values()))
        if history.in_service is None:
            refusal_ledger.LEDGER.write(project, today.ledger)
        else:
            run = serve(project, history, without_damage(project, history.in_service), today)
            facts = {
                "run": run.number,
                "withdrawn": sum(AudienceFacts.of(each).withdrawn for each in run.audiences),
            }
            if verify:
                faults += missed_refusals(today, run)
            # A run that is under way may be reading the files that were replaced. It clears them away itself.
            with suppress(Busy), exclusive(project, wait=False):
                sweep(project)
    return facts | ({"faults": " ".join(dict.fromkeys(faults))} if faults else {})


def opt_in(project: Project, user_ids: Collection[str]) -> int:
    """Take back these users' refusals, and return how many ids that frees. The next run may list them."""
    with exclusive(project, SERVICE):
        return take_back(project, user_ids)


def _kept_run(project: Project, history: History, number: int | None) -> Run:
    """The run to roll back to, if it is fit to serve."""
    if (served := history.in_service) is None:
        raise InputError(f"Nothing has been published from {project.store.root.url()}.")
    if number is None:
        wanted = [run for run in history.runs if run.number < served.number and not run.rolled_back]
    else:
        wanted = [run for run in history.runs if run.number == number]
    if not wanted:
        sought = f"before run {served.number}" if number is None else f"numbered {number}"
        raise InputError(f"No run {sought} is kept. `conv-assets rollback --list` shows those that are.")
    run = wanted[-1]
    blocked = run.facts["settings"]["features"]["blocked_terms"]
    if terms := sorted(set(project.settings.features.blocked_terms).difference(blocked)):
        raise InputError(
            f"Run {run.number} was trained before features.blocked_terms had {some(terms)}, so it may use "
            "them. To serve it all the same, take them out of that setting first."
        )
    if lost := [name for name in beyond_repair(project, run) if name != TABLE]:
        raise InputError(f"Run {run.number} cannot be served, since {some(lost)} is damaged in the store.")
    return without_damage(project, run)


def roll_back(project: Project, number: int | None = None) -> Run:
    """Serve a kept run, by default the one before that in service, less ended campaigns and all who have said no."""
    with exclusive(project, SERVICE):
        history = History.read(project)
        run = _kept_run(project, history, number)
        with read_today(project) as today:
            today.require("opt_outs")
            for fault in today.faults.values():
                log.warning("%s The table as it was last read counts instead.", fault)
            run = _with_overlap(project, without_ended_campaigns(project, history, run), today.scope)
            run = serve(project, history, with_current_report(project, run), today)
        converters.forget_converters(project, after_run=run.number)
        forget_outcomes(project, after_run=run.number)
        sweep(project)
    return run


def previous_audience(project: Project, key: str, before_day: int) -> Artifact | None:
    """The campaign's audience as published for the latest as-of day before this one, unless it is lost."""
    history = History.read(project)
    run = history.before(before_day)
    audience = history.as_first_published(run, key) if run and feed.continues(project, run) else None
    return audience if audience and mend(project, audience) else None


def build_next_audiences(project: Project, campaigns: list[Campaign]) -> list[Artifact]:
    """The campaigns' audiences, as successors to those that have been published."""
    runs = [run for run in History.read(project).runs if run.rolled_back and feed.continues(project, run)]
    uploaded = (each for run in runs for each in run.audiences if "xandr" in AudienceFacts.of(each).uploads)
    return graph.audience(
        project, campaigns, partial(previous_audience, project), filter(partial(mend, project), uploaded)
    )
