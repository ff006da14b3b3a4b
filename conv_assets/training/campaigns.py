"""How the pooled models see a campaign: its metadata vector z, and how well a user's profile matches its words."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from conv_assets.models.design import Rows
from conv_assets.models.folds import Split
from conv_assets.settings.models import ModelSettings
from conv_assets.training.encoder import MATCHES, PAIR_COLUMNS, Encoder
from conv_assets.training.weighting import FACT_VALUE

METADATA_RANK = 32
_MATCH = slice(1, PAIR_COLUMNS)
_LEAST_SPREAD = 0.01, 0.05
"""Of the word and the latent match, so that words that hardly anyone uses do not make outliers."""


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
    metadata: np.ndarray
    matches: np.ndarray
    """(columns, MATCHES): each match is a linear function of the user's own columns."""
    own_history: np.ndarray
    """The columns for clicks and conversions on this very campaign, which say nothing about new users."""

    def rows(self, users: Rows, split: Split) -> Rows:
        """Training rows. The time column absorbs that earlier anchors had longer to convert."""
        dense = users.dense.copy()
        dense[:, _MATCH] = users.scores(self.matches)
        if len(dense):
            left = np.log(split.days.max() + 2.0 - split.days)
            dense[:, 0] = left - left.mean()
        return Rows(users.sparse, dense, split.labels)

    def fold_in(self, weights: np.ndarray) -> np.ndarray:
        """The same model as weights on the user's own columns, with time set aside."""
        folded = weights + self.matches @ weights[_MATCH]
        folded[:PAIR_COLUMNS] = folded[self.own_history] = 0
        return folded


@dataclass(frozen=True)
class CampaignSpace:
    """Turns any campaign's words into a view. Learned from the campaigns that were known at the pooled fit."""

    encoder: Encoder
    features: pd.DataFrame
    reference: Rows
    """A sample of users, to put matches on one scale."""
    settings: ModelSettings
    words: pd.DataFrame
    """campaign_id, word, weight, selected, of the known campaigns."""
    basis: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """The affine map from a campaign's description to z."""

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
        rotation = randomized_svd(matrix, min(METADATA_RANK, *matrix.shape), random_state=0)[2].T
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
        dense, metadata = self.encoder.dense, self.metadata(words)
        own = dense + self._history.index[self._history == campaign_id].to_numpy()
        matches = np.zeros((len(self.encoder.groups), MATCHES), np.float32)
        if "match" in self.settings.extras and len(self.reference.labels):
            matches[dense:, 0] = profile = self._as_profile(words)
            matches[self.encoder.latent, 1] = self._embedded(profile)
            matches[:, :2] /= np.hypot(self.reference.scores(matches[:, :2]).std(axis=0), _LEAST_SPREAD)
            matches[dense + self._history.index, 2] = (self.known @ metadata / FACT_VALUE).reindex(
                self._history, fill_value=0
            )
            matches[own] = 0
        return CampaignView(metadata, matches, own)
