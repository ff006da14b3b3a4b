"""The one runner, through which Dagster, the command line, notebooks and experiments build stages.

It chooses a stage's campaigns and options, and holds the store's run lock while it builds. It treats all stages alike:
what differs between them is in their declarations, in `graph`, or in the `RunOptions`.

Results are *in service* once they are published in `output/`, and a run *for service* is one that means to publish. A
*step* is a stage that the caller will ask for itself, as Dagster does for each selected asset.

It is the only module of this package that uses `publishing`, which in turn reads the graph.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

from conv_assets import publishing
from conv_assets.features.profiles import Profiles
from conv_assets.project import Project, Stage
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.engine import one_blas_thread
from conv_assets.project.store import Artifact, Overlay
from conv_assets.publishing import refresh
from conv_assets.publishing.contents import abridged
from conv_assets.publishing.rolled_back import rolled_back_audiences
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.graph import EARLY_CHECKS, STAGES, URGENT, leading_to
from conv_assets.stages.options import RunOptions


@dataclass(frozen=True)
class StageResult:
    """What building one stage gave.

    Attributes:
        project: The project as the stage saw it. In a backfill, other campaigns are as they are in service.
        artifacts: Each artifact with its campaign, which is None for a stage that serves all campaigns.
        changed: Those of the `artifacts` that were not in the store before.
    """

    project: Project
    artifacts: list[tuple[Artifact, Campaign | None]]
    changed: list[tuple[Artifact, Campaign | None]]


@contextmanager
def take_turn(project: Project, for_service: bool = False) -> Iterator[None]:
    """Hold the store's run lock, which the same thread may take again, and first drop damaged artifacts.

    With `for_service`, opt-outs leave the published audiences before any wait for the lock.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(publishing.exclusive(project, wait=not for_service))
        except publishing.Busy:
            publishing.withdraw_opt_outs(project)
            stack.enter_context(publishing.exclusive(project))
        if damaged := project.store.drop_damaged(project.engine.local):
            log.warning("Damaged in the store, and built again when needed: %s", abridged(damaged))
        yield


@contextmanager
def _withdrawing_on_failure(project: Project) -> Iterator[None]:
    """Withdraw opt-outs if the block fails, since the run will then not reach its own withdrawal."""
    try:
        yield
    except Exception:
        publishing.withdraw_opt_outs(project)
        raise


@contextmanager
def scratch_store(project: Project, name: str) -> Iterator[Project]:
    """Yield the project with a scratch folder of the store to build in, which is removed when the block ends.

    Stored artifacts that are up to date are read and never changed. The run lock is held throughout, so that no other
    run replaces one meanwhile. `name` must be no asset's, since a folder of that name is removed.
    """
    scratch = project.store.root / name
    with publishing.exclusive(project):
        scratch.remove()
        try:
            yield replace(project, store=Overlay(scratch, project.store))
        finally:
            scratch.remove()


@dataclass(frozen=True)
class Runner:
    """Builds the stages of one run.

    Attributes:
        project: The data folder.
        options: What the run is asked to build.
        stand_ins: Stages to run in place of the graph's, by name, such as quick models for a test. Make one with
            `dataclasses.replace(stage, function=...)`, which keeps the declared inputs and cache key.
        built: The names of the stages that this run has brought up to date.
    """

    project: Project
    options: RunOptions = field(default_factory=RunOptions)
    stand_ins: Mapping[str, Stage] = field(default_factory=dict)
    built: set[str] = field(default_factory=set)

    def run(self) -> None:
        """Build the wanted stages, each after its inputs. Nothing is published."""
        with take_turn(self.project, self.options.for_service):
            self._build_in_order(self.options.wanted)

    def run_and_publish(self, force: bool = False) -> dict[str, Any]:
        """Do what the jobs `retrain`, `backfill_campaigns` and `refresh` do, and return the facts of publishing.

        If a check on the results fails, this raises `publishing.Blocked`, unless `force` is set.
        """
        with take_turn(self.project, for_service=True):
            return publishing.put_in_service(self.project, self.run_and_review(), force)

    def run_and_review(self) -> publishing.Candidate:
        """Build the wanted stages for service, and return them with the guards' verdicts. The caller has its turn.

        The `URGENT` stages, which are `opt_outs` and all that it reads, go first, so that opt-outs are withdrawn before
        training can fail.
        """
        runner = replace(self, options=replace(self.options, for_service=True))
        options = runner.options
        if options.is_refresh:
            with _withdrawing_on_failure(self.project):
                refresh.require_intact_models(self.project)
        runner._build_in_order(options.wanted & URGENT)
        publishing.withdraw_opt_outs(self.project)
        runner._build_in_order(options.wanted - URGENT)
        return publishing.Candidate.review(
            self.project, options.backfill_keys, options.scheduled_for, options.is_refresh
        )

    def build(self, stage: Stage) -> StageResult:
        """Bring one stage up to date for this run's campaigns. Its inputs must be stored."""
        with publishing.exclusive(self.project), one_blas_thread():
            return self._build(stage)

    def campaigns(self) -> list[Campaign]:
        """Return the campaigns that this run builds. One that has ended, or that waits for a model, is passed over."""
        active, keys = read_roster(self.project).active, self.options.backfill_keys
        if self.options.is_refresh:
            waiting = refresh.waiting_campaigns(self.project, refresh.run_to_refresh(self.project))
            return [campaign for campaign in active if campaign.key not in waiting]
        if keys is None:
            return active
        wanted = set(keys)
        selected = [campaign for campaign in active if campaign.key in wanted]
        if keys and not selected:
            raise InputError(
                f"Nothing was built: {abridged(keys)} has ended, or no table names it any more. A campaign ends "
                "with its end_date in campaigns, or when only events before the training window name it."
            )
        return selected

    def overdue(self, inputs: Iterable[str]) -> Iterator[Stage]:
        """Yield the stages to build before a step that reads `inputs`, because no step of this run would.

        This is for a caller that builds one stage at a time, and there are three cases. A re-execution skips the steps
        that succeeded, although the user has mended the input since. A new campaign can be asked for before the roster
        knows it. And the pooled fit needs every campaign's seed set.
        """
        options = self.options
        upstream = {stage.name for stage in leading_to(inputs)}  # the inputs, and all that they rest on
        due = upstream & options.wanted
        if graph.campaign_roster.name not in options.wanted and self._roster_may_be_outdated():
            # This is the only chance: once the roster is rebuilt, later steps will not find it outdated. So the
            # tables that they need are brought up to date now too.
            due.update(stage.name for stage in leading_to(options.wanted) if self._can_go_first(stage))
        if options.covers_all:
            due.update(name for name in upstream & {*graph.pooled_fit.inputs} if STAGES[name].per_campaign)
        for name, stage in STAGES.items():
            if name in due - options.steps - self.built:
                yield stage

    def _roster_may_be_outdated(self) -> bool:
        """Return whether a requested campaign is unknown to the stored roster, or all of them have ended in it.

        The user may have added or extended one since.
        """
        keys = self.options.keys
        if not keys:
            return False
        known = read_roster(self.project).campaigns
        return not known.keys() >= set(keys) or not any(known[key].active for key in keys)

    def _can_go_first(self, stage: Stage) -> bool:
        """Return whether a backfill builds the stage, and it waits for no campaign's artifact and no step."""
        return stage.in_backfill and not any(
            source.per_campaign or source.name in self.options.steps for source in leading_to([stage.name])
        )

    def _build_in_order(self, names: frozenset[str]) -> None:
        with one_blas_thread():
            for name, stage in STAGES.items():  # each comes after its inputs
                if name in names:
                    self._build(stage)

    def _view(self, stage: Stage) -> Project:
        """Return the project as the stage is to see it. A backfill and a refresh read parts of the run in service."""
        if self.options.is_refresh:
            served = refresh.run_to_refresh(self.project)
            reads_campaigns = any(source.per_campaign for source in leading_to([stage.name]))
            waiting = refresh.waiting_campaigns(self.project, served) if reads_campaigns else ()
            return refresh.refreshing(self.project, served, waiting)
        keys = self.options.backfill_keys
        return self.project if keys is None else publishing.backfilling(self.project, keys)

    def _build(self, stage: Stage) -> StageResult:
        stage = self.stand_ins.get(stage.name, stage)
        project = self._view(stage)
        owners = self.campaigns() if stage.per_campaign else [None]
        stored = (project.store.find(stage.artifact_name(owner)) for owner in owners)
        stored_ids = {artifact.id for artifact in stored if artifact}
        options = {name: self._option(name, project) for name in stage.options}
        is_urgent = self.options.for_service and stage.name in URGENT
        with _withdrawing_on_failure(self.project) if is_urgent else nullcontext():
            artifacts = (
                stage(project, owners, **options) if stage.per_campaign else [stage(project, **options)]
            )
        if self.options.for_service and stage.name in EARLY_CHECKS:
            EARLY_CHECKS[stage.name](self.project)
        self.built.add(stage.name)
        results = list(zip(artifacts, owners, strict=True))
        changed = [(artifact, owner) for artifact, owner in results if artifact.id not in stored_ids]
        return StageResult(project, results, changed)

    def _option(self, name: str, project: Project) -> object:
        """Return the value for a stage's option. Most are the field of that name in the `RunOptions`."""
        if name == "as_of":
            return self._as_of(project)
        if name == "published":  # a function, which the stage calls for each campaign
            return partial(publishing.previous_audience, project)
        if name == "last_week":
            return partial(publishing.last_weeks_audience, project, self.options.is_refresh)
        if name == "trained":
            return (
                refresh.trained_features(refresh.run_to_refresh(project)) if self.options.is_refresh else None
            )
        if name == "rolled_back":
            return rolled_back_audiences(project)
        return getattr(self.options, name)

    def _as_of(self, project: Project) -> date | None:
        """Return the requested as-of day, or for a backfill that of the stored profiles and the fit made on them."""
        as_of = self.options.as_of
        if not self.options.keeps_day:
            return as_of
        stored = day_date(Profiles.open(project).facts.as_of)
        if as_of not in (None, stored):
            raise InputError(
                f"A backfill uses the stored pooled fit, which is as of {stored}. For {as_of}, run all campaigns."
            )
        return stored
