"""The columns that depend on both the user and the campaign. Training and serving fill them by this one code."""

from dataclasses import dataclass, field, fields
from typing import ClassVar

import numpy as np
from scipy import sparse

from conv_assets.features.goal_features import GoalRole
from conv_assets.features.holders import Holders
from conv_assets.maths.design import Rows
from conv_assets.maths.products import Probe, Products, multiply
from conv_assets.people.graph import ALWAYS
from conv_assets.project.basics.lazy import lazy
from conv_assets.training.columns import GOAL_NAMES, MATCHES, PAIR_NAMES, PAIRS
from conv_assets.training.encoder import Users
from conv_assets.training.goal_history import fill_goal_columns

_LEAST_SPREAD = np.array([0.01, 0.05, np.inf, 0.05, 0.05, 0.05])
"""The least spread assumed of each match, so that rare words make no outliers. The third keeps its own scale."""
_CONVERSION_HALF_LIFE_DAYS = 28
_CLICKS, _CONVERSIONS = len(GoalRole), len(GoalRole) + 1
"""The rows of `Pairing.totals` that follow those of the roles."""


@dataclass(frozen=True)
class Pairing:
    """What the pair columns need to know of one campaign.

    Attributes:
        words: The columns of the features that are among the campaign's words.
        word_values: The campaign's weight on each of `words`.
        position: The latent position of its words.
        history: The columns of the features for clicks and conversions on other campaigns.
        history_values: For each of `history`, how similar that campaign is to this one.
        own: The columns of the features for clicks and for conversions on this campaign, or -1 where there is none.
        scale: The factor of each of `PAIR_NAMES`. A 0 switches the column off.
        goal: The features that are about its goal, as three rows: each one's column, its `GoalRole`, and the first
            cut-off day on which it has that role. The models of earlier releases have none.
        goal_scale: The factor of each of `GOAL_NAMES`.
    """

    words: np.ndarray
    word_values: np.ndarray
    position: np.ndarray
    history: np.ndarray
    history_values: np.ndarray
    own: np.ndarray
    scale: np.ndarray
    goal: np.ndarray = field(default_factory=lambda: np.zeros((3, 0), np.int32))
    goal_scale: np.ndarray = field(default_factory=lambda: np.ones(len(GOAL_NAMES), np.float32))

    ARRAYS: ClassVar = [
        f"pairing {name}"
        for name in (
            "words",
            "word_values",
            "position",
            "history",
            "history_values",
            "own",
            "scale",
            "goal",
            "goal_scale",
        )
    ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return its fields under the names in `ARRAYS`."""
        return {f"pairing {array.name}": getattr(self, array.name) for array in fields(self)}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Pairing":
        """Restore a pairing from the result of `to_arrays`."""
        return Pairing(*(arrays[name] for name in Pairing.ARRAYS if name in arrays))

    @lazy
    def probes(self) -> list[Probe]:
        """The products with the users' sparse matrices that `columns` needs."""
        words = self.words, self.word_values[:, None]
        return [
            Probe("sparse", *words),
            Probe("sparse", self.history, self.history_values[:, None]),
            Probe("short", *words),
        ]

    @lazy
    def tracked(self) -> np.ndarray:
        """The features whose counts and ages `columns` needs: those of `goal`, and of `own` in the same form."""
        own = np.array([self.own, [_CLICKS, _CONVERSIONS], [ALWAYS, ALWAYS]])
        return np.hstack([self.goal, own[:, self.own >= 0]])

    def totals(self, users: Users, holders: Holders | None = None) -> np.ndarray:
        """Return the users' `Holders.totals` for each `GoalRole`, and then for clicks and for conversions."""
        features, roles, known_from = self.tracked
        holders = holders or Holders.of(users.snapshot, features)
        return holders.totals(features, roles, _CONVERSIONS + 1, known_from, users.days)

    def columns(
        self, users: Users, products: Products | None = None, holders: Holders | None = None
    ) -> np.ndarray:
        """Return the pair columns, (users, `PAIR_NAMES` and then `GOAL_NAMES`).

        The first `FOLDED` are linear in the user's own columns.

        Args:
            users: The encoded users.
            products: Their products with `probes`, if those have been computed.
            holders: Their index of the `tracked` features, if that has been made.
        """
        products = products or multiply(users.matrix, self.probes)
        word_match, similar_campaigns, recent_word_match = (products[probe][0] for probe in self.probes)
        # This avoids BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        subject_match = np.einsum("ij,j->i", users.latent, self.position)
        recent_subject_match = np.einsum("ij,j->i", users.recent_latent, self.position)
        counts, ages = self.totals(users, holders)
        conversions, days_since = counts[_CONVERSIONS], ages[_CONVERSIONS]
        unscaled = [
            word_match,
            subject_match,
            similar_campaigns,
            np.sqrt(word_match),
            np.sqrt(recent_word_match),
            recent_subject_match,
            np.log1p(counts[_CLICKS]),
            np.log1p(conversions),
            np.where(conversions > 0, np.exp2(-days_since / _CONVERSION_HALF_LIFE_DAYS), 0),
        ]
        columns = np.zeros((len(PAIR_NAMES) + len(GOAL_NAMES), len(users)), np.float32)
        first, goal = np.split(columns, [len(PAIR_NAMES)])
        first[:] = unscaled
        first *= self.scale.astype(np.float32)[:, None]
        if self.goal.size:
            fill_goal_columns(counts, ages, users.snapshot, goal)
            goal *= self.goal_scale[:, None]
        return columns.T

    def rows(self, users: Users, labels: np.ndarray) -> Rows:
        """Return the users as a model of this campaign sees them when it scores.

        The pair columns are filled. The features in `own` are set to zero, since pair columns stand in for them.
        """
        dense = users.dense.copy()
        first, goal = np.hsplit(self.columns(users), [len(PAIR_NAMES)])
        dense[:, PAIRS] = first
        dense[:, users.encoder.goal] = goal[:, : users.encoder.goal_columns]
        matrix = users.sparse
        values = matrix.data.copy()
        for column in self.own[self.own >= 0]:
            values[matrix.indices == np.int32(column)] = 0
        return Rows(sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape), dense, labels)


def match_scales(unscaled: np.ndarray) -> np.ndarray:
    """Return the `Pairing.scale` that gives each match about unit spread in this sample of the pair columns."""
    scale = np.ones(len(PAIR_NAMES), np.float32)
    spread = np.hypot(unscaled[:, :MATCHES].std(axis=0) if len(unscaled) else 1, _LEAST_SPREAD)
    scale[:MATCHES] = np.where(np.isfinite(spread), 1 / spread, 1)
    return scale
