"""Builds `user_profiles` for a refresh: today's users and events, in the columns that the models were trained on.

Whatever `stage` chooses from the data is taken over from the profiles in service: the features and their order, the
length of the window, the campaigns whose ad events count, and the donors of imputed demographics. A model therefore
reads every column as it did in training, and a term that has appeared since is passed over.
"""

from dataclasses import dataclass
from functools import partial

from conv_assets.features.joins import AliasJoins
from conv_assets.features.profile_table import ProfileTableWriter
from conv_assets.features.profiles import (
    FEATURES,
    IMPUTATION,
    TERMS,
    ProfileFacts,
    cache_shards,
    fits_in_cache,
)
from conv_assets.features.shards import PieceReader, Shard
from conv_assets.features.stage import ProfileInputs, build_pieces, drain, piece_reader, store_users
from conv_assets.project import Scope
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store import Artifact, Folder


@dataclass(frozen=True)
class TrainedFeatures:
    """Where to find the features that the models in service read.

    Attributes:
        source: Profiles that have these features. They may come from an earlier refresh.
        profiles_id: The id of the profiles that the models were trained on.
        as_of: The as-of day of that training.
    """

    source: Artifact
    profiles_id: str
    as_of: int


def _write_shard(
    reader: PieceReader, joins: AliasJoins, table: ProfileTableWriter, number: int
) -> tuple[int, int, Shard | None]:
    """Write one shard's files. Return its numbers of users and of table rows, and its rows if they can be cached."""
    window_start = table.as_of - table.profile_days
    shard, users = store_users(reader, number, joins, window_start, table.as_of, table.folder)
    return users, table.write(number, shard), shard if fits_in_cache(reader.shards) else None


def write_refreshed_profiles(
    scope: Scope, inputs: ProfileInputs, trained: TrainedFeatures, folder: Folder
) -> ProfileFacts:
    """Build any missing pieces, write the artifact's files to `folder`, and return its facts."""
    source, facts, as_of = trained.source.folder, ProfileFacts.of(trained.source), inputs.roster.as_of
    for file in filter(source.exists, (FEATURES, TERMS, IMPUTATION)):
        folder.write_bytes(file, source.read_bytes(file))

    joins = AliasJoins(inputs.people)
    built = build_pieces(scope, inputs, joins)
    terms = source.read_arrays(TERMS)
    reader = piece_reader(built, terms["keys"], facts.campaigns, terms["ad_terms"])
    features = source.read_table(FEATURES, ["feature", "source"])
    table = ProfileTableWriter(
        folder, features, inputs.opt_out_hashes(), as_of, facts.profile_days, facts.history_days
    )
    written = scope.engine.map(partial(_write_shard, reader, joins, table), range(reader.shards))
    all_users, all_rows, shards = 0, 0, []
    for users, table_rows, shard in tracked(written, reader.shards, "Profile shards"):
        all_users += users
        all_rows += table_rows
        if shard is not None:
            shards.append(shard)
    if shards:  # The next stages need them too.
        cache_shards(folder, drain(shards))
    return facts.but(
        rows=all_users,
        table_rows=all_rows,
        shards=reader.shards,
        as_of=as_of,
        slices=[piece.name for piece in built],
        trained_on=trained.profiles_id,
        trained_as_of=trained.as_of,
    )
