"""Writes a run's report again, where publishing has changed which lists go out with it."""

from dataclasses import replace
from functools import partial

from conv_assets.project import Project
from conv_assets.project.basics.progress import log
from conv_assets.publishing.history import Run, amended
from conv_assets.publishing.repair import damaged_models
from conv_assets.report.build import NAME as REPORT
from conv_assets.report.build import ReportFacts, rewrite_report
from conv_assets.report.outcomes import OUTCOMES


def _can_report(project: Project, run: Run) -> bool:
    """Return whether the run holds all that a report is made from. One of format version 1 does not."""
    is_complete = run.artifacts.keys() >= set(OUTCOMES)
    return is_complete and not damaged_models(project, run)


def with_current_report(project: Project, run: Run) -> Run:
    """Return the run with a report that says which lists were withheld, overridden or left out as ended.

    The report stage cannot know that, since it depends on `--force` and on what is in service.
    """
    report = run.artifacts.get(REPORT)
    if report is None or not (run.leaks or run.ended):
        return run
    facts = ReportFacts.of(report)
    if (facts.leaks, facts.ended) == (run.leaks, run.ended):
        return run
    if not _can_report(project, run):
        log.warning(
            "The report of run %d cannot be written again, so it may describe other lists.", run.number
        )
        return run
    view = replace(run.seen_from(project), example=lambda: run.facts["feed"]["example"])
    report = amended(project, report, partial(rewrite_report, view, report, run.leaks, run.ended))
    return replace(run, artifacts={**run.artifacts, REPORT: report}, file=None)
