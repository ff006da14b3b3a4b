"""Says beside every published asset whether its figures are those in `output/`, under the metadata key `published`.

A materialization only means that an artifact is in the store. The publishing step later adds an observation, which
the UI shows in place of the materialization's note.
"""

from collections.abc import Iterator

import dagster as dg

from conv_assets.defs import metadata
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.project import Project
from conv_assets.project.store import Artifact
from conv_assets.publishing import History
from conv_assets.publishing.history import Run
from conv_assets.report.advice import recommendations
from conv_assets.roster import Campaign
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES

NOTED_ASSETS = {graph.evaluation.name, *(name for name, stage in STAGES.items() if stage.published)}
"""The assets whose figures reach `output/`. Those of `evaluation` do so through the report's tables."""


def run_in_service(project: Project) -> Run | None:
    """Return the published run whose files are in `output/`, if there is one."""
    return History.read(project).in_service


def _in_service_note(artifact: Artifact, run: Run | None) -> str | None:
    published = run.artifacts.get(artifact.name) if run else None
    if run and published and published.id == artifact.id:
        return f"In service as run {run.number}."
    return None


def when_built(artifact: Artifact, run: Run | None, will_publish: bool) -> str:
    """Return the note for an artifact's materialization, given the run in service."""
    if note := _in_service_note(artifact, run):
        return note
    if will_publish:
        return f"Not yet. These figures reach output/ only if this run's step {PUBLISHED} succeeds."
    return f"Not by this run. These figures reach output/ only when {PUBLISHED} is materialized."


def after_publishing(
    project: Project, names: Names, campaigns: list[Campaign], refusal: str | None = None
) -> Iterator[dg.AssetObservation]:
    """Yield an observation for every published asset and campaign, with the recommendation beside the audience.

    Args:
        refusal: Why nothing was published, or None if publishing succeeded.
    """
    run = run_in_service(project)
    leaks = run.leaks if run and not refusal else {}
    advice = recommendations(run.seen_from(project) if run and not refusal else project, campaigns, leaks)
    for stage in STAGES.values():
        if stage.name not in NOTED_ASSETS:
            continue
        owners = campaigns if stage.per_campaign else [None]
        for campaign in owners:
            artifact = project.store.find(stage.artifact_name(campaign))
            if artifact is None:
                continue
            if refusal:
                note = _in_service_note(artifact, run) or f"No, these figures were NOT published. {refusal}"
            else:
                note = f"In service as run {run.number}." if run else "No."
            notes = {"published": note}
            if campaign and stage.name == graph.audience.name:
                if campaign.key in leaks and leaks[campaign.key].is_withheld:
                    notes["published"] = "No, it was withheld."
                notes |= metadata.recommendation(advice[campaign.key])
            partition = campaign.key if campaign else None
            yield dg.AssetObservation(names.key(stage.name), partition=partition, metadata=notes)
