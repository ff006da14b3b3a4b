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
"""The three parts of a campaign's weights: β, D z_c and β_c."""
PARTS = {"merge": [SHARED], "interaction": [SHARED, INTERACTION], "global_local": [SHARED, INTERACTION, OWN]}
"""The parts that each pooled model has, by the model's name."""


@dataclass(frozen=True)
class Scales:
    """The logarithms of the prior variances, which set the penalties. Under the L1 penalty they are those of 1/λ².

    Attributes:
        by_group: (3, groups). For β, D and β_c, in each group of features.
        by_campaign: (campaigns,). Added to the log variances of that campaign's β_c.
    """

    by_group: np.ndarray
    by_campaign: np.ndarray

    @staticmethod
    def mean(several: list["Scales"]) -> "Scales":
        """Average the logarithms, which gives the geometric mean of the variances."""
        return Scales(
            np.mean([scales.by_group for scales in several], axis=0),
            np.mean([scales.by_campaign for scales in several], axis=0),
        )


@dataclass(frozen=True)
class Family:
    """All that defines the pooled models, besides the rows and the scales.

    In its methods, `model` is a key of `PARTS`.

    Attributes:
        groups: (features,). Each feature's group, from 0. The features of a group share their scales.
        dense: The number of dense features, which come first.
        typical: (3, groups). The log variances that tuning starts from and is drawn back to. −∞ switches a part off.
        metadata: (campaigns, rank). Each campaign's z_c.
        loss: One of the values of `losses.LOSSES`.
        l1: Whether the penalty is L1 and not L2.
        single_scale: Whether tuning moves all scales by one common step, as the paper does.
        filter_method: How the features of D are chosen: see `filtering.interaction_scores`.
        filter_size: How many sparse features D covers at most.
    """

    groups: np.ndarray
    dense: int
    typical: np.ndarray
    metadata: np.ndarray
    loss: int = LOGISTIC
    l1: bool = False
    single_scale: bool = False
    filter_method: str = "deviance"
    filter_size: int = 3000

    def prior(self, model: str, scales: Scales, filtered: np.ndarray) -> Prior:
        """Return the model's prior at these scales. `filtered` holds the positions of the features that D covers."""
        is_used = np.isin(range(3), PARTS[model])[:, None]
        variance = np.where(is_used, np.exp(scales.by_group), 0).take(self.groups, axis=1)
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
        """Choose the features that D covers, on the rows of a mask or on all. Returns their positions, ascending."""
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
        """Build the model's loss. A model without β_c weighs the rows by `balanced`.

        Args:
            model: A key of `PARTS`.
            design: The rows of all campaigns.
            scales: The prior's log variances.
            rows: (rows,). A mask of the rows that count. None is all.
            filtered: The features that D covers. With None, the rows that count choose them.
        """
        filtered = self.filtered(model, design, rows) if filtered is None else filtered
        weight = design.weights if rows is None else np.where(rows, design.weights, 0)
        if OWN not in PARTS[model]:
            weight = balanced(design, weight)
        return Objective(design, self.prior(model, scales, filtered), weight, self.loss)

    def solve(
        self, objective: Objective, start: np.ndarray | None = None, tolerance: float = TOLERANCE
    ) -> Point:
        """Minimise the penalised loss from the θ `start`, or from zero, to a relative gap of about `tolerance`."""
        solve = fit_l1 if self.l1 else fit_l2
        if self.l1:
            tolerance = max(tolerance / 10, 1e-5)
        if self.loss == HINGE:
            return fit_hinge(solve, objective, start, tolerance)
        return solve(objective, start, tolerance)


def balanced(design: Design, rows: np.ndarray) -> np.ndarray:
    """Rescale the row weights `rows`, (rows,), so that every campaign weighs the same in each class.

    That weight is the harmonic mean of the numbers of converters: the sample size that such an average is worth. A
    campaign that lacks a class gets no weight.
    """
    totals = design.class_totals(rows)
    complete = totals.min(axis=1) > 0
    if not complete.any():
        return np.zeros(len(rows))
    share = 1 / np.maximum(totals, 1) / np.mean(1 / totals[complete, 1])
    share[~complete] = 0
    return rows * share[design.row_campaign, design.labels.astype(int)]
