"""How the pooled models see a campaign: its metadata vector z, and how well a user's profile matches its words."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.weighting import FACT_VALUE
from conv_assets.maths.design import Rows
from conv_assets.maths.products import leading_directions
from conv_assets.project.settings.models import ModelSettings
from conv_assets.seeds.cutoffs import REACHED
from conv_assets.seeds.seed_set import ALL, SeedSet
from conv_assets.training.columns import FOLDED, MATCHES, PAIR_NAMES, PAIRS
from conv_assets.training.encoder import Encoder, Users
from conv_assets.training.pairing import Pairing, match_scales

METADATA_RANK = 32
_STRATUM_SCALE = 3
"""Makes the weight that the stratum's log-odds need small enough for the prior to leave it free."""


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def _distinct_columns(matrix: np.ndarray) -> np.ndarray:
    """Of columns that are multiples of each other, the largest: under L1 the others would never be used."""
    lengths = np.linalg.norm(matrix, axis=0)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    directions = np.round(matrix[:, order] / lengths[order], 5)
    return np.sort(order[np.unique(directions, axis=1, return_index=True)[1]])


@dataclass(frozen=True)
class CampaignView:
    encoder: Encoder
    metadata: np.ndarray
    pairing: Pairing

    ARRAYS: ClassVar = ["metadata", *Pairing.ARRAYS]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"metadata": self.metadata} | self.pairing.to_arrays()

    @staticmethod
    def from_arrays(encoder: Encoder, arrays: dict[str, np.ndarray]) -> "CampaignView":
        return CampaignView(encoder, arrays["metadata"], Pairing.from_arrays(arrays))

    @property
    def own_history(self) -> np.ndarray:
        """The sparse features for clicks and conversions on this very campaign, which pair columns stand in for."""
        return self.pairing.own[self.pairing.own >= 0]

    def rows(self, users: Users, seed_set: SeedSet, chosen: np.ndarray | slice = ALL) -> Rows:
        """Training rows, of the chosen examples. Two columns absorb what period and exposure say of a label."""
        split = seed_set.split
        rows = self.pairing.rows(users, split.labels[chosen])
        if not len(users):
            return rows
        if seed_set.on_cutoff_days:
            offsets = split.offsets()
            strata = np.column_stack(
                [_STRATUM_SCALE * (offsets - offsets.mean()), seed_set.reached == REACHED]
            )
            rows.dense[:, : PAIRS.start] = strata[chosen]
            return replace(rows, weights=split.recency()[chosen])
        left = np.log(split.days.max() + 2.0 - split.days)  # earlier anchors had longer to convert
        rows.dense[:, 0] = (left - left.mean())[chosen]
        return rows

    def without_strata(self, weights: np.ndarray) -> np.ndarray:
        """The weights with which training rows score as they would if served."""
        return np.concatenate([np.zeros(PAIRS.start, weights.dtype), weights[PAIRS.start :]])

    def fold_in(self, weights: np.ndarray) -> np.ndarray:
        """The same model for `Users` as they are encoded, with the linear matches moved to the users' own columns."""
        folded, encoder, pairing = self.without_strata(weights), self.encoder, self.pairing
        words, subject, history = weights[PAIRS][:FOLDED] * pairing.scale[:FOLDED]
        folded[encoder.dense + pairing.words] += words * pairing.word_values
        folded[encoder.dense + pairing.history] += history * pairing.history_values
        folded[encoder.latent] += subject * pairing.position
        folded[PAIRS][:FOLDED] = folded[encoder.dense + self.own_history] = 0
        return folded


@dataclass(frozen=True)
class CampaignSpace:
    """Turns any campaign's words into a view. Learned from the campaigns that were known at the pooled fit."""

    encoder: Encoder
    features: pd.DataFrame
    reference: Users
    """A sample of users on the as-of day, to put matches on one scale."""
    settings: ModelSettings
    words: pd.DataFrame
    """campaign_id, word, weight, selected, of the known campaigns."""
    basis: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """The affine map from a campaign's description to z."""
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By earlier day: how far the average user's own dense columns then lay from those on the as-of day."""

    def encode(self, seed_set: SeedSet, rows: np.ndarray | slice = ALL) -> Users:
        """Its examples, each measured against the users of its own day. In a young log, everyone's counts grow."""
        users, days = self.encoder.encode(seed_set.snapshot(rows)), seed_set.split.days[rows]
        if not self.drift.empty:
            first, by_day = self._drift_by_day
            users.dense[:, PAIRS.stop :] -= by_day[np.clip(days - first, 0, len(by_day) - 1)]
        return users

    @cached_property
    def _drift_by_day(self) -> tuple[int, np.ndarray]:
        """The first day, and the drift on every day from it on."""
        days = np.arange(self.drift.index[0], self.drift.index[-1] + 1)
        columns = [np.interp(days, self.drift.index, column) for column in self.drift.to_numpy().T]
        return days[0], np.array(columns, np.float32).T.copy()

    @cached_property
    def _by_campaign(self) -> dict[str, pd.DataFrame]:
        return {str(campaign_id): words for campaign_id, words in self.words.groupby("campaign_id")}

    @cached_property
    def _rarity(self) -> pd.Series:
        """Inverse campaign frequency: words on every landing page describe none."""
        return np.log((1 + len(self._by_campaign)) / self.words["word"].value_counts().sort_index())

    @cached_property
    def _vocabulary(self) -> pd.Index:
        return pd.Index(np.unique(self.words.loc[self.words["selected"], "word"]))

    @cached_property
    def _terms(self) -> tuple[np.ndarray, pd.Index]:
        return pd.factorize(self.features["term"])

    def _weights(self, words: pd.DataFrame) -> np.ndarray:
        unseen = np.log(1 + max(len(self._by_campaign), 1))
        return words["weight"].to_numpy() * self._rarity.reindex(words["word"], fill_value=unseen).to_numpy()

    def _as_profile(self, words: pd.DataFrame) -> np.ndarray:
        """The profile of a user who had read the campaign's pages."""
        codes, terms = self._terms
        by_term = np.zeros(len(terms) + 1, np.float32)
        by_term[terms.get_indexer(words["word"])] = self._weights(words)
        return _unit(by_term[codes] * self.encoder.weighting.scale)

    def _described(self, words: pd.DataFrame) -> np.ndarray:
        """The selected words, then the campaign's place among users' interests, which links unlike words."""
        vector = np.zeros(len(self._vocabulary) + 1, np.float32)
        weights = words["weight"] if self.settings.weighting == "binary" else self._weights(words)
        vector[self._vocabulary.get_indexer(words["word"])] = weights * words["selected"].to_numpy()
        return np.concatenate([_unit(vector[:-1]), self._embedded(self._as_profile(words))])

    def _embedded(self, profile: np.ndarray) -> np.ndarray:
        held = np.flatnonzero(profile)
        return _unit(profile[held] @ self.encoder.projection[held])

    def with_basis(self) -> "CampaignSpace":
        """Rotate z to the campaigns' own span, exactly up to `METADATA_RANK` of them; centre and scale it.

        The L1 penalty is not invariant to rotation, so under it z stays a vector of words.
        """
        rows = [sparse.csr_array(self._described(words)[None]) for words in self._by_campaign.values()]
        if not rows:
            return self
        matrix = sparse.vstack(rows)
        if self.settings.penalty == "l1":
            words = _distinct_columns(matrix.toarray())
            return replace(self, basis=(np.arange(matrix.shape[1] + 1)[:, None] == words).astype(np.float32))
        rotation = leading_directions(matrix, min(METADATA_RANK, *matrix.shape), 7)
        rotated = matrix @ rotation
        centre = rotated.mean(axis=0)
        spread = max(float(np.linalg.norm(rotated - centre)) / len(rows) ** 0.5, 0.3)
        return replace(self, basis=np.vstack([rotation, -centre]) / spread)

    def words_of(self, campaign_id: str) -> pd.DataFrame:
        return self._by_campaign.get(campaign_id, self.words[:0])

    def metadata(self, words: pd.DataFrame) -> np.ndarray:
        """z. It is zero, the average campaign's, for one without words."""
        if words.empty or not self.basis.size:
            return np.zeros(self.basis.shape[1], np.float32)
        return self._described(words) @ self.basis[:-1] + self.basis[-1]

    @cached_property
    def known(self) -> pd.DataFrame:
        """Each known campaign's z, by id."""
        rows = np.array([self.metadata(words) for words in self._by_campaign.values()], np.float32)
        return pd.DataFrame(rows.reshape(len(rows), self.basis.shape[1]), list(self._by_campaign))

    @cached_property
    def _history(self) -> pd.Series:
        return self.features["campaign_id"].reset_index(drop=True).dropna()

    def view(self, campaign_id: str, words: pd.DataFrame) -> CampaignView:
        metadata, history, profile = self.metadata(words), self._history, self._as_profile(words)
        held, others = np.flatnonzero(profile), history[history != campaign_id]
        alike = (self.known @ metadata / FACT_VALUE).reindex(others, fill_value=0).to_numpy(np.float32)
        own = self.features["feature"].iloc[history.index[history == campaign_id]]
        columns = [
            next(iter(own.index[own.str.startswith(action)]), -1) for action in ("clicked:", "converted:")
        ]
        pairing = Pairing(
            held,
            profile[held],
            self._embedded(profile),
            others.index.to_numpy(),
            alike,
            np.array(columns),
            np.ones(1),
        )
        wanted = np.where(
            np.arange(len(PAIR_NAMES)) < MATCHES,
            *(each in self.settings.extras for each in ("match", "history")),
        )
        return CampaignView(
            self.encoder,
            metadata,
            replace(pairing, scale=match_scales(pairing.columns(self.reference)) * wanted),
        )
