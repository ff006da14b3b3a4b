"""The stages called in order, without Dagster. Nothing is locked or published."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

from conv_assets.audiences import check_overrides
from conv_assets.project import Project, Scope, tables
from conv_assets.project.engine import one_blas_thread
from conv_assets.project.store import Overlay
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.graph import leading_to


@contextmanager
def aside(project: Project, name: str) -> Iterator[Project]:
    """The project, building in a folder of the store that is removed when the block ends. What `run` stored stays."""
    scratch = project.store.root / name
    scratch.remove()
    try:
        yield replace(project, store=Overlay(scratch, project.store))
    finally:
        scratch.remove()


def build(project: Project, names: Iterable[str], as_of: date | None = None, is_replay: bool = False) -> None:
    """Bring the named stages up to date for every active campaign, and first all that they rest on.

    With `is_replay`, the as-of day is one in the past, on which undated links between ids may not have been known.
    """
    project.store.drop_damaged(project.engine.local)
    with one_blas_thread():
        for stage in leading_to(names):
            if stage is graph.campaign_roster:
                stage(project, as_of)
            elif stage is graph.people:
                stage(project, is_replay)
            elif stage.per_campaign:
                stage(project, read_roster(project).active)
            else:
                stage(project)


def read_input(project: Project) -> None:
    build(project, tables.SCHEMAS)


def check_settings(scope: Scope, as_of: date | None = None) -> None:
    """Raise at once what a campaign's own settings would raise after training. The tables must be stored."""
    graph.campaign_roster(scope, as_of)
    campaigns = read_roster(scope).active
    for campaign in campaigns:
        campaign.settings(scope.settings.seeds)
    check_overrides(scope, campaigns)


def prepare(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Up to the seed sets and the campaigns' words. Returns the active campaigns."""
    build(project, [graph.seed_set.name, graph.campaign_vectors.name], as_of)
    return read_roster(project).active


def train(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Up to the evaluations. Returns the active campaigns."""
    build(project, [graph.evaluation.name], as_of)
    return read_roster(project).active
