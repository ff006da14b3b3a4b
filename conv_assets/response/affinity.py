"""Learns from earlier weeks' clicks what kind of activity goes with clicking on each campaign.

A feature's weight is one Newton step from none, Σx(y − p) / (λ + Σx²p(1 − p)), where p is the campaign's rate in that
week. Both sums add up over the weeks, so each week is scored by the weeks before it at no extra cost, and no
impression's outcome reaches its own score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.project.store import Folder

Array = np.ndarray
AFFINITY_FEATURES = 5_000
FILE = "affinity.arrow"
_PENALTY = 4.0
_REFERENCE_USERS = 2_000


def _is_active(activity: sparse.csr_array) -> Array:
    return activity.sum(axis=1) > 0


@dataclass(frozen=True)
class ClickAffinity:
    """Scores users' activity, in standard deviations among the users who were last shown ads.

    Attributes:
        campaign_ids: (campaigns,).
        weights: (features, campaigns + 1). The last column is for all campaigns that share their data.
        centre: (campaigns + 1,). The mean score. It is NaN where nothing has been learned.
    """

    campaign_ids: Array
    weights: Array
    centre: Array

    def write(self, folder: Folder) -> None:
        """Store it as `FILE`."""
        folder.write_arrays(FILE, vars(self))

    @staticmethod
    def read(folder: Folder) -> "ClickAffinity":
        """Load what `write` stored."""
        return ClickAffinity(**folder.read_arrays(FILE))

    def _scores(self, activity: sparse.csr_array, columns: Array) -> Array:
        scores = activity @ self.weights[:, columns] - self.centre[columns]
        scores[~_is_active(activity)] = np.nan
        return scores

    def by_campaign(self, activity: sparse.csr_array, campaign_ids: Sequence[str]) -> Array:
        """Return the scores, (users, campaigns). They are NaN for a user without activity, and for a new campaign."""
        columns = pd.Index(self.campaign_ids).get_indexer(pd.Index(campaign_ids))
        scores = self._scores(activity, columns)
        scores[:, columns < 0] = np.nan
        return scores

    def overall(self, activity: sparse.csr_array) -> Array:
        """Return the scores for clicking on any campaign, (users,)."""
        return self._scores(activity, np.array([-1]))[:, 0]


class AffinityLearner:
    """Keeps the running sums."""

    def __init__(self, campaign_ids: Sequence[str], shares_data: Array, features: int) -> None:
        """`shares_data` says for each campaign whether others may learn from it. Profiles have `features` columns."""
        self.campaign_ids = np.array(campaign_ids, str)
        self.shares_data = shares_data
        shape = min(features, AFFINITY_FEATURES), len(campaign_ids)
        self.slope, self.curvature = np.zeros(shape), np.zeros(shape)
        self.reference = sparse.csr_array((1, shape[0]), dtype=np.float32)

    def add(self, activity: sparse.csr_array, user: Array, campaign: Array, clicked: Array) -> None:
        """Learn from some impressions of one week. For each, `user` is its row in `activity`."""
        is_active = _is_active(activity)
        if not (kept := is_active[user]).any():
            return
        user, campaign, clicked = user[kept], campaign[kept], clicked[kept]
        rate = (np.bincount(campaign, clicked) / np.maximum(np.bincount(campaign), 1))[campaign]

        def by_user_and_campaign(values: Array) -> sparse.csr_array:
            shape = activity.shape[0], len(self.campaign_ids)
            return sparse.csr_array((values.astype(np.float32), (user, campaign)), shape=shape)

        self.slope += (by_user_and_campaign(clicked - rate).T.tocsr() @ activity).T.toarray()
        self.curvature += (by_user_and_campaign(rate * (1 - rate)).T.tocsr() @ activity.power(2)).T.toarray()
        latest = activity[np.flatnonzero(is_active)[:_REFERENCE_USERS]]
        stacked = sparse.vstack([latest, self.reference], format="csr")
        self.reference = stacked[np.flatnonzero(_is_active(stacked))[:_REFERENCE_USERS]]

    def affinity(self) -> ClickAffinity:
        """Return what has been learned so far."""
        slope, curvature = (
            np.column_stack([sums, sums[:, self.shares_data].sum(axis=1)])
            for sums in (self.slope, self.curvature)
        )
        weights = (slope / (_PENALTY + curvature)).astype(np.float32)
        scores = self.reference @ weights
        spread = scores.std(axis=0)
        is_learned = spread > 1e-6
        spread[~is_learned] = 1
        centre = np.where(is_learned, scores.mean(axis=0) / spread, np.nan)
        return ClickAffinity(self.campaign_ids, weights / spread, centre.astype(np.float32))
