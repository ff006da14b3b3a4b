"""The stage that builds `holdout`."""

from conv_assets.audiences.facts import HoldoutFacts
from conv_assets.audiences.files import HOLDOUT
from conv_assets.audiences.holdout import build_holdout
from conv_assets.features.profiles import Profiles
from conv_assets.people import contacts
from conv_assets.people.directory import People
from conv_assets.project.inputs import Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="results",
    settings=["audience"],
    table=HOLDOUT,
    facts=HoldoutFacts,
    working=[contacts.NAME],
    published=True,
)
def holdout(
    scope: StageScope,
    user_profiles: Profiles,
    users: Table,
    people: People,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per user whom `holdout_share` keeps from all campaigns, and the files that exclude them on a platform."""
    return build_holdout(scope, user_profiles, users, people, campaign_roster)
