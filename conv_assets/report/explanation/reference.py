"""Computes and caches what all explanations of one pooled fit have in common: labels, and a sample's statistics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.profiles import ProfileFacts, Profiles
from conv_assets.features.text import readable
from conv_assets.project import Scope
from conv_assets.report.explanation.contributions import FeatureStatistics
from conv_assets.training.campaigns import CampaignSpace
from conv_assets.training.columns import SUMMARY_NAMES
from conv_assets.training.pooled import Pooled


@dataclass(frozen=True)
class ReferenceTraits:
    """The traits that explanations list, and how common each is in the pooled fit's reference sample.

    A trait is a summary, a feature, or all the features of one word: searched for, in a URL, and so on. Listed
    separately, each use of a word would rank below features that matter less than the word does.
    """

    columns: pd.DataFrame
    """`label, users` of the summaries and then of all features."""
    sample: FeatureStatistics
    traits: pd.DataFrame
    """`label, users, spread` of the traits in the sample. A word's users are those of its commonest use."""
    merge: sparse.csr_array
    """The matrix that maps the weights of the summaries and of the sample's features to those of the traits."""
    users: int
    """The number of profiled users."""

    @staticmethod
    def of(scope: Scope, pooled: Pooled) -> "ReferenceTraits":
        """Return the statistics of this pooled fit. Those of the latest fit are cached."""
        address = pooled.artifact.folder.url()
        if (reference := _latest.get(address)) is None:
            reference = _survey(scope, pooled)
            _latest.clear()
            _latest[address] = reference
        return reference


_latest: dict[str, ReferenceTraits] = {}


def _word_traits(space: CampaignSpace, sample: FeatureStatistics) -> tuple[pd.DataFrame, sparse.csr_array]:
    """Group the sample's features into traits. Return the traits, and the matrix from features' weights to theirs."""
    features = space.features.iloc[sample.columns]
    names = ("word " + features["term"]).where(features["term"] != "", features["feature"])
    trait, distinct = pd.factorize(names)
    cells = np.ones(len(trait)), (np.arange(len(trait)), trait)
    belongs = sparse.csr_array(cells, shape=(len(trait), len(distinct)))
    share = (space.reference.sparse[:, sample.columns] @ belongs > 0).sum(axis=0) / max(
        len(sample.summaries), 1
    )
    traits = features.groupby(trait).agg(
        label=("label", "first"), users=("users", "max"), term=("term", "first"), uses=("term", "size")
    )
    words = [f'had "{readable(term)}" in their activity' for term in traits["term"].tolist()]
    traits["label"] = np.where(traits["uses"] > 1, words, traits["label"])
    merge = sparse.diags_array(1 / share) @ belongs.T @ sparse.diags_array(sample.share)
    return traits[["label", "users"]].assign(spread=np.sqrt(share * (1 - share))), merge


def _survey(scope: Scope, pooled: Pooled) -> ReferenceTraits:
    space, everyone = pooled.space, ProfileFacts.of(Profiles.open(scope).artifact).rows
    sample = FeatureStatistics.of(space.encoder, space.reference)
    values = sample.summaries if len(sample.summaries) else np.zeros((1, len(SUMMARY_NAMES)))
    # A summary is held by those who differ from its commonest value, as estimated from the sample.
    usual = np.array([np.unique(column, return_counts=True)[1].max() for column in values.T]) / len(values)
    summaries = pd.DataFrame({"label": SUMMARY_NAMES, "users": np.round(everyone * (1 - usual)).astype(int)})
    traits, merge = _word_traits(space, sample)
    return ReferenceTraits(
        pd.concat([summaries, space.features[["label", "users"]]], ignore_index=True),
        sample,
        pd.concat([summaries.assign(spread=1.0), traits], ignore_index=True),
        sparse.block_diag([sparse.diags_array(values.std(axis=0)), merge], format="csr"),
        everyone,
    )
