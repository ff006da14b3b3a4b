"""Building stages inside a run, and telling Dagster of everything that was built."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from conv_assets import publishing
from conv_assets.defs import checks, events, metadata
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.step import resource_of
from conv_assets.project import Project, Stage
from conv_assets.project.basics.progress import log, tracked
from conv_assets.report.advice import recommendations
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES
from conv_assets.stages.runner import Runner, StageResult

CHECKED = {graph.evaluation.name}
"""The assets that are shown with each campaign's charts and checks."""
_UNPUBLISHED = (
    "Not by this run. These figures reach output/ only when published_output is materialized, with what leads "
    "to it, as the job {job} does."
)


@dataclass(frozen=True)
class Builder:
    """One step's means of building. Whatever it builds is reported, also a stage that has no step in the run."""

    context: dg.OpExecutionContext
    names: Names
    specs: Mapping[str, dg.AssetSpec]
    project: Project

    @property
    def runner(self) -> Runner:
        """The run's runner, which its steps share as far as they share a process."""
        return resource_of(self.context, self.names).state(self.context, self.names).runner

    def prepare(self, inputs: Iterable[str]) -> None:
        """Bring up to date what a step reads, where no step of this run would. See `Runner.overdue`."""
        for stage in self.runner.overdue(inputs):
            self.build(stage, only_changes=True)

    def build(self, stage: Stage, only_changes: bool = False) -> None:
        """Build the stage for this run's campaigns, and report it. With `only_changes`, report only what is new."""
        result = self.runner.build(stage)
        if only_changes:
            result = replace(result, artifacts=result.changed)
        _REPORTERS.get(stage.name, Builder._report)(self, stage, result)

    def note_published(self, number: int) -> None:
        """Take back the note on what was built by a run that did not publish, and has now gone out."""
        for stage in (
            each for each in STAGES.values() if each.published and each.name not in self.runner.options.wanted
        ):
            for key in [each.key for each in self.runner.campaigns()] if stage.per_campaign else [None]:
                shown = {"published": f"In service as run {number}."}
                self.context.log_event(
                    dg.AssetObservation(self.names.key(stage.name), partition=key, metadata=shown)
                )

    def note_leaks(self) -> None:
        """Say beside each audience with a likely leak whether it was withheld, and how to publish it."""
        run = publishing.History.read(self.project).in_service
        if run is None or not (leaks := run.leaks):
            return
        served = run.seen_from(self.project)
        campaigns = [campaign for campaign in read_roster(served).active if campaign.key in leaks]
        for key, advice in recommendations(served, campaigns, leaks).items():
            published = (
                "No, it was withheld." if leaks[key].is_withheld else f"In service as run {run.number}."
            )
            shown = {"published": published, "recommendation": str(advice.status), "because": advice.text}
            self.context.log_event(
                dg.AssetObservation(self.names.key(graph.audience.name), partition=key, metadata=shown)
            )

    def _report_with_advice(self, stage: Stage, result: StageResult) -> None:
        """Put the report's advice beside the audience that it is about."""
        self._report(stage, result)
        if not result.artifacts:
            return
        advised = recommendations(result.project, self.runner.campaigns())
        for key, advice in tracked(advised.items(), len(advised), "Recording advice in Dagster"):
            shown = {"recommendation": str(advice.status), "because": advice.text}
            self.context.log_event(
                dg.AssetObservation(self.names.key(graph.audience.name), partition=key, metadata=shown)
            )

    def _report_with_checks(self, stage: Stage, result: StageResult) -> None:
        """Show each evaluation with its charts and checks, which need the campaign's evidence."""
        evidence = self.runner.build(graph.evidence)
        self._report(stage, result)
        campaigns = [campaign for _, campaign in result.artifacts if campaign]
        checks.report_campaigns(self.context, self.names, result.project, campaigns)
        if graph.evidence.name not in self.runner.options.steps:
            self._report(graph.evidence, evidence)

    def _report_with_partitions(self, stage: Stage, result: StageResult) -> None:
        """Give each active campaign a partition."""
        active = read_roster(self.project).active
        Partitions(self.context.instance, self.names).register(campaign.key for campaign in active)
        self._report(stage, result)

    def _report(self, stage: Stage, result: StageResult) -> None:
        project, built = result.project, result.artifacts
        note: dict[str, Any] = {}
        if stage.published and PUBLISHED not in self.runner.options.wanted:
            note["published"] = _UNPUBLISHED.format(job=self.names.of("backfill_campaigns"))
            log.warning("Is %s published? %s", stage.name, note["published"])
        events.materialize(
            self.context,
            self.specs[stage.name],
            (
                events.Built(
                    artifact.id,
                    note | metadata.describe(project, stage, artifact, campaign),
                    campaign.key if campaign else None,
                )
                for artifact, campaign in tracked(built, len(built), "Recording in Dagster")
            ),
        )


_REPORTERS = {
    graph.campaign_roster.name: Builder._report_with_partitions,
    graph.report.name: Builder._report_with_advice,
    **dict.fromkeys(CHECKED, Builder._report_with_checks),
}
"""How a stage is reported, if the UI shows more than its materializations."""
