"""Everything that the pooled models learn from, ready to fit: for the pooled fit, the study and benchmarks."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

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

_SAMPLE_USERS, _REFERENCE_USERS = 50_000, 3_000
_MOST_ROWS, _ROWS_PER_CAMPAIGN = 400_000, 200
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
    settings, encoder, reference = space.settings, space.encoder, space.reference
    single = settings.scales == "single" or settings.penalty == "l1"
    squared_length = max(float(np.square(reference.sparse.data).sum()) / (len(reference) + 1), 1)
    variance = _TYPICAL_VARIANCE.copy()
    variance[:, ACTIVITY] /= squared_length
    if single:
        variance[:] = variance[OWN, ACTIVITY]
    if settings.penalty == "l1":  # so λ is about 5 on rows of unit length, and 10 on binary ones
        variance[:] = 0.04 if settings.weighting == "frequency" else 0.01
    else:
        variance *= VARIANCE_FACTOR[settings.loss]
    if not settings.extras and space.drift.empty:
        variance[:, STRATUM] = 0
    with np.errstate(divide="ignore"):
        typical = np.log(variance)
    return Family(
        groups=encoder.groups,
        dense=encoder.dense,
        typical=typical,
        metadata=metadata,
        loss=LOSSES[settings.loss],
        l1=settings.penalty == "l1",
        single_scale=single,
        filter_method=settings.filter,
        filter_size=settings.filter_features,
    )


def _reported_days(user_ids: pd.Index, seed_set: SeedSet) -> tuple[np.ndarray, np.ndarray]:
    """The places of those of these users whom it reports on, and their examples' days."""
    examples = seed_set.reported.examples()
    places = user_ids.get_indexer(examples["user_id"]).astype(np.int32)
    return places[places >= 0], examples["day"].to_numpy()[places >= 0]


def sample_days(
    user_ids: pd.Index, seed_sets: list[SeedSet], as_of: int, engine: Engine = SERIAL
) -> np.ndarray:
    """The days as of which these users' profiles are taken, to learn the encoder from.

    A user in any example that is reported on is taken as of the earliest one's day. Later activity would carry their
    conversions into the latent directions, and from there into the AUC.
    """
    days = np.full(len(user_ids), as_of)
    for places, reported in engine.map_in_processes(partial(_reported_days, user_ids), seed_sets):
        np.minimum.at(days, places, reported)
    return days


def _fair_share(sizes: np.ndarray, total: int) -> int:
    """The highest cap on each size under which they add up to no more than `total`."""
    ordered = np.sort(sizes)
    return int(np.max((total - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)))


def _drift(encoder: Encoder, crowds: dict[int, Snapshot]) -> pd.DataFrame:
    """See `CampaignSpace.drift`. `crowds` are samples of the users known on each day. The last is the as-of day's."""
    means = {
        day: encoder.encode(crowd).dense[:, PAIR_COLUMNS:].mean(axis=0, dtype=float)
        for day, crowd in crowds.items()
        if len(crowd)
    }
    if len(means) < 2:
        return pd.DataFrame()
    table = pd.DataFrame(
        means.values(), list(means), map(str, range(PAIR_COLUMNS, encoder.dense)), np.float32
    )
    return table - table.iloc[-1]


@dataclass(frozen=True)
class Corpus:
    """The active campaigns that share their data and have both converters and non-converters."""

    campaigns: list[Campaign]
    seed_sets: list[SeedSet]
    space: CampaignSpace
    reference_draws: np.ndarray
    """The `Candidates.draws` of the users in `space.reference`."""

    @staticmethod
    def learn(scope: Scope) -> "Corpus":
        """From the stored seed sets, under the scope's `[models]` settings."""
        everyone = {campaign.key: SeedSet.open(scope, campaign.key) for campaign in read_roster(scope).active}
        campaigns = [
            campaign
            for campaign in read_roster(scope).active
            if campaign.settings(scope.settings.seeds).share_data and everyone[campaign.key].teaches
        ]
        seed_sets = [everyone[campaign.key] for campaign in campaigns]
        profiles, calendar = Profiles.open(scope), read_calendar(scope)
        features, candidates = profiles.features, read_candidates(scope, profiles, [])
        settings, as_of, ids = (
            scope.settings.seeds,
            calendar.as_of,
            candidates.crowd(calendar.as_of, _REFERENCE_USERS),
        )
        periods = calendar.periods(settings.training_days, 0)
        days = [*(day for day, _ in periods), as_of] if settings.examples == "cutoff_days" else []
        sampled = candidates.ids[:_SAMPLE_USERS]
        sample, reference, *crowds = profiles.at_each(
            [
                (sampled, sample_days(sampled, list(everyone.values()), as_of, scope.engine)),
                (ids, as_of),
                *((candidates.crowd(day), day) for day in days),
            ]
        )
        encoder = Encoder.learn(features, sample, scope.settings.models)
        words, drift = (
            tables.read_small(scope, "campaign_vectors"),
            _drift(encoder, dict(zip(days, crowds, strict=True))),
        )
        space = CampaignSpace(encoder, features, encoder.encode(reference), scope.settings.models, words)
        space = replace(space, drift=drift).with_basis()
        return Corpus(campaigns, seed_sets, space, candidates.draws[candidates.ids.get_indexer(ids)])

    def view(self, position: int) -> CampaignView:
        campaign_id = self.campaigns[position].id
        return self.space.view(campaign_id, self.space.words_of(campaign_id))

    def rows(self, position: int, chosen: np.ndarray | slice = ALL) -> Rows:
        seed_set = self.seed_sets[position]
        return self.view(position).rows(self.space.encode(seed_set, chosen), seed_set, chosen)

    @cached_property
    def family(self) -> Family:
        metadata = [self.space.metadata(self.space.words_of(campaign.id)) for campaign in self.campaigns]
        return family(self.space, np.array(metadata))

    @cached_property
    def shared_examples(self) -> list[np.ndarray]:
        """For each campaign, the places of the examples from which the shared weights and the trees learn.

        See `Split.for_sharing`. Beyond `_MOST_ROWS` in all, the largest campaigns give a sample, to bound memory.
        """
        splits = [seed_set.split for seed_set in self.seed_sets]
        thinned = [split.for_sharing for split in splits]
        room = max(_MOST_ROWS - _ROWS_PER_CAMPAIGN * len(splits), _MOST_ROWS // 2)
        most, chosen = _fair_share(np.array([each.sum() for each in thinned]), room), []
        for split, rows in zip(splits, thinned, strict=True):
            converters = max(most // 3, most - (rows & ~split.labels).sum())
            chosen.append(np.flatnonzero(split.thin(rows, converters, lambda count: most - count)))
        return chosen

    def _shared_rows(self, position: int) -> Rows:
        return self.rows(position, self.shared_examples[position])

    def pool(self, scope: Scope) -> Pool:
        splits = [
            each.split.take(rows) for each, rows in zip(self.seed_sets, self.shared_examples, strict=True)
        ]
        return Pool(self.family, self._shared_rows, splits, scope.engine)
