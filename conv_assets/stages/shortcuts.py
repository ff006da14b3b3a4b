"""Common runs, for callers without Dagster. They wait for the store's run lock, and publish nothing."""

from collections.abc import Iterable
from datetime import date

from conv_assets.project import Project, Scope, tables
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.options import RunOptions
from conv_assets.stages.runner import Runner


def build(project: Project, names: Iterable[str], as_of: date | None = None, is_replay: bool = False) -> None:
    """Bring the named assets up to date for every active campaign, and first all that they depend on.

    See `RunOptions` for `as_of` and `is_replay`.
    """
    wanted = frozenset(stage.name for stage in graph.leading_to(names))
    Runner(project, RunOptions(wanted, as_of=as_of, is_replay=is_replay)).run()


def read_input(project: Project) -> None:
    """Bring the input tables up to date."""
    build(project, tables.SCHEMAS)


def prepare(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Build up to the seed sets and the campaign vectors, and return the active campaigns."""
    build(project, [graph.seed_set.name, graph.campaign_vectors.name], as_of)
    return read_roster(project).active


def train(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Build up to the evaluations, and return the active campaigns."""
    build(project, [graph.evaluation.name], as_of)
    return read_roster(project).active


def check_settings(scope: Scope, as_of: date | None = None) -> None:
    """Raise at once what a campaign's own settings would raise during or after training.

    It builds the roster from the stored tables without taking the lock, so give it a scratch store.
    """
    graph.campaign_roster(scope, as_of)
    for campaign in read_roster(scope).active:
        campaign.settings(scope.settings.seeds)
    graph.check_audience_settings(scope)
