"""The corpus: everything that the pooled models learn from. The pooled fit, the study and benchmarks use it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from conv_assets.features.goal_features import read_goal_features
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.design import Rows
from conv_assets.maths.family import OWN, Family
from conv_assets.maths.losses import LOSSES, VARIANCE_FACTOR
from conv_assets.maths.pooled import Pool
from conv_assets.project import Scope, tables
from conv_assets.project.engine import SERIAL, Engine
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds.campaign_logs import read_calendar, read_candidates
from conv_assets.seeds.seed_set import ALL, SeedSet
from conv_assets.training.campaigns import CampaignSpace, CampaignView
from conv_assets.training.columns import ACTIVITY, PAIR_COLUMNS, STRATUM
from conv_assets.training.encoder import Encoder

_SAMPLE_USERS = 50_000
"""The encoder is learned from the profiles of this many users."""
_REFERENCE_USERS = 3_000
_MOST_ROWS = 400_000
"""The most examples, of all campaigns together, from which the shared weights are learned."""
_ROWS_PER_CAMPAIGN = 200
"""A campaign's own weights cost a fit at least as much as so many more examples."""
_TYPICAL_VARIANCE = np.array(
    [  # stratum, match, summary, major, minor, activity, demographic, history, own history
        [0.50, 0.05, 0.02, 0.05, 0.02, 0.05, 0.10, 0.03, 0.50],  # shared
        [0.00, 0.00, 0.001, 0.10, 0.04, 0.05, 0.10, 0.03, 0.00],  # interaction
        [0.05, 0.003, 0.0007, 0.10, 0.05, 0.20, 0.20, 0.03, 0.05],  # own
    ]
)
"""Logit variances for columns on the encoder's scale. Validation moves each by up to a factor of 100."""


def family(space: CampaignSpace, metadata: np.ndarray) -> Family:
    """Return the loss and the prior of the pooled linear models, for campaigns with this z, (campaigns, rank)."""
    settings = space.settings
    reference = space.reference
    single_scale = settings.scales == "single" or settings.penalty == "l1"
    squared_length = max(float(np.square(reference.sparse.data).sum()) / (len(reference) + 1), 1)
    variance = _TYPICAL_VARIANCE.copy()
    variance[:, ACTIVITY] /= squared_length
    if single_scale:
        variance[:] = variance[OWN, ACTIVITY]
    if settings.penalty == "l1":  # So λ is about 5 on rows of unit length, and 10 on binary ones.
        variance[:] = 0.04 if settings.weighting == "frequency" else 0.01
    else:
        variance *= VARIANCE_FACTOR[settings.loss]
    if not settings.extras and space.drift.empty:
        variance[:, STRATUM] = 0
    with np.errstate(divide="ignore"):
        typical = np.log(variance)
    return Family(
        groups=space.encoder.groups,
        dense=space.encoder.dense,
        typical=typical,
        metadata=metadata,
        loss=LOSSES[settings.loss],
        l1=settings.penalty == "l1",
        single_scale=single_scale,
        filter_method=settings.filter,
        filter_size=settings.filter_features,
    )


def _reported_days(user_ids: pd.Index, seed_set: SeedSet) -> tuple[np.ndarray, np.ndarray]:
    """Return, for the seed set's reported examples of these users, the user's index and the example's day."""
    examples = seed_set.reported.examples()
    positions = user_ids.get_indexer(examples["user_id"]).astype(np.int32)
    return positions[positions >= 0], examples["day"].to_numpy()[positions >= 0]


def sample_days(
    user_ids: pd.Index, seed_sets: list[SeedSet], as_of: int, engine: Engine = SERIAL
) -> np.ndarray:
    """Return the days as of which these users' profiles are taken, to learn the encoder from.

    A user in any example that is reported on is taken as of the earliest one's day. Later activity would carry their
    conversions into the latent directions, and from there into the AUC.
    """
    days = np.full(len(user_ids), as_of)
    for positions, reported in engine.map_in_processes(partial(_reported_days, user_ids), seed_sets):
        np.minimum.at(days, positions, reported)
    return days


def _fair_share(sizes: np.ndarray, total: int) -> int:
    """Return the highest cap on every size under which the sizes add up to no more than `total`."""
    ordered = np.sort(sizes)
    return int(np.max((total - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)))


def _drift(encoder: Encoder, samples: dict[int, Snapshot]) -> pd.DataFrame:
    """Return `CampaignSpace.drift`, from a sample of the users known on each day. The last day is the as-of day."""
    means = {
        day: encoder.encode(sample).dense[:, PAIR_COLUMNS:].mean(axis=0, dtype=float)
        for day, sample in samples.items()
        if len(sample)
    }
    if len(means) < 2:
        return pd.DataFrame()
    table = pd.DataFrame(
        means.values(), list(means), map(str, range(PAIR_COLUMNS, encoder.dense)), np.float32
    )
    return table - table.iloc[-1]


def _learn_space(scope: Scope, seed_sets: list[SeedSet]) -> tuple[CampaignSpace, np.ndarray]:
    """Learn how users and campaigns are encoded. Return that, and the draws of its reference users."""
    profiles = Profiles.open(scope)
    calendar = read_calendar(scope)
    candidates = read_candidates(scope, profiles, [])
    as_of = calendar.as_of
    drift_days = []
    if scope.settings.seeds.examples == "cutoff_days":
        periods = calendar.periods(scope.settings.seeds.training_days, 0)
        drift_days = [*(day for day, _ in periods), as_of]
    sample_ids = candidates.ids[:_SAMPLE_USERS]
    reference_ids = candidates.reference_sample(as_of, _REFERENCE_USERS)
    sample, reference, *daily_samples = profiles.at_each(
        [
            (sample_ids, sample_days(sample_ids, seed_sets, as_of, scope.engine)),
            (reference_ids, as_of),
            *((candidates.reference_sample(day), day) for day in drift_days),
        ]
    )
    encoder = Encoder.learn(profiles.features, sample, scope.settings.models)
    space = CampaignSpace(
        encoder=encoder,
        features=profiles.features,
        reference=encoder.encode(reference),
        settings=scope.settings.models,
        words=tables.read_small_table(scope, "campaign_vectors"),
        goal_features=read_goal_features(scope.store.get("campaign_vectors").folder),
        drift=_drift(encoder, dict(zip(drift_days, daily_samples, strict=True))),
    )
    return space.with_basis(), candidates.draws[candidates.ids.get_indexer(reference_ids)]


@dataclass(frozen=True)
class Corpus:
    """The campaigns that the pooled models learn from, with their examples.

    Attributes:
        campaigns: The active campaigns that share their data and have both converters and non-converters. The methods
            take a `position` in this list.
        seed_sets: The seed set of each of them.
        space: How their users and words are encoded.
        reference_draws: The `Candidates.draws` of the users in `space.reference`.
    """

    campaigns: list[Campaign]
    seed_sets: list[SeedSet]
    space: CampaignSpace
    reference_draws: np.ndarray

    @staticmethod
    def learn(scope: Scope) -> "Corpus":
        """Gather the stored seed sets, and learn their encoding under the scope's `[models]` settings."""
        active = read_roster(scope).active
        seed_sets = {campaign.key: SeedSet.open(scope, campaign.key) for campaign in active}
        campaigns = [
            campaign
            for campaign in active
            if campaign.settings(scope.settings.seeds).share_data and seed_sets[campaign.key].teaches
        ]
        space, reference_draws = _learn_space(scope, list(seed_sets.values()))
        return Corpus(campaigns, [seed_sets[campaign.key] for campaign in campaigns], space, reference_draws)

    def view(self, position: int) -> CampaignView:
        """Return the view of the campaign at this position."""
        campaign_id = self.campaigns[position].id
        return self.space.view(campaign_id, self.space.words_of(campaign_id))

    def rows(self, position: int, chosen: np.ndarray | slice = ALL) -> Rows:
        """Return the training rows of the `chosen` examples of the campaign at this position."""
        seed_set = self.seed_sets[position]
        return self.view(position).rows(self.space.encode(seed_set, chosen), seed_set, chosen)

    @cached_property
    def family(self) -> Family:
        """The loss and the prior of the linear models of its campaigns."""
        metadata = [self.space.metadata(self.space.words_of(campaign.id)) for campaign in self.campaigns]
        return family(self.space, np.array(metadata))

    @cached_property
    def shared_examples(self) -> list[np.ndarray]:
        """For each campaign, the indices of the examples from which the shared weights and the trees learn.

        See `Split.for_sharing`. Beyond `_MOST_ROWS` in all, the largest campaigns give a sample, to bound memory.
        """
        splits = [seed_set.split for seed_set in self.seed_sets]
        shareable = [split.for_sharing for split in splits]
        budget = max(_MOST_ROWS - _ROWS_PER_CAMPAIGN * len(splits), _MOST_ROWS // 2)
        cap = _fair_share(np.array([mask.sum() for mask in shareable]), budget)
        chosen = []
        for split, mask in zip(splits, shareable, strict=True):
            most_converters = max(cap // 3, cap - (mask & ~split.labels).sum())
            chosen.append(
                np.flatnonzero(split.thin(mask, most_converters, lambda converters: cap - converters))
            )
        return chosen

    def _shared_rows(self, position: int) -> Rows:
        return self.rows(position, self.shared_examples[position])

    def pool(self, scope: Scope) -> Pool:
        """Return the `shared_examples` of all campaigns as one problem, to be fitted on the scope's engine."""
        chosen = zip(self.seed_sets, self.shared_examples, strict=True)
        splits = [seed_set.split.take(rows) for seed_set, rows in chosen]
        return Pool(self.family, self._shared_rows, splits, scope.engine)
