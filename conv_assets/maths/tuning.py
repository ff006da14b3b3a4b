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
_GROUP_SPREAD, _CAMPAIGN_SPREAD = 1.5, 0.7
"""Standard deviations of a log scale around its typical value."""
_CAMPAIGN_GROUPS = 4
_TOLERANCE = 5e-4
_SINGLE_GRID = np.log(4) * np.arange(-3.0, 3.0)


@dataclass(frozen=True)
class Sample:
    """The rows on which one fit is tuned: see `Split.for_scales`."""

    fit: int
    design: Design
    splits: list[Split]
    """Of the design's rows."""

    @staticmethod
    def within(fit: int, design: Design, splits: list[Split], rows: list[np.ndarray]) -> "Sample":
        """The marked `rows` of each campaign."""
        return Sample(fit, design.only(np.concatenate(rows)), list(map(Split.take, splits, rows)))

    @staticmethod
    def of(fit: int, design: Design, splits: list[Split]) -> "Sample":
        return Sample.within(fit, design, splits, [split.for_scales(split.tuning(fit)) for split in splits])

    def in_fold(self, fold: int) -> np.ndarray:
        return np.concatenate([split.folds == fold for split in self.splits])

    def turns(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each of its folds in turn as training rows, with the rest as validation rows."""
        folds = [self.in_fold(fold) for fold in range(FOLDS) if fold != self.fit]
        return [(fold, ~fold) for fold in folds]

    def campaign_groups(self, most: int) -> np.ndarray:
        """A group for each campaign, dealt in order of size so that the groups are alike."""
        positives = np.array([split.labels.sum() for split in self.splits])
        return np.argsort(np.argsort(-positives, kind="stable")) % most


class Trial:
    """One training and validation set, refitted from its last solution as the scales move."""

    def __init__(
        self, family: Family, model: str, design: Design, training: np.ndarray, validation: np.ndarray
    ):
        self.family, self.model, self.design = family, model, design
        self.training, self.validation = training, validation
        self.theta: np.ndarray | None = None

    @lazy
    def _learned_from(self) -> Design:
        return self.design.only(self.training)

    @lazy
    def _places(self) -> np.ndarray:
        return self.design.places(self._learned_from)

    @lazy
    def filtered(self) -> np.ndarray:
        return self.family.filtered(self.model, self._learned_from)

    def fit(self, scales: Scales) -> Point:
        objective = self.family.objective(self.model, self._learned_from, scales, filtered=self.filtered)
        point = self.family.solve(objective, self.theta, _TOLERANCE)
        self.theta = point.theta
        return point

    def _validating(self, scales: Scales, fitted: Point) -> tuple[Objective, np.ndarray]:
        """The loss on the validation rows, and the fit as its θ. Slots that no training row holds get 0."""
        objective = self.family.objective(self.model, self.design, scales, self.validation, self.filtered)
        theta, size = np.zeros(objective.size, np.float32), objective.global_size
        theta[:size] = fitted.theta[:size]
        if objective.prior.has_own:
            theta[size:][self._places] = fitted.theta[size:]
        return objective, theta

    def slopes(self, scales: Scales) -> Scales:
        """The validation loss's derivative in each log scale."""
        point, design, groups = self.fit(scales), self._learned_from, self.family.groups
        gradient, size = Point(*self._validating(scales, point)).gradient, point.objective.global_size
        if point.objective.prior.has_own:
            gradient = np.concatenate([gradient[:size], gradient[size:][self._places]])
        terms = inverse_hessian(point, gradient, accuracy=0.1) * point.theta
        shared, own = point.objective.prior.unflatten(terms[:size]), terms[size:]
        by_group, by_campaign = np.zeros_like(scales.by_group), np.zeros(design.campaigns)
        count = by_group.shape[1]
        by_group[SHARED] = np.bincount(groups, shared.shared, count)
        by_group[INTERACTION] = np.bincount(groups[self.filtered], shared.interaction.sum(axis=0), count)
        if len(own):
            by_group[OWN] = np.bincount(groups[design.columns], own, count)
            by_campaign = np.diff(np.concatenate([[0], np.cumsum(own, dtype=float)])[design.slot_start])
        return Scales(by_group, by_campaign)

    def aucs(self, scales: Scales, splits: list[Split]) -> np.ndarray:
        """(campaigns, folds): on each fold's validation rows. NaN for a fold without any."""
        (objective, theta), cuts = self._validating(scales, self.fit(scales)), self.design.row_start[1:-1]
        scores, wanted = np.split(objective.scores(theta), cuts), np.split(self.validation, cuts)
        aucs = np.full((len(splits), FOLDS), np.nan)
        for fold in np.unique(np.concatenate([split.folds for split in splits])[self.validation]):
            pairs = (split.pairs(w & (split.folds == fold)) for split, w in zip(splits, wanted, strict=True))
            aucs[:, fold] = np.nan_to_num(
                [each.auc(s) for each, s in zip(pairs, scores, strict=True)], nan=0.5
            )
        return aucs


def _cold_trials(family: Family, model: str, sample: Sample) -> list[Trial]:
    """Each leaves some campaigns out whole, and is judged on those."""
    groups = sample.campaign_groups(_CAMPAIGN_GROUPS)[sample.design.row_campaign]
    trials, turns = [], sample.turns()
    for group in np.unique(groups):
        training, validation = turns[group % len(turns)]
        trials.append(
            Trial(family, model, sample.design, training & (groups != group), validation & (groups == group))
        )
    return trials


def _descend(family: Family, warm: list[Trial], cold: list[Trial]) -> Scales:
    """Each scale steps by its slope over the slope's recent size, so steep and gentle ones move alike."""
    shape, once = family.typical.shape, 1 / (len(warm) - 1)  # a row validates every trial but its own
    spread = np.repeat([_GROUP_SPREAD, _CAMPAIGN_SPREAD], [family.typical.size, len(family.metadata)])
    moved, recent = np.zeros(len(spread)), np.zeros(len(spread))

    def scales() -> Scales:
        return Scales(
            family.typical + moved[: family.typical.size].reshape(shape), moved[family.typical.size :]
        )

    for turn, step in enumerate(tracked(_STEPS, len(_STEPS), "Tuning pooled models")):
        some = cold[turn % 2 * len(cold) // 2 :][: (len(cold) + 1) // 2]
        found = list(warm[0].design.map_nested(methodcaller("slopes", scales()), warm + some))
        slopes = found[: len(warm)]
        by_group = once * np.sum([slope.by_group for slope in slopes], axis=0)
        if cold:  # within a campaign, D z_c cannot be told from β_c: only unseen campaigns can judge it
            judged = [slope.by_group[INTERACTION] for slope in found[len(warm) :]]
            by_group[INTERACTION] = once * len(warm) * len(cold) * np.mean(judged, axis=0)
        slope = (
            np.concatenate([by_group.ravel(), once * sum(slope.by_campaign for slope in slopes)])
            + moved / spread**2
        )
        recent = np.maximum(slope**2, 0.5 * (recent + slope**2))
        moved = moved - step * slope / np.sqrt(recent + 1 / spread**4)
    return scales()


def _single_scale(family: Family, trials: list[Trial], splits: list[Split]) -> Scales:
    """The paper's way: one penalty for all weights. Weaker ones are tried until the AUC falls."""
    tried: list[tuple[float, Scales]] = []
    for shift in _SINGLE_GRID:
        scales = Scales(family.typical + shift, np.zeros(len(splits)))
        aucs = list(trials[0].design.map_nested(methodcaller("aucs", scales, splits), trials))
        tried.append((float(np.nanmean(np.append(aucs, 0.5))), scales))
        if len(tried) > 2 and tried[-1][0] < tried[-2][0]:
            break
    return max(tried, key=lambda each: each[0])[1]


def tune(family: Family, model: str, sample: Sample) -> Scales:
    warm = [Trial(family, model, sample.design, *turn) for turn in sample.turns()]
    if family.single_scale:
        return _single_scale(family, warm, sample.splits)
    return _descend(family, warm, _cold_trials(family, model, sample) if INTERACTION in PARTS[model] else [])


def validation_aucs(family: Family, scales: dict[str, Scales], sample: Sample) -> dict[str, np.ndarray]:
    """For each model of `scales`, (training folds, campaigns, validation folds): see `Trial.aucs`.

    They are NaN for a fold that the sample leaves out.
    """

    def validate(task: tuple[str, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        model, turn = task
        return Trial(family, model, sample.design, *turn).aucs(scales[model], sample.splits)

    found = sample.design.map_nested(validate, list(product(scales, sample.turns())))
    aucs = np.full((len(scales), FOLDS, len(sample.splits), FOLDS), np.nan)
    aucs[:, np.arange(FOLDS) != sample.fit] = np.reshape(list(found), (len(scales), -1, *aucs.shape[2:]))
    return dict(zip(scales, aucs, strict=True))
