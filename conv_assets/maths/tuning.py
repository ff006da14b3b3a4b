"""Choosing the prior's scales from validation rows.

One extra linear solve gives the validation loss's derivative in every scale at once: with v = H⁻¹·∇L_valid,
it is Σ v_i·θ_i over the weights that the scale governs. So some thirty scales, and one more for each campaign,
cost a few fits and not a grid. A weak pull toward typical values keeps a few converters from deciding.
"""

from dataclasses import dataclass
from itertools import product
from operator import methodcaller

import numpy as np

from conv_assets.maths.design import Design
from conv_assets.maths.family import INTERACTION, OWN, PARTS, SHARED, Family, Scales
from conv_assets.maths.folds import FOLDS, Split
from conv_assets.maths.objective import Objective, Point
from conv_assets.maths.solvers import inverse_hessian
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.basics.progress import tracked

_STEPS = (1.2, 1.2, 0.9, 0.5)
"""The step size of each round of the descent, in log variance."""
_GROUP_SPREAD, _CAMPAIGN_SPREAD = 1.5, 0.7
"""Standard deviations of a log scale around its typical value."""
_CAMPAIGN_GROUPS = 4
_TOLERANCE = 5e-4
_SINGLE_GRID = np.log(4) * np.arange(-3.0, 3.0)


@dataclass(frozen=True)
class TuningSample:
    """The rows on which one fit is tuned: see `Split.for_scales`.

    Attributes:
        fit: The one of `folds.FITS` that is tuned.
        design: The sampled rows of all campaigns.
        splits: Each campaign's split of those rows.
    """

    fit: int
    design: Design
    splits: list[Split]

    @staticmethod
    def within(fit: int, design: Design, splits: list[Split], rows: list[np.ndarray]) -> "TuningSample":
        """Select the rows of a design, by one mask for each campaign."""
        return TuningSample(fit, design.only(np.concatenate(rows)), list(map(Split.take, splits, rows)))

    @staticmethod
    def of(fit: int, design: Design, splits: list[Split]) -> "TuningSample":
        """Sample the rows that a fit may be tuned on."""
        return TuningSample.within(
            fit, design, splits, [split.for_scales(split.tuning(fit)) for split in splits]
        )

    def in_fold(self, fold: int) -> np.ndarray:
        """Return a mask of the design's rows that belong to a fold."""
        return np.concatenate([split.folds == fold for split in self.splits])

    def turns(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return (training, validation) masks: each of the fit's folds trains in turn, and the rest validate."""
        folds = [self.in_fold(fold) for fold in range(FOLDS) if fold != self.fit]
        return [(fold, ~fold) for fold in folds]

    def campaign_groups(self, most: int) -> np.ndarray:
        """Deal the campaigns into up to `most` groups, in order of size so that the groups are alike."""
        positives = np.array([split.labels.sum() for split in self.splits])
        return np.argsort(np.argsort(-positives, kind="stable")) % most


class TuningTrial:
    """One training and one validation set, as masks over the design's rows.

    As the scales move, each fit starts from the last solution.
    """

    def __init__(
        self, family: Family, model: str, design: Design, training: np.ndarray, validation: np.ndarray
    ):
        self.family = family
        self.model = model
        self.design = design
        self.training = training
        self.validation = validation
        self.theta: np.ndarray | None = None

    @lazy
    def _learned_from(self) -> Design:
        return self.design.only(self.training)

    @lazy
    def _places(self) -> np.ndarray:
        return self.design.places(self._learned_from)

    @lazy
    def filtered(self) -> np.ndarray:
        """The features that D covers, as the training rows choose them."""
        return self.family.filtered(self.model, self._learned_from)

    def fit(self, scales: Scales) -> Point:
        """Fit the training rows at these scales."""
        objective = self.family.objective(self.model, self._learned_from, scales, filtered=self.filtered)
        point = self.family.solve(objective, self.theta, _TOLERANCE)
        self.theta = point.theta
        return point

    def _validating(self, scales: Scales, fitted: Point) -> tuple[Objective, np.ndarray]:
        """Return the loss on the validation rows, and the fit as its θ. Slots that no training row holds get 0."""
        objective = self.family.objective(self.model, self.design, scales, self.validation, self.filtered)
        theta = np.zeros(objective.size, np.float32)
        size = objective.global_size
        theta[:size] = fitted.theta[:size]
        if objective.prior.has_own:
            theta[size:][self._places] = fitted.theta[size:]
        return objective, theta

    def slopes(self, scales: Scales) -> Scales:
        """Fit at these scales, and return the validation loss's derivative in each of them."""
        point = self.fit(scales)
        design = self._learned_from
        groups = self.family.groups
        gradient, size = Point(*self._validating(scales, point)).gradient, point.objective.global_size
        if point.objective.prior.has_own:
            gradient = np.concatenate([gradient[:size], gradient[size:][self._places]])
        terms = inverse_hessian(point, gradient, accuracy=0.1) * point.theta
        global_terms = point.objective.prior.unflatten(terms[:size])
        own_terms = terms[size:]
        by_group = np.zeros_like(scales.by_group)
        by_campaign = np.zeros(design.campaigns)
        count = by_group.shape[1]
        by_group[SHARED] = np.bincount(groups, global_terms.shared, count)
        by_group[INTERACTION] = np.bincount(
            groups[self.filtered], global_terms.interaction.sum(axis=0), count
        )
        if len(own_terms):
            by_group[OWN] = np.bincount(groups[design.columns], own_terms, count)
            by_campaign = np.diff(np.concatenate([[0], np.cumsum(own_terms, dtype=float)])[design.slot_start])
        return Scales(by_group, by_campaign)

    def aucs(self, scales: Scales, splits: list[Split]) -> np.ndarray:
        """Fit at these scales, and return the AUCs on the validation rows, (campaigns, folds).

        A fold without validation rows has NaN. In the others, a campaign without a pair has 0.5.
        """
        (objective, theta) = self._validating(scales, self.fit(scales))
        cuts = self.design.row_start[1:-1]
        scores = np.split(objective.scores(theta), cuts)
        wanted = np.split(self.validation, cuts)
        aucs = np.full((len(splits), FOLDS), np.nan)
        for fold in np.unique(np.concatenate([split.folds for split in splits])[self.validation]):
            for campaign, split in enumerate(splits):
                pairs = split.pairs(wanted[campaign] & (split.folds == fold))
                aucs[campaign, fold] = np.nan_to_num(pairs.auc(scores[campaign]), nan=0.5)
        return aucs


def _cold_trials(family: Family, model: str, sample: TuningSample) -> list[TuningTrial]:
    """Make trials that each leave out some campaigns whole, and are validated on those, as on a cold start."""
    groups = sample.campaign_groups(_CAMPAIGN_GROUPS)[sample.design.row_campaign]
    trials = []
    turns = sample.turns()
    for group in np.unique(groups):
        training, validation = turns[group % len(turns)]
        trials.append(
            TuningTrial(
                family, model, sample.design, training & (groups != group), validation & (groups == group)
            )
        )
    return trials


def _descend(family: Family, warm: list[TuningTrial], cold: list[TuningTrial]) -> Scales:
    """Descend on the validation loss. Each scale steps by its slope over the slope's recent size, as in RMSProp.

    Steep and gentle scales therefore move alike. `warm` trials validate on the campaigns that they train on, and
    `cold` ones on others.
    """
    shape = family.typical.shape
    row_weight = 1 / (len(warm) - 1)  # a row validates every trial but its own, and should count once
    spread = np.repeat([_GROUP_SPREAD, _CAMPAIGN_SPREAD], [family.typical.size, len(family.metadata)])
    shifts = np.zeros(len(spread))
    recent_square = np.zeros(len(spread))

    def scales() -> Scales:
        return Scales(
            family.typical + shifts[: family.typical.size].reshape(shape), shifts[family.typical.size :]
        )

    for turn, step in enumerate(tracked(_STEPS, len(_STEPS), "Tuning pooled models")):
        first = len(cold) // 2 if turn % 2 else 0  # the halves of the cold trials take turns
        cold_half = cold[first : first + (len(cold) + 1) // 2]
        all_slopes = list(warm[0].design.map_nested(methodcaller("slopes", scales()), warm + cold_half))
        slopes = all_slopes[: len(warm)]
        by_group = row_weight * np.sum([slope.by_group for slope in slopes], axis=0)
        if cold:  # within a campaign, D z_c cannot be told from β_c: only unseen campaigns can judge it
            judged = [slope.by_group[INTERACTION] for slope in all_slopes[len(warm) :]]
            by_group[INTERACTION] = row_weight * len(warm) * len(cold) * np.mean(judged, axis=0)
        slope = (
            np.concatenate([by_group.ravel(), row_weight * sum(slope.by_campaign for slope in slopes)])
            + shifts / spread**2
        )
        recent_square = np.maximum(slope**2, 0.5 * (recent_square + slope**2))
        shifts = shifts - step * slope / np.sqrt(recent_square + 1 / spread**4)
    return scales()


def _single_scale(family: Family, trials: list[TuningTrial], splits: list[Split]) -> Scales:
    """Choose one penalty for all weights, as the paper does. Weaker ones are tried until the AUC falls."""
    tried: list[tuple[float, Scales]] = []
    for shift in _SINGLE_GRID:
        scales = Scales(family.typical + shift, np.zeros(len(splits)))
        aucs = list(trials[0].design.map_nested(methodcaller("aucs", scales, splits), trials))
        tried.append((float(np.nanmean(np.append(aucs, 0.5))), scales))
        if len(tried) > 2 and tried[-1][0] < tried[-2][0]:
            break
    return max(tried, key=lambda auc_and_scales: auc_and_scales[0])[1]


def tune(family: Family, model: str, sample: TuningSample) -> Scales:
    """Choose the scales of a model, which is a key of `PARTS`, by cross-validation within the sample."""
    warm = [TuningTrial(family, model, sample.design, *turn) for turn in sample.turns()]
    if family.single_scale:
        return _single_scale(family, warm, sample.splits)
    return _descend(family, warm, _cold_trials(family, model, sample) if INTERACTION in PARTS[model] else [])


def validation_aucs(family: Family, scales: dict[str, Scales], sample: TuningSample) -> dict[str, np.ndarray]:
    """Cross-validate each model of `scales` at its scales.

    Returns:
        By model, the AUCs as (training folds, campaigns, validation folds). They are NaN where the two folds are the
        same, and for a fold that the sample leaves out.
    """

    def validate(task: tuple[str, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        model, turn = task
        return TuningTrial(family, model, sample.design, *turn).aucs(scales[model], sample.splits)

    results = sample.design.map_nested(validate, list(product(scales, sample.turns())))
    aucs = np.full((len(scales), FOLDS, len(sample.splits), FOLDS), np.nan)
    aucs[:, np.arange(FOLDS) != sample.fit] = np.reshape(list(results), (len(scales), -1, *aucs.shape[2:]))
    return dict(zip(scales, aucs, strict=True))
