"""The stage that builds `seed_set`."""

from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, Roster
from conv_assets.seeds.campaign_logs import SeedInputs
from conv_assets.seeds.seed_set import SeedSetFacts
from conv_assets.seeds.stage import build_seed_sets


@stage(group="seeds", settings=["seeds"], facts=SeedSetFacts, in_refresh=False)
def seed_set(
    scope: StageScope,
    selected: list[Campaign],
    user_profiles: Profiles,
    people: People,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    conversion_delays: Table,
    opt_outs: Table,
    campaign_roster: Roster,
) -> list[Artifact]:
    """One row per converter or sampled non-converter, and weekly cut-off day, with their profile from before it.

    A seed set holds one campaign's training examples, and a cut-off day is a past day that is treated as the as-of
    day. One is built for each of the `selected` campaigns. `activity`, `campaigns` and `conversion_delays` are read
    through the `scope`, and are parameters so that a change in them rebuilds the seed sets.
    """
    inputs = SeedInputs(user_profiles, people, ad_events, opt_outs, campaign_roster)
    return build_seed_sets(scope, inputs, selected)
