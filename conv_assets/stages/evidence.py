"""The stage that builds `evidence`."""

from conv_assets.evaluation.evidence import build_evidence
from conv_assets.evaluation.measured import EvidenceFacts
from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign


@stage(group="results", settings=["audience.explain_min_users"], facts=EvidenceFacts, kept=True)
def evidence(
    scope: StageScope,
    selected: list[Campaign],
    evaluation: PerCampaign,
    seed_set: PerCampaign,
    user_profiles: Profiles,
    people: People,
    users: Table,
    campaign_vectors: Table,
    activity: Log,
    ad_events: Log,
) -> list[Artifact]:
    """What the checks and the report say of the served model: lift, calibration and signs of a leak."""
    return build_evidence(scope, selected, user_profiles)
