"""The stage that builds `reasons`."""

from conv_assets.features.profiles import Profiles
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.report.reasons import ReasonsFacts, build_reasons
from conv_assets.roster import Campaign, Roster
from conv_assets.training.pooled import Pooled


@stage(group="results", settings=["audience"], facts=ReasonsFacts, kept=True)
def reasons(
    scope: StageScope,
    selected: list[Campaign],
    audience: PerCampaign,
    user_profiles: Profiles,
    evaluation: PerCampaign,
    pooled_fit: Pooled,
    campaign_vectors: Table,
    creatives: Table,
    campaign_roster: Roster,
) -> list[Artifact]:
    """Why these people: how the members of the campaign's audience differ from everyone else.

    Its rows are `kind, label, members, others`: the two groups' medians of a habit, or their shares with a trait.
    """
    return build_reasons(scope, selected, audience, user_profiles, pooled_fit, creatives)
