"""Builds stages with the runner inside a Dagster step, and records in Dagster everything that was built."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dagster as dg

from conv_assets.defs import checks, events, metadata, publication_notes
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.step import resource_of
from conv_assets.project import Project, Stage
from conv_assets.project.basics.progress import listening, tracked
from conv_assets.project.store import Artifact
from conv_assets.publishing.history import Run
from conv_assets.report.advice import Recommendation, recommendations
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.runner import Runner

CampaignArtifacts = list[tuple[Artifact, Campaign | None]]
"""Artifacts with their campaigns. The campaign is None for a stage that serves all of them."""

_KEPT = "Not built again: this run is for some campaigns only. To renew it, select all partitions."


class _Recorder:
    """Describes and records the artifacts of one stage, each once. An evaluation's come with its checks.

    Args:
        builder: The builder of the step that records them.
        stage: Their stage.
        project: The project as the stage sees it.
    """

    def __init__(self, builder: "StepBuilder", stage: Stage, project: Project) -> None:
        self.builder = builder
        self.stage = stage
        self.project = project
        self._log = events.MaterializationLog(builder.context, builder.specs[stage.name])
        self._recorded: set[str] = set()
        self._failed_checks: list[Any] = []

    @property
    def _will_publish(self) -> bool:
        return PUBLISHED in self.builder.runner.options.wanted

    @cached_property
    def _in_service(self) -> Run | None:
        return publication_notes.run_in_service(self.project)

    def describe(self, artifact: Artifact, campaign: Campaign | None) -> events.Materialization:
        """Return what to record of the artifact."""
        notes = {}
        if self.stage.name in publication_notes.NOTED_ASSETS:
            notes["published"] = publication_notes.when_built(artifact, self._in_service, self._will_publish)
        described = metadata.describe(self.project, self.stage, artifact, campaign)
        return events.Materialization(artifact.id, notes | described, campaign.key if campaign else None)

    def _record(
        self, artifact: Artifact, campaign: Campaign | None, advice: Recommendation | None = None
    ) -> None:
        materialization = self.describe(artifact, campaign)
        if advice:
            advised = {**metadata.recommendation(advice), **materialization.metadata}
            materialization = replace(materialization, metadata=advised)
        self._log.add(materialization)
        if campaign and self.stage.name == checks.CHECKED_ASSET:
            for result in checks.campaign_results(self.builder.names, self.project, campaign.key):
                if result.passed:
                    self.builder.context.log_event(result)
                else:
                    self._failed_checks.append(result)
        self._recorded.add(artifact.name)

    def record(self, artifacts: CampaignArtifacts) -> None:
        """Record those of the artifacts that have not been recorded while they were built."""
        waiting = [
            (artifact, campaign) for artifact, campaign in artifacts if artifact.name not in self._recorded
        ]
        advice = {}
        if (
            self.stage.name == graph.audience.name and not self._will_publish
        ):  # Otherwise the publishing step adds it.
            advice = recommendations(self.project, [campaign for _, campaign in waiting if campaign])
        for artifact, campaign in tracked(waiting, len(waiting), "Recording in Dagster"):
            self._record(artifact, campaign, advice.get(campaign.key) if campaign else None)
        # The UI shows a check by its latest result, so the failures come after all the passes.
        while self._failed_checks:
            self.builder.context.log_event(self._failed_checks.pop(0))

    def record_during(self, stage: Stage, campaigns: list[Campaign]) -> AbstractContextManager[None]:
        """Within the block, record each of these campaigns as soon as `stage` has built its artifact.

        Dagster writes its log on one core. This lets it do so while the workers build the other campaigns.
        """
        by_name = {stage.artifact_name(campaign): campaign for campaign in campaigns}

        def on_result(result: object) -> None:
            if isinstance(result, Artifact) and (campaign := by_name.pop(result.name, None)):
                self._record(self.project.store.get(self.stage.artifact_name(campaign)), campaign)

        return listening(on_result)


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
            self._log(
                _Recorder(self, stage, result.project), result.artifacts if has_new_input else result.changed
            )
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
        recorder = _Recorder(self, stage, project)
        with recorder.record_during(stage, self._recordable_early(stage)):
            result = self.runner.build(stage)
        recorder.project = result.project
        self._register_partitions(stage)
        if stage.per_campaign:
            self._log(recorder, result.artifacts)
            return None
        return events.step_result(self.context, spec, recorder.describe(*result.artifacts[0]))

    def _recordable_early(self, stage: Stage) -> list[Campaign]:
        """Return the campaigns whose artifacts can be recorded before the stage has ended.

        An evaluation waits for its evidence, an audience for the advice, and a backfill for its view of the store.
        """
        waits = stage.name in (checks.CHECKED_ASSET, graph.audience.name)
        if waits or not stage.per_campaign or self.runner.options.backfill_keys is not None:
            return []
        return self.runner.campaigns()

    def _register_partitions(self, stage: Stage) -> None:
        """Give every active campaign a partition, if the stage just built is the roster."""
        if stage.name == graph.campaign_roster.name:
            active = read_roster(self.runner.project).active
            Partitions(self.context.instance, self.names).register(campaign.key for campaign in active)

    def _log(self, recorder: _Recorder, artifacts: CampaignArtifacts) -> None:
        """Record the artifacts. For evaluations, first build the `evidence` that has their charts and checks."""
        if not artifacts or recorder.stage.name != checks.CHECKED_ASSET:
            recorder.record(artifacts)
            return
        with recorder.record_during(graph.evidence, [campaign for _, campaign in artifacts if campaign]):
            evidence = self.runner.build(graph.evidence)
        recorder.record(artifacts)
        if graph.evidence.name not in self.runner.options.steps:
            _Recorder(self, graph.evidence, recorder.project).record(evidence.artifacts)
