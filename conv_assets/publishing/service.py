"""Publishing, withdrawing opt-outs and rolling back. The caller holds the lock."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property, partial
from typing import Any

from conv_assets.engine import SERIAL, Threads
from conv_assets.errors import InputError
from conv_assets.ingest import ingest_table
from conv_assets.project import Project
from conv_assets.publishing import feed
from conv_assets.publishing.comparison import build_held_out, judge_models
from conv_assets.publishing.contents import Blocked, gather, require_only
from conv_assets.publishing.delivery import checksums, delivering
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import History, Run, sweep
from conv_assets.publishing.lock import require_lock
from conv_assets.publishing.opt_outs import screened
from conv_assets.publishing.provenance import provenance
from conv_assets.roster import read_roster
from conv_assets.store import Artifact

GUARDS = ("feed_is_fresh", "feed_is_whole", "models_hold_up")
_OVERRIDE = "To publish all the same, do `conv-assets run --force`."


def _serve(project: Project, history: History, run: Run) -> None:
    """Nothing changes until the files are written aside. After a kill beyond that, the next run finishes."""
    require_lock(project)
    wanted = history.serve(run).pruned(project.settings.publishing.keep_runs, run.as_of)
    with delivering(project.output, run):
        require_lock(project)
        if wanted != History.read(project):
            wanted.write(project)


@dataclass(frozen=True)
class Candidate:
    """The stored results, found to be of one week, and what the guards say of them."""

    artifacts: dict[str, Artifact]
    facts: dict[str, Any]
    verdicts: dict[str, Verdict]
    served: Run | None
    """The run in service, unless it was made from another example."""

    @staticmethod
    def review(
        project: Project, backfill: Collection[str] | None = None, scheduled_for: date | None = None
    ) -> "Candidate":
        roster, served = read_roster(project), History.read(project).in_service
        served = served if served and feed.continues(project, served) else None
        found = gather(project, roster, roster.campaigns if backfill is None else backfill)
        if backfill is not None:
            require_only(backfill, found, served.ids if served else {})
        campaigns = [campaign for campaign in roster.active if f"audience/{campaign.key}" in found]
        found |= {each.name: each for each in project.engine.map(partial(build_held_out, project), campaigns)}
        now = feed.describe_feed(project, roster.as_of, [campaign.key for campaign in campaigns])
        verdicts = [Verdict(True, "Nothing is in service to compare with.")] * len(GUARDS)
        if served:
            verdicts = [
                feed.judge_age(project, now, roster.as_of, served, scheduled_for),
                feed.judge_volume(project, now, roster.as_of, served),
                judge_models(project, found, served),
            ]
        facts = {"as_of": roster.as_of, "backfill": backfill and sorted(backfill), "feed": now}
        return Candidate(found, facts, dict(zip(GUARDS, verdicts, strict=True)), served)

    def _as_run(self, project: Project, number: int, overridden: list[str]) -> Run:
        """What is in service already stays as it is, since opt-outs may have been taken out of it."""
        served, facts = self.served, self.facts | provenance(project)
        same = {n: a for n, a in (served.artifacts if served else {}).items() if self._ids.get(n) == a.id}
        same.pop("opt_outs", None)
        sums = {name: files for name, files in (served.checksums if served else {}).items() if name in same}
        new = [artifact for name, artifact in self.artifacts.items() if name not in same]
        sums |= {a.name: files for a, files in zip(new, Threads().map(checksums, new), strict=True) if files}
        if served and facts["backfill"]:
            facts["inputs"]["activity"] = served.facts["inputs"]["activity"]
        facts |= {"published_at": datetime.now(UTC).isoformat(timespec="seconds"), "overridden": overridden}
        return Run(number, facts, self.artifacts | same, sums)

    @cached_property
    def _ids(self) -> dict[str, str]:
        return {name: artifact.id for name, artifact in self.artifacts.items()}

    def publish(self, project: Project, force: bool = False) -> dict[str, Any]:
        history, served, ids = History.read(project), self.served, self._ids
        faults = {name: verdict.message for name, verdict in self.verdicts.items() if not verdict.passed}
        is_new = served is None or served.ids != ids
        if is_new and (again := [run for run in history.runs if run.rolled_back and run.ids == ids]):
            faults["rolled_back"] = f"These are the results of run {again[-1].number}, which was rolled back."
        if faults and not force:
            withdraw_opt_outs(project)
            raise Blocked(" ".join([*faults.values(), _OVERRIDE]))
        number = max((run.number for run in history.runs), default=0) + 1
        run = served if served and not is_new else self._as_run(project, number, list(faults))
        _serve(project, history if served else History(), screened(project, run))
        sweep(project, [campaign.key for campaign in read_roster(project).active])
        files = sum(map(len, run.checksums.values()))
        return {
            "run": run.number,
            "is_new": is_new,
            "as_of": run.as_of,
            "audiences": len(run.audiences),
            "files": files,
        }


def publish(
    project: Project,
    backfill: Collection[str] | None = None,
    scheduled_for: date | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Put the stored results in service, or raise `Blocked`. Only the keys in `backfill` may change."""
    return Candidate.review(project, backfill, scheduled_for).publish(project, force)


def withdraw_opt_outs(project: Project) -> dict[str, Any]:
    """Take the stored opt-outs out of the audiences in service, and finish whatever a killed run left."""
    history = History.read(project)
    if (served := history.in_service) is None:
        return {}
    run = screened(project, served)
    _serve(project, history, run)
    sweep(project)
    return {"run": run.number, "withdrawn": sum(audience.meta["withdrawn"] for audience in run.audiences)}


def roll_back(project: Project, number: int | None = None) -> Run:
    """Serve a kept run, by default the one before that in service, less those who have opted out since."""
    history = History.read(project)
    if (served := history.in_service) is None:
        raise InputError(f"Nothing has been published from {project.store.root.url()}.")
    if number is None:
        wanted = [run for run in history.runs if run.number < served.number and not run.rolled_back]
    else:
        wanted = [run for run in history.runs if run.number == number]
    if not wanted:
        sought = f"before run {served.number}" if number is None else f"numbered {number}"
        raise InputError(f"No run {sought} is kept. `conv-assets rollback --list` shows those that are.")
    ingest_table(replace(project, engine=SERIAL), "opt_outs")
    run = screened(project, wanted[-1], leaving=served)
    _serve(project, history, run)
    sweep(project)
    return run


def previous_audience(project: Project, key: str, before_day: int) -> Artifact | None:
    """The campaign's audience as published for the latest as-of day before this one."""
    run = History.read(project).before(before_day)
    return run.artifacts.get(f"audience/{key}") if run and feed.continues(project, run) else None
