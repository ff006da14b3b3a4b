"""The merge, interaction and global+local models, as choices of prior and row weights on one objective."""

from dataclasses import dataclass

import numpy as np

from conv_assets.maths.design import Design
from conv_assets.maths.filtering import filter_features
from conv_assets.maths.hinge import fit_hinge
from conv_assets.maths.losses import HINGE, LOGISTIC
from conv_assets.maths.objective import Objective, Point
from conv_assets.maths.prior import Prior
from conv_assets.maths.solvers import TOLERANCE, fit_l1, fit_l2

SHARED, INTERACTION, OWN = range(3)
PARTS = {"merge": [SHARED], "interaction": [SHARED, INTERACTION], "global_local": [SHARED, INTERACTION, OWN]}


@dataclass(frozen=True)
class Scales:
    """Logarithms of the prior variances; under the L1 penalty, of 1/λ²."""

    by_group: np.ndarray
    """(3, groups): for β, D and β_c, in each group of features."""
    by_campaign: np.ndarray
    """Added to β_c's."""

    @staticmethod
    def mean(several: list["Scales"]) -> "Scales":
        return Scales(
            np.mean([scales.by_group for scales in several], axis=0),
            np.mean([scales.by_campaign for scales in several], axis=0),
        )


@dataclass(frozen=True)
class Family:
    """All that defines the pooled models, besides the rows and the scales."""

    groups: np.ndarray
    """Each feature's group."""
    dense: int
    typical: np.ndarray
    """(3, groups): the log variances that tuning starts from and is drawn back to. −∞ switches a part off."""
    metadata: np.ndarray
    """(campaigns, rank)"""
    loss: int = LOGISTIC
    l1: bool = False
    single_scale: bool = False
    filter_method: str = "deviance"
    filter_size: int = 3000

    def prior(self, model: str, scales: Scales, filtered: np.ndarray) -> Prior:
        variance = (np.exp(scales.by_group) * np.isin(range(3), PARTS[model])[:, None]).take(
            self.groups, axis=1
        )
        return Prior.of(
            len(self.groups),
            self.metadata,
            shared=variance[SHARED],
            interaction=variance[INTERACTION],
            own=variance[OWN],
            campaign=np.exp(scales.by_campaign),
            filtered=filtered,
        )

    def filtered(self, model: str, design: Design, rows: np.ndarray | None = None) -> np.ndarray:
        """The features that interact with the campaign, as these rows choose them, or all rows."""
        if INTERACTION not in PARTS[model]:
            return np.zeros(0, np.int64)
        rows = np.ones(len(design.labels), bool) if rows is None else rows
        return filter_features(design, rows, self.filter_size, self.filter_method, self.dense)

    def objective(
        self,
        model: str,
        design: Design,
        scales: Scales,
        rows: np.ndarray | None = None,
        filtered: np.ndarray | None = None,
    ) -> Objective:
        """The model's loss on these rows, or on all. They choose the interacting features, unless given."""
        filtered = self.filtered(model, design, rows) if filtered is None else filtered
        weight = design.weights if rows is None else rows * design.weights
        weight = weight if OWN in PARTS[model] else balanced(design, weight)
        return Objective(design, self.prior(model, scales, filtered), weight, self.loss)

    def solve(
        self, objective: Objective, start: np.ndarray | None = None, tolerance: float = TOLERANCE
    ) -> Point:
        solve, tolerance = (fit_l1, max(tolerance / 10, 1e-5)) if self.l1 else (fit_l2, tolerance)
        if self.loss == HINGE:
            return fit_hinge(solve, objective, start, tolerance)
        return solve(objective, start, tolerance)


def balanced(design: Design, rows: np.ndarray) -> np.ndarray:
    """Row weights under which every campaign weighs the same in each class.

    That weight is the harmonic mean of the numbers of converters: the sample size that such an average is worth.
    """
    totals = design.class_totals(rows)
    complete = totals.min(axis=1) > 0
    if not complete.any():
        return np.zeros(len(rows))
    share = complete[:, None] / np.maximum(totals, 1) / np.mean(1 / totals[complete, 1])
    return rows * share[design.row_campaign, design.labels.astype(int)]
