"""Builds stages with the runner inside a Dagster step, and records in Dagster everything that was built."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from conv_assets.defs import checks, events, metadata, publication_notes
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.step import resource_of
from conv_assets.project import Project, Stage
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store import Artifact
from conv_assets.report.advice import recommendations
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.runner import Runner

CampaignArtifacts = list[tuple[Artifact, Campaign | None]]
"""Artifacts with their campaigns. The campaign is None for a stage that serves all of them."""

_KEPT = "Not built again: this run is for some campaigns only. To renew it, select all partitions."


@dataclass(frozen=True)
class StepBuilder:
    """Builds stages for one step, and records their materializations, also of stages that have no step in the run."""

    context: dg.OpExecutionContext
    names: Names
    specs: Mapping[str, dg.AssetSpec]

    @property
    def runner(self) -> Runner:
        """The run's runner, which its steps share as far as they share a process."""
        return resource_of(self.context, self.names).state(self.context, self.names).runner

    def build_overdue(self, inputs: Iterable[str]) -> None:
        """Bring up to date what a step reads, where no step of this run would, and record what has changed.

        A result that stays the same although an input has changed is recorded too, or it would show as unsynced.
        """
        changed_stages: set[str] = set()
        for stage in self.runner.overdue(inputs):
            result = self.runner.build(stage)
            self._register_partitions(stage)
            has_new_input = not changed_stages.isdisjoint(stage.inputs)
            self._log(stage, result.project, result.artifacts if has_new_input else result.changed)
            if result.changed:
                changed_stages.add(stage.name)

    def build(self, stage: Stage) -> dg.MaterializeResult | None:
        """Build the step's own stage. Return the step's result, or None if the stage's partitions were logged."""
        project, spec = self.runner.project, self.specs[stage.name]
        if stage.name not in self.runner.options.wanted:
            artifact = project.store.get(stage.name)
            kept = {"kept": _KEPT} | metadata.describe(project, stage, artifact, None)
            return events.step_result(self.context, spec, events.Materialization(artifact.id, kept))
        self.build_overdue(stage.inputs)
        result = self.runner.build(stage)
        self._register_partitions(stage)
        if stage.per_campaign:
            self._log(stage, result.project, result.artifacts)
            return None
        [materialization] = self._describe(stage, result.project, result.artifacts)
        return events.step_result(self.context, spec, materialization)

    def _register_partitions(self, stage: Stage) -> None:
        """Give every active campaign a partition, if the stage just built is the roster."""
        if stage.name == graph.campaign_roster.name:
            active = read_roster(self.runner.project).active
            Partitions(self.context.instance, self.names).register(campaign.key for campaign in active)

    def _log(self, stage: Stage, project: Project, artifacts: CampaignArtifacts) -> None:
        """Log the artifacts' materializations. An evaluation's come with its charts and checks, from `evidence`."""
        if not artifacts:
            return
        evidence = self.runner.build(graph.evidence) if stage.name == checks.CHECKED_ASSET else None
        events.log_materializations(
            self.context, self.specs[stage.name], self._describe(stage, project, artifacts)
        )
        if evidence:
            campaigns = [campaign for _, campaign in artifacts if campaign]
            checks.log_campaign_checks(self.context, self.names, project, campaigns)
            if graph.evidence.name not in self.runner.options.steps:
                self._log(graph.evidence, project, evidence.artifacts)

    def _describe(
        self, stage: Stage, project: Project, artifacts: CampaignArtifacts
    ) -> Iterator[events.Materialization]:
        will_publish = PUBLISHED in self.runner.options.wanted
        advice = {}
        if stage.name == graph.audience.name and not will_publish:  # Otherwise the publishing step adds it.
            advice = recommendations(project, [campaign for _, campaign in artifacts if campaign])
        is_noted = stage.name in publication_notes.NOTED_ASSETS
        in_service = publication_notes.run_in_service(project) if is_noted else None
        for artifact, campaign in tracked(artifacts, len(artifacts), "Recording in Dagster"):
            key = campaign.key if campaign else None
            notes: dict[str, Any] = {}
            if is_noted:
                notes["published"] = publication_notes.when_built(artifact, in_service, will_publish)
            if key and key in advice:
                notes |= metadata.recommendation(advice[key])
            described = metadata.describe(project, stage, artifact, campaign)
            yield events.Materialization(artifact.id, notes | described, key)
