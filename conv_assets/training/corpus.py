"""Everything that the pooled models learn from, ready to fit: for the pooled fit, the study and benchmarks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.keys import uniform
from conv_assets.models.design import Rows
from conv_assets.models.family import OWN, Family
from conv_assets.models.folds import Split
from conv_assets.models.losses import LOSSES
from conv_assets.models.pooled import Pool
from conv_assets.project import Project
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignSpace, CampaignView
from conv_assets.training.encoder import ACTIVITY, TIME, Encoder

_SAMPLE_USERS, _REFERENCE_USERS = 50_000, 2_000
_TYPICAL_VARIANCE = np.array(
    [  # time, match, summary, major, minor, activity, demographic, history
        [0.05, 0.05, 0.02, 0.10, 0.05, 0.10, 0.10, 0.30],  # shared
        [0.00, 0.00, 0.002, 0.20, 0.10, 0.10, 0.10, 0.30],  # interaction
        [0.05, 0.01, 0.005, 0.20, 0.10, 0.30, 0.20, 0.30],  # own
    ]
)
"""Logit variances for columns on the encoder's scale. Validation moves each by up to a factor of 100."""
_SQUARED_HINGE_SHRINK = 0.02


def family(space: CampaignSpace, metadata: np.ndarray) -> Family:
    settings, encoder, reference = space.settings, space.encoder, space.reference
    single = settings.scales == "single" or settings.penalty == "l1"
    squared_length = max(float(np.square(reference.sparse.data).sum()) / (len(reference.labels) + 1), 1)
    variance = _TYPICAL_VARIANCE.copy()
    variance[:, ACTIVITY] /= squared_length
    if single:
        variance[:] = variance[OWN, ACTIVITY]
    if settings.penalty == "l1":  # so λ is about 5 on rows of unit length, and 10 on binary ones
        variance[:] = 0.04 if settings.weighting == "frequency" else 0.01
    elif settings.loss == "squared_hinge":
        variance *= _SQUARED_HINGE_SHRINK
    if not settings.extras:
        variance[:, TIME] = 0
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


def sample_profiles(project: Project, seed_sets: list[SeedSet]) -> Snapshot:
    """Profiles of a sample of all users, in random order, to learn the encoder from.

    A user in any seed set is taken as of their earliest anchor day. Later activity would carry their
    conversions into the latent directions, and from there into the AUC.
    """
    profiles, opted_out = Profiles.open(project), tables.read_small(project, "opt_outs")["user_id"]
    sample = pd.Series(dtype=float)
    for shard in range(profiles.shards):
        users = profiles.users(shard)["user_id"]
        users = users[~users.isin(opted_out)]
        sample = pd.concat([sample, pd.Series(uniform(users, "encoder"), users)]).nsmallest(_SAMPLE_USERS)
    days = np.full(len(sample), read_roster(project).as_of)
    for seed_set in seed_sets:
        examples = seed_set.artifact.folder.read_frame(tables.ROWS, ["user_id", "day"])
        position = sample.index.get_indexer(examples["user_id"])
        np.minimum.at(days, position[position >= 0], examples["day"].to_numpy()[position >= 0])
    return profiles.at(sample.index.to_numpy(), days)


@dataclass(frozen=True)
class Corpus:
    """The active campaigns that share their data and have both converters and non-converters."""

    campaigns: list[Campaign]
    seed_sets: list[SeedSet]
    space: CampaignSpace
    reference: Snapshot

    @staticmethod
    def learn(project: Project) -> "Corpus":
        """From the stored seed sets, under the project's `[models]` settings."""
        everyone = {
            campaign.key: SeedSet.open(project, campaign.key) for campaign in read_roster(project).active
        }
        campaigns = [
            campaign
            for campaign in read_roster(project).active
            if campaign.settings(project.settings.seeds).share_data and everyone[campaign.key].teaches
        ]
        seed_sets = [everyone[campaign.key] for campaign in campaigns]
        features, sample = Profiles.open(project).features, sample_profiles(project, list(everyone.values()))
        encoder = Encoder.learn(features, sample, project.settings.models)
        reference = sample.take(np.arange(min(len(sample.summary), _REFERENCE_USERS)))
        words = tables.read_small(project, "campaign_vectors")
        space = CampaignSpace(encoder, features, encoder.encode(reference), project.settings.models, words)
        return Corpus(campaigns, seed_sets, space.with_basis(), reference)

    def view(self, position: int) -> CampaignView:
        campaign_id = self.campaigns[position].id
        return self.space.view(campaign_id, self.space.words_of(campaign_id))

    def rows(self, position: int) -> Rows:
        seed_set = self.seed_sets[position]
        return self.view(position).rows(self.space.encoder.encode(seed_set.snapshot()), seed_set.split)

    @cached_property
    def family(self) -> Family:
        metadata = [self.space.metadata(self.space.words_of(campaign.id)) for campaign in self.campaigns]
        return family(self.space, np.array(metadata))

    def pool(self, project: Project, splits: list[Split] | None = None) -> Pool:
        return Pool(
            self.family, self.rows, splits or [seed_set.split for seed_set in self.seed_sets], project.engine
        )
