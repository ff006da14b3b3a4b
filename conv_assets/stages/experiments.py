"""The stage that builds `experiments`."""

from conv_assets.audiences.uplift.experiments import ExperimentFacts, build_experiments
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="seeds",
    settings=["audience.objective", "seeds.horizon_days", "seeds.share_data"],
    facts=ExperimentFacts,
    in_refresh=False,
)
def experiments(
    scope: StageScope,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    people: People,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per user who converted in a randomised experiment. Empty unless a campaign ranks by uplift."""
    return build_experiments(scope, ad_events, people, opt_outs, campaign_roster)
