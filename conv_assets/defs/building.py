"""Building stages inside a run, and telling Dagster of everything that was built."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from conv_assets import publishing
from conv_assets.audiences import check_overrides
from conv_assets.defs import checks, events, metadata
from conv_assets.defs.names import Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.plan import Plan
from conv_assets.defs.resource import RunState
from conv_assets.defs.step import resource_of
from conv_assets.features.profiles import Profiles
from conv_assets.project import Project, Stage
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log, tracked
from conv_assets.project.store import Artifact
from conv_assets.publishing.contents import some
from conv_assets.report.advice import recommendations
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES, leading_to

URGENT = {stage.name for stage in leading_to([graph.opt_outs.name])}
"""What opt-outs wait for. It runs first, so that nothing else can hold it up."""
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
    def _state(self) -> RunState:
        return resource_of(self.context, self.names).state(self.context, self.names)

    @property
    def plan(self) -> Plan:
        return self._state.plan

    def campaigns(self) -> list[Campaign]:
        """Those that this run builds. One that has ended is passed over, and gets no materialization."""
        active, keys = read_roster(self.project).active, set(self.plan.keys)
        if not self.plan.is_backfill:
            return active
        if chosen := [campaign for campaign in active if campaign.key in keys]:
            return chosen
        raise InputError(
            f"Nothing was built: {some(self.plan.keys)} has ended, or no table names it any more. A campaign ends "
            "with its end_date in campaigns, or when only events before the training window name it."
        )

    def prepare(self, inputs: Iterable[str]) -> None:
        """Bring up to date what a step reads, in the three cases where no step of this run would have.

        A re-execution skips the steps that succeeded, although the user has mended the input since. A new campaign
        has a partition before the roster knows it. And the pooled fit needs every campaign's seed set.
        """
        plan, upstream = self.plan, {each.name for each in leading_to(inputs)}
        due = upstream & plan.wanted
        if plan.keys and graph.campaign_roster.name not in plan.wanted and self._has_newcomer():
            # Also for the later steps, to which the campaign will no longer be new.
            due.update(each.name for each in leading_to(plan.wanted) if self._can_go_first(each))
        if plan.covers_all:
            due.update(
                name for name in upstream.intersection(graph.pooled_fit.inputs) if STAGES[name].per_campaign
            )
        for name, stage in STAGES.items():
            if name in due - plan.own - self._state.built:
                self.build(stage, only_changes=True)

    def _can_go_first(self, stage: Stage) -> bool:
        """Whether a backfill builds it, and it waits for no campaign's artifact and no step of this run."""
        before = leading_to([stage.name])
        return stage.in_backfill and not any(
            each.per_campaign or each.name in self.plan.own for each in before
        )

    def _has_newcomer(self) -> bool:
        roster = read_roster(self.project)
        return not roster.campaigns.keys() >= set(self.plan.keys) or not any(
            roster.campaigns[key].active for key in self.plan.keys
        )

    def build(self, stage: Stage, only_changes: bool = False) -> None:
        """Build the stage for this run's campaigns, and report it. With `only_changes`, only what is new."""
        campaigns = self.campaigns() if stage.per_campaign else []
        slots = [f"{stage.name}/{each.key}" for each in campaigns] if stage.per_campaign else [stage.name]
        before = {each.id for each in map(self.project.store.find, slots) if each} if only_changes else set()
        project = (
            publishing.backfilling(self.project, self.plan.keys) if self.plan.is_backfill else self.project
        )
        artifacts = self._run(project, stage, campaigns)
        self._state.built.add(stage.name)
        owners = campaigns if stage.per_campaign else [None]
        new = [(each, owner) for each, owner in zip(artifacts, owners, strict=True) if each.id not in before]
        if stage is graph.evaluation:  # it is shown with its charts and checks
            graph.evidence(project, campaigns)
        self._report(project, stage, new)
        if stage is graph.evaluation:
            checks.report_campaigns(self.context, self.names, project, [owner for _, owner in new if owner])
            if graph.evidence.name not in self.plan.own:
                self.build(graph.evidence)
        if stage is graph.report and new:
            self._recommend(project)

    def note_published(self, number: int) -> None:
        """Take back the note on what was built by a run that did not publish, and has now gone out."""
        for stage in (
            each for each in STAGES.values() if each.published and each.name not in self.plan.wanted
        ):
            for key in [each.key for each in self.campaigns()] if stage.per_campaign else [None]:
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

    def _recommend(self, project: Project) -> None:
        """Put the report's advice beside the audience that it is about."""
        advised = recommendations(project, self.campaigns())
        for key, advice in tracked(advised.items(), len(advised), "Recording advice in Dagster"):
            shown = {"recommendation": str(advice.status), "because": advice.text}
            self.context.log_event(
                dg.AssetObservation(self.names.key(graph.audience.name), partition=key, metadata=shown)
            )

    def _run(self, project: Project, stage: Stage, campaigns: list[Campaign]) -> list[Artifact]:
        if stage is graph.campaign_roster:
            return [self._roster()]
        if stage is graph.audience:
            return publishing.build_next_audiences(project, campaigns)
        try:
            return stage(project, campaigns) if stage.per_campaign else [stage(project)]
        except Exception:
            if stage.name in URGENT:  # the step that withdraws opt-outs will not run
                publishing.withdraw_opt_outs(self.project)
            raise

    def _roster(self) -> Artifact:
        as_of = self.plan.as_of
        if self.plan.keeps_day:
            stored = day_date(Profiles.open(self.project).facts.as_of)
            if as_of not in (None, stored):
                raise InputError(
                    f"A backfill uses the stored pooled fit, which is as of {stored}. For {as_of}, run all campaigns."
                )
            as_of = stored
        artifact = graph.campaign_roster(self.project, as_of, self.plan.scheduled_for)
        active = read_roster(self.project).active
        check_overrides(self.project, active)
        Partitions(self.context.instance, self.names).register(campaign.key for campaign in active)
        return artifact

    def _report(self, project: Project, stage: Stage, built: list[tuple[Artifact, Campaign | None]]) -> None:
        note: dict[str, Any] = {}
        if stage.published and not self.plan.publishes:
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
