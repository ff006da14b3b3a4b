"""Shows in the UI how many members the audiences in service have lost since they were published."""

from collections.abc import Iterator

import dagster as dg

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.defs import metadata
from conv_assets.defs.names import WITHDRAWN, Names
from conv_assets.project import Project
from conv_assets.publishing import History
from conv_assets.stages import graph


def withdrawal_observations(project: Project, names: Names) -> Iterator[dg.AssetObservation]:
    """Yield today's counts for each audience that has lost members, and their total. They supersede the first ones."""
    run = History.read(project).in_service
    audiences = [facts for facts in map(AudienceFacts.of, run.audiences if run else []) if facts.withdrawn]
    for facts in audiences:
        counts = metadata.from_facts(facts.for_display())
        yield dg.AssetObservation(names.key(graph.audience.name), partition=facts.key, metadata=counts)
    if run and audiences:
        total = {"run": run.number, "withdrawn": sum(facts.withdrawn for facts in audiences)}
        yield dg.AssetObservation(names.key(WITHDRAWN), metadata=total)
