"""The stages that need nothing of Dagster but a partition range."""

from conv_assets.defs.building import from_campaign_stage, from_stage
from conv_assets.stages.graph import STAGES

assets = [
    (from_campaign_stage if each.per_campaign else from_stage)(
        each.name, each.group, list(each.inputs), each, each.description
    )
    for each in STAGES.values()
    if each.group != "input" and each.name not in ("evaluation", "audience", "report")
]
