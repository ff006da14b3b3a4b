"""Changes what is in service: publishes a run, withdraws those who have said no, or rolls back.

Each of these holds the service lock, which is held only briefly, and reads the refusals anew from the input. Whoever
publishes or rolls back holds the run lock too. All three end in `serve`.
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
from conv_assets.audiences.track_record import record_week
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Project, Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.plugins import skipping_broken_plugins
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.facts import RowFacts
from conv_assets.project.tables.ends import logs_end
from conv_assets.publishing import feed
from conv_assets.publishing.assignments import record_service
from conv_assets.publishing.candidate import Candidate
from conv_assets.publishing.carry_over import trim_carried_lists
from conv_assets.publishing.contents import Blocked, abridged
from conv_assets.publishing.delivery import delivering
from conv_assets.publishing.ended import without_ended_campaigns
from conv_assets.publishing.history import TABLE, History, Run, amended, sweep
from conv_assets.publishing.lock import SERVICE, Busy, exclusive, require_lock
from conv_assets.publishing.privacy.missed_refusals import missed_refusals
from conv_assets.publishing.privacy.opt_outs import screened
from conv_assets.publishing.repair import repair_artifact, repair_outputs, without_damage
from conv_assets.publishing.served_report import with_current_report
from conv_assets.roster import Roster, read_roster
from conv_assets.stages import graph

_WEEK = 7


def _with_audience_table(project: Project, run: Run) -> Run:
    """Return the run with an `audiences.parquet` that matches its audiences as they are now."""
    content = overlap.content_fingerprint(run.audiences)
    if TABLE in run.artifacts and run.artifacts[TABLE].id == content:
        return run

    def write(folder: Folder) -> RowFacts:
        campaign_ids = {facts.key: facts.campaign_id for facts in map(AudienceFacts.of, run.audiences)}
        return RowFacts(rows=write_audience_table(folder / OUTPUT, run.audiences, campaign_ids))

    table = amended(project, Artifact(TABLE, content, project.store.root), write)
    return replace(run, artifacts={**run.artifacts, TABLE: table}, file=None)


def _with_overlap(project: Project, run: Run, scratch: Scope) -> Run:
    """Return the run with an overlap that matches its audiences. The store of `scratch` takes the working files."""
    counted = run.artifacts.get(graph.audience_overlap.name)
    if counted is None or overlap.is_up_to_date(counted, run.audiences):
        return run
    counted = amended(project, counted, partial(overlap.recount, scratch, counted, run.audiences))
    return replace(run, artifacts={**run.artifacts, counted.name: counted}, file=None)


def _history_after(project: Project, history: History, run: Run) -> History:
    """Return the history as it will be once this run is in service and the old runs are pruned."""
    return history.serve(run).pruned(project.settings.publishing, run.as_of)


def serve(project: Project, history: History, run: Run, today: TodaysRefusals) -> Run:
    """Put the run in service without those who have said no, and return it as it is served.

    The caller holds the service lock. The files are staged first, then the history is committed, and then the output
    folder is switched. If the process is killed after the commit, the next run finishes the work.
    """
    require_lock(project)
    refusal_ledger.LEDGER.write(project, today.ledger)
    run = screened(project, run, today.scope)
    run = _with_overlap(project, run, today.scope)
    run = _with_audience_table(project, run)
    new_history = _history_after(project, history, run)
    with delivering(project.output, run, project.engine.local):
        require_lock(project)
        is_saved = new_history == History.read(project) and all(kept.file for kept in new_history.runs)
        if not is_saved:
            new_history.write(project)
    record_service(project, history.serve(run), today.opt_out_digests)
    record_week(project, run.artifacts.get(graph.report.name), run.number)
    return run


def _holdout_population(project: Project) -> Iterator[pd.Series]:
    """Yield the ids of everyone whom the stored holdout has given a side. Without a holdout there are none."""
    if project.settings.audience.holdout_share:
        yield from known_users(Profiles.open(project), project.store.get("users"), People.open(project))


def _objections(candidate: Candidate, history: History) -> dict[str, str]:
    """Return, by the name of the guard, why the candidate should not be published without `force`."""
    if candidate.is_refresh and not candidate.is_new:
        return {}
    objections = {name: verdict.message for name, verdict in candidate.verdicts.items() if not verdict.passed}
    same_results = [run for run in history.runs if run.rolled_back and run.ids == candidate.ids]
    if candidate.is_new and same_results:
        objections["rolled_back"] = (
            f"These are the results of run {same_results[-1].number}, which was rolled back."
        )
    return objections


def _update_ledgers(project: Project, history: History, run: Run, roster: Roster) -> None:
    """Record the converters, sides and outcomes that the run has seen, since they may later leave the input."""
    converters.remember_converters(project, run.number)
    remember_sides(project, run.as_of, _holdout_population(project))
    kept_runs = _history_after(project, history, run).runs
    final_day = min(logs_end(project), *(kept.as_of for kept in kept_runs))
    record_outcomes(project, run.number, final_day, [campaign.id for campaign in roster.campaigns.values()])


def put_in_service(project: Project, candidate: Candidate, force: bool = False) -> dict[str, Any]:
    """Publish a reviewed candidate.

    Returns:
        The facts to show: the `run`'s number, whether it `is_new`, its `as_of` day, the keys of the campaigns whose
        lists were `withheld`, and the numbers of `audiences` and `files`.

    Raises:
        Blocked: A guard has failed and `force` is not set, or a result is damaged. If a guard has failed, today's
            opt-outs are still withdrawn from the run in service.
    """
    candidate = candidate.withholding_leaks(project, force).unless_unchanged(project)
    objections = _objections(candidate, History.read(project))
    if objections and not force:
        withdraw_opt_outs(project)
        command = "refresh" if candidate.is_refresh else "run"
        raise Blocked(
            f"{' '.join(objections.values())} To publish all the same, do `conv-assets {command} --force`."
        )
    with exclusive(project, SERVICE), read_today(project) as today:
        today.require(*today.faults)
        history = History.read(project)
        if candidate.is_new or history.in_service is None:
            number = max((run.number for run in history.runs), default=0) + 1
            run = candidate.as_run(project, number, overridden=list(objections))
        else:
            run = candidate.renewing(history.in_service)
        if lost := repair_outputs(project, run):
            raise Blocked(f"{abridged(lost)}: damaged in the store. `conv-assets run` builds that again.")
        if candidate.served is None:  # This is the first run, or its input has replaced an example's.
            history = History()
        roster = read_roster(project)
        _update_ledgers(project, history, run, roster)
        run = trim_carried_lists(project, run, today.scope)
        run = _with_overlap(project, run, today.scope)
        run = with_current_report(project, run)
        run = serve(project, history, run, today)
        sweep(project, [campaign.key for campaign in roster.active])
    return {
        "run": run.number,
        "is_new": candidate.is_new,
        "as_of": run.as_of,
        "withheld": run.withheld_keys,
        "audiences": len(run.audiences),
        "files": sum(map(len, run.checksums.values())),
    }


def publish(
    project: Project,
    backfill: Collection[str] | None = None,
    scheduled_for: date | None = None,
    force: bool = False,
    is_refresh: bool = False,
) -> dict[str, Any]:
    """Review the stored results and publish them. See `Candidate.review` and `put_in_service`."""
    return put_in_service(project, Candidate.review(project, backfill, scheduled_for, is_refresh), force)


def withdraw_opt_outs(project: Project, verify: bool = False) -> dict[str, Any]:
    """Record who has said no, take them out of the audiences in service, and repair the output folder.

    It does not wait for a run that is under way. If one table cannot be read or a plug-in is broken, the other
    tables still count.

    Args:
        project: The project whose output to amend.
        verify: Whether to look for `missed_refusals` too. A run leaves that to its guard on the input.

    Returns:
        The facts to show: if a `run` is in service, its number and how many members have been `withdrawn` from it;
        and, if there are any, the `faults` as one text.
    """
    facts: dict[str, Any] = {}
    with (
        skipping_broken_plugins() as plugin_faults,
        exclusive(project, SERVICE),
        read_today(project) as today,
    ):
        history = History.read(project)
        faults = list(map(str, today.faults.values()))
        if history.in_service is None:
            refusal_ledger.LEDGER.write(project, today.ledger)
        else:
            run = serve(project, history, without_damage(project, history.in_service), today)
            facts["run"] = run.number
            facts["withdrawn"] = sum(AudienceFacts.of(audience).withdrawn for audience in run.audiences)
            if verify:
                faults += missed_refusals(today, run)
            # A run that is under way may be reading the files that were replaced. It deletes them itself.
            with suppress(Busy), exclusive(project, wait=False):
                sweep(project)
    faults += plugin_faults
    if faults:
        facts["faults"] = " ".join(dict.fromkeys(faults))
    return facts


def opt_in(project: Project, user_ids: Collection[str]) -> int:
    """Take back these users' refusals, and return how many ids that frees. The next run may list them."""
    with exclusive(project, SERVICE):
        return take_back(project, user_ids)


def _rollback_target(project: Project, history: History, number: int | None) -> Run:
    """Return the run to roll back to, repaired, or raise an `InputError` if it is not fit to serve."""
    if (served := history.in_service) is None:
        raise InputError(f"Nothing has been published from {project.store.root.url()}.")
    if number is None:
        matching = [run for run in history.runs if run.number < served.number and not run.rolled_back]
    else:
        matching = [run for run in history.runs if run.number == number]
    if not matching:
        sought = f"before run {served.number}" if number is None else f"numbered {number}"
        raise InputError(f"No run {sought} is kept. `conv-assets rollback --list` shows those that are.")
    run = matching[-1]
    blocked_then = run.facts["settings"]["features"]["blocked_terms"]
    if terms := sorted(set(project.settings.features.blocked_terms).difference(blocked_then)):
        raise InputError(
            f"Run {run.number} was trained before features.blocked_terms had {abridged(terms)}, so it may use "
            "them. To serve it all the same, take them out of that setting first."
        )
    if lost := [name for name in repair_outputs(project, run) if name != TABLE]:
        raise InputError(
            f"Run {run.number} cannot be served, since {abridged(lost)} is damaged in the store."
        )
    return without_damage(project, run)


def roll_back(project: Project, number: int | None = None) -> Run:
    """Serve a kept run again, and return it.

    Campaigns that have ended since, and all users who have said no, are left out of it.

    Args:
        project: The project whose output to change.
        number: The run's number. The default is the last run before the one in service that was not rolled back.
    """
    with exclusive(project, SERVICE):
        history = History.read(project)
        run = _rollback_target(project, history, number)
        with read_today(project) as today:
            today.require("opt_outs")
            for fault in today.faults.values():
                log.warning("%s The table as it was last read counts instead.", fault)
            run = without_ended_campaigns(project, history, run)
            run = _with_overlap(project, run, today.scope)
            run = with_current_report(project, run)
            run = serve(project, history, run, today)
        converters.forget_converters(project, after_run=run.number)
        forget_outcomes(project, after_run=run.number)
        sweep(project)
    return run


def _audience_of(project: Project, history: History, run: Run | None, key: str) -> Artifact | None:
    audience = history.as_first_published(run, key) if run and feed.continues(project, run) else None
    return audience if audience and repair_artifact(project, audience) else None


def previous_audience(project: Project, key: str, before_day: int) -> Artifact | None:
    """Return the campaign's audience as published for the latest as-of day before this one, unless it is lost."""
    history = History.read(project)
    return _audience_of(project, history, history.before(before_day), key)


def last_weeks_audience(project: Project, is_refresh: bool, key: str, before_day: int) -> Artifact | None:
    """Return the campaign's latest weekly list from before this day, whose outcome is to be measured.

    In the week after a training, refreshes go on following the list that the training measured. The training's own list
    has had too few days to tell anything.
    """
    history = History.read(project)
    run, served = history.week_before(before_day, key), history.in_service
    if is_refresh and served and before_day < served.trained_as_of + _WEEK:
        run = history.week_before(min(before_day, served.trained_as_of), key) or run
    return _audience_of(project, history, run, key)
