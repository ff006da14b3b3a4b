"""How the pooled models see a campaign: its metadata vector z, and how well a user's profile matches its words.

A campaign's weights are β + D z + β_c: those that all campaigns share, those that follow from its words, and its own.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.goal_features import feature_keys
from conv_assets.features.weighting import FACT_VALUE
from conv_assets.maths.design import Rows
from conv_assets.maths.products import leading_directions
from conv_assets.project.settings.models import ModelSettings
from conv_assets.seeds.cutoffs import REACHED
from conv_assets.seeds.seed_set import ALL, SeedSet
from conv_assets.training.columns import FOLDED, MATCHES, PAIRS
from conv_assets.training.encoder import Encoder, Users
from conv_assets.training.goal_history import goal_scales
from conv_assets.training.pairing import Pairing, match_scales

METADATA_RANK = 32
_STRATUM_SCALE = 3
"""Makes the weight that the stratum's log-odds need small enough for the prior to leave it free."""


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def _distinct_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the indices of the longest of each set of parallel columns. Under L1 the others would never be used."""
    lengths = np.linalg.norm(matrix, axis=0)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    directions = np.round(matrix[:, order] / lengths[order], 5)
    return np.sort(order[np.unique(directions, axis=1, return_index=True)[1]])


@dataclass(frozen=True)
class CampaignView:
    """One campaign as the pooled models see it.

    Attributes:
        encoder: The pooled fit's encoder of users.
        metadata: The campaign's vector z.
        pairing: Fills the columns that depend on both a user and this campaign.
    """

    encoder: Encoder
    metadata: np.ndarray
    pairing: Pairing

    ARRAYS: ClassVar = ["metadata", *Pairing.ARRAYS]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all but the encoder, as arrays under the names in `ARRAYS`."""
        return {"metadata": self.metadata} | self.pairing.to_arrays()

    @staticmethod
    def from_arrays(encoder: Encoder, arrays: dict[str, np.ndarray]) -> "CampaignView":
        """Restore a view from the result of `to_arrays`."""
        return CampaignView(encoder, arrays["metadata"], Pairing.from_arrays(arrays))

    @property
    def own_history(self) -> np.ndarray:
        """The sparse features for clicks and conversions on this very campaign, which pair columns stand in for."""
        return self.pairing.own[self.pairing.own >= 0]

    def rows(self, users: Users, seed_set: SeedSet, chosen: np.ndarray | slice = ALL) -> Rows:
        """Return the training rows of the `chosen` examples of the seed set, which `users` encodes.

        Their stratum columns absorb what the period and the exposure to ads say of a label.
        """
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
        # Users who were first shown the ad earlier had longer to convert.
        log_days_left = np.log(split.days.max() + 2.0 - split.days)
        rows.dense[:, 0] = (log_days_left - log_days_left.mean())[chosen]
        return rows

    def without_strata(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights with those of the strata at zero, so that training rows score as they would if served."""
        return np.concatenate([np.zeros(PAIRS.start, weights.dtype), weights[PAIRS.start :]])

    def fold_in(self, weights: np.ndarray) -> np.ndarray:
        """Return the same model as weights for serving, with the linear matches moved to the users' own columns."""
        encoder = self.encoder
        pairing = self.pairing
        folded = self.without_strata(weights)
        words, subject, history = weights[PAIRS][:FOLDED] * pairing.scale[:FOLDED]
        folded[encoder.dense + pairing.words] += words * pairing.word_values
        folded[encoder.dense + pairing.history] += history * pairing.history_values
        folded[encoder.latent] += subject * pairing.position
        folded[PAIRS][:FOLDED] = 0
        folded[encoder.dense + self.own_history] = 0
        return folded


@dataclass(frozen=True)
class CampaignSpace:
    """Turns any campaign's words into a view. It is learned from the campaigns that were known at the pooled fit.

    Attributes:
        encoder: The encoder of users.
        features: The profiles' features.
        reference: A sample of users on the as-of day, by which matches are put on one scale.
        settings: The settings of the fit.
        words: The known campaigns' `campaign_id, word, weight, selected`.
        goal_features: The features that are about the known campaigns' goals. See `features.goal_features`.
        basis: The affine map from a campaign's description to z. Its last row is the offset.
        drift: By earlier day, how far the average user's summary and latent columns lay from those on the as-of day.
    """

    encoder: Encoder
    features: pd.DataFrame
    reference: Users
    settings: ModelSettings
    words: pd.DataFrame
    goal_features: pd.DataFrame
    basis: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)

    def encode(self, seed_set: SeedSet, rows: np.ndarray | slice = ALL) -> Users:
        """Encode these examples, each relative to the users of its own day. In a young log, everyone's counts grow."""
        users = self.encoder.encode(seed_set.snapshot(rows))
        days = seed_set.split.days[rows]
        if not self.drift.empty:
            first_day, by_day = self._drift_by_day
            users.dense[:, PAIRS.stop :] -= by_day[np.clip(days - first_day, 0, len(by_day) - 1)]
        return replace(users, days=days)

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
        """Each word's inverse campaign frequency. Words on every landing page describe none."""
        return np.log((1 + len(self._by_campaign)) / self.words["word"].value_counts().sort_index())

    @cached_property
    def _vocabulary(self) -> pd.Index:
        return pd.Index(np.unique(self.words.loc[self.words["selected"], "word"]))

    @cached_property
    def _terms(self) -> tuple[np.ndarray, pd.Index]:
        return pd.factorize(self.features["term"])

    def _word_weights(self, words: pd.DataFrame) -> np.ndarray:
        unseen = np.log(1 + max(len(self._by_campaign), 1))
        return words["weight"].to_numpy() * self._rarity.reindex(words["word"], fill_value=unseen).to_numpy()

    def _as_profile(self, words: pd.DataFrame) -> np.ndarray:
        """Return the profile of a user who had read the campaign's pages, as a unit vector over the features."""
        codes, terms = self._terms
        # An unknown word has the index -1, which is the spare last element.
        by_term = np.zeros(len(terms) + 1, np.float32)
        by_term[terms.get_indexer(words["word"])] = self._word_weights(words)
        return _unit(by_term[codes] * self.encoder.weighting.scale)

    def _description(self, words: pd.DataFrame) -> np.ndarray:
        """Return the campaign's selected words, followed by its latent position, which links unlike words."""
        vector = np.zeros(len(self._vocabulary) + 1, np.float32)
        weights = words["weight"] if self.settings.weighting == "binary" else self._word_weights(words)
        vector[self._vocabulary.get_indexer(words["word"])] = weights * words["selected"].to_numpy()
        return np.concatenate([_unit(vector[:-1]), self._latent_position(self._as_profile(words))])

    def _latent_position(self, profile: np.ndarray) -> np.ndarray:
        held = np.flatnonzero(profile)
        return _unit(profile[held] @ self.encoder.projection[held])

    def with_basis(self) -> "CampaignSpace":
        """Return the space with its `basis` learned from the known campaigns.

        The basis rotates z to their span, which is exact for up to `METADATA_RANK` campaigns, and centres and scales
        it. The L1 penalty is not invariant to rotation, so under it z stays a vector of words.
        """
        rows = [sparse.csr_array(self._description(words)[None]) for words in self._by_campaign.values()]
        if not rows:
            return self
        matrix = sparse.vstack(rows)
        if self.settings.penalty == "l1":
            columns = _distinct_columns(matrix.toarray())
            selection = np.zeros((matrix.shape[1] + 1, len(columns)), np.float32)
            selection[columns, np.arange(len(columns))] = 1
            return replace(self, basis=selection)
        rotation = leading_directions(matrix, min(METADATA_RANK, *matrix.shape), 7)
        rotated = matrix @ rotation
        centre = rotated.mean(axis=0)
        spread = max(float(np.linalg.norm(rotated - centre)) / len(rows) ** 0.5, 0.3)
        return replace(self, basis=np.vstack([rotation, -centre]) / spread)

    def words_of(self, campaign_id: str) -> pd.DataFrame:
        """Return the campaign's rows of `words`. An unknown campaign has none."""
        return self._by_campaign.get(campaign_id, self.words[:0])

    def metadata(self, words: pd.DataFrame) -> np.ndarray:
        """Return z for a campaign with these words. Without words it is zero, which is the average campaign's."""
        if words.empty or not self.basis.size:
            return np.zeros(self.basis.shape[1], np.float32)
        return self._description(words) @ self.basis[:-1] + self.basis[-1]

    @cached_property
    def known(self) -> pd.DataFrame:
        """Each known campaign's z, by id."""
        rows = np.array([self.metadata(words) for words in self._by_campaign.values()], np.float32)
        return pd.DataFrame(rows.reshape(len(rows), self.basis.shape[1]), list(self._by_campaign))

    @cached_property
    def _campaign_of_history(self) -> pd.Series:
        """For each feature of ad history, by its column, the id of the campaign that it is about."""
        return self.features["campaign_id"].reset_index(drop=True).dropna()

    def _own_history(self, campaign_id: str) -> np.ndarray:
        """Return the columns of the features for clicks and for conversions on the campaign, or -1 for none."""
        history = self._campaign_of_history
        names = self.features["feature"].iloc[history.index[history == campaign_id]]
        matches = (names.index[names.str.startswith(action)] for action in ("clicked:", "converted:"))
        return np.array([columns[0] if len(columns) else -1 for columns in matches])

    @cached_property
    def _feature_keys(self) -> pd.Index:
        return pd.Index(feature_keys(self.features["feature"]))

    def _goal(self, campaign_id: str, goal_features: pd.DataFrame) -> np.ndarray:
        """Return the campaign's `Pairing.goal`. A feature that the profiles lack is left out."""
        campaign_ids = goal_features["campaign_id"]
        rows = goal_features[(campaign_ids == campaign_id) | campaign_ids.isna()]
        columns = self._feature_keys.get_indexer(rows["feature"])
        goal = np.array([columns, rows["role"], rows["known_from"]], np.int32)
        return goal[:, (columns >= 0) & bool(self.encoder.goal_columns)]

    def view(
        self, campaign_id: str, words: pd.DataFrame, goal_features: pd.DataFrame | None = None
    ) -> CampaignView:
        """Return the view of a campaign with these words. It need not be a known one.

        `goal_features` replaces the space's own table, for a campaign that was added or changed since the fit.
        """
        metadata = self.metadata(words)
        profile = self._as_profile(words)
        word_columns = np.flatnonzero(profile)
        other_campaigns = self._campaign_of_history[self._campaign_of_history != campaign_id]
        similarity = (self.known @ metadata / FACT_VALUE).reindex(other_campaigns, fill_value=0)
        unscaled = Pairing(
            words=word_columns,
            word_values=profile[word_columns],
            position=self._latent_position(profile),
            history=other_campaigns.index.to_numpy(),
            history_values=similarity.to_numpy(np.float32),
            own=self._own_history(campaign_id),
            scale=np.ones(1),
        )
        scale = match_scales(unscaled.columns(self.reference))
        if "match" not in self.settings.extras:
            scale[:MATCHES] = 0
        if "history" not in self.settings.extras:
            scale[MATCHES:] = 0
        goal = self._goal(campaign_id, self.goal_features if goal_features is None else goal_features)
        pairing = replace(unscaled, scale=scale, goal=goal)
        counts, _ = pairing.totals(self.reference)
        return CampaignView(self.encoder, metadata, replace(pairing, goal_scale=goal_scales(counts)))
