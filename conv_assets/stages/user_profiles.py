"""The stage that builds `user_profiles`."""

from functools import partial

from conv_assets.features import pieces
from conv_assets.features.profiles import ProfileFacts
from conv_assets.features.refreshing import TrainedFeatures, write_refreshed_profiles
from conv_assets.features.stage import SETTINGS, ProfileInputs, write_user_profiles
from conv_assets.features.taxonomy import read_taxonomy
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
    trained: TrainedFeatures | None = None,
) -> Artifact:
    """Every person's profile on the as-of day, as one row per feature: `user_id, feature, count, days_since_seen`.

    A person is profiled if they have activity before the as-of day, or demographics. Opt-outs have no rows. The table
    is in the parts `rows/SHARD.parquet`. Later stages read profiles as of any day through `Profiles`.

    A refresh gives the `trained` features of the models in service, which are then used instead of choosing new ones.
    """
    taxonomy = read_taxonomy(scope.input, scope.settings.features.taxonomy)
    inputs = ProfileInputs(activity, ad_events, users, people, opt_outs, campaign_roster, taxonomy)
    stored = scope.stored(params=taxonomy.paths)
    if trained is None or (stored and stored.id == trained.profiles_id):
        artifact = scope.build(partial(write_user_profiles, scope, inputs), params=taxonomy.paths)
    else:
        write = partial(write_refreshed_profiles, scope, inputs, trained)
        artifact = scope.build(write, params=[taxonomy.paths, trained.profiles_id])
    scope.store.keep_only(pieces.PREFIX, artifact.slices)
    return artifact
