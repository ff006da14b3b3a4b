"""The stage that builds `user_profiles`."""

from conv_assets.features import pieces
from conv_assets.features.profiles import ProfileFacts
from conv_assets.features.stage import SETTINGS, build_user_profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="features",
    settings=[*(f"features.{key}" for key in SETTINGS), "features.taxonomy", "seeds.share_data"],
    facts=ProfileFacts,
    reads_files=True,
    slices=pieces.PREFIX,
    in_backfill=False,
    kept=True,
)
def user_profiles(
    scope: StageScope,
    activity: Log,
    ad_events: Log,
    users: Table,
    people: People,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One profile per person with activity before the as-of day, or with demographics, readable as of any day."""
    return build_user_profiles(scope)
