"""What campaigns share, learned once for each of `folds.FITS`; and one campaign's own part on top."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from conv_assets.basics.progress import tracked
from conv_assets.engine import SERIAL, Engine
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import OWN, Family, Scales
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, Split, inner_folds
from conv_assets.maths.local import best_constant
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.solvers import TOLERANCE
from conv_assets.maths.tuning import Sample, tune

_CHECK_TOLERANCE = 1e-5
_OWN_GRID = np.log(4) * np.arange(-4, 4)
Start = Callable[[str, int, Objective], np.ndarray]
"""The θ from which to begin a model's fit."""


@dataclass(frozen=True)
class PooledFit:
    """One model, as one fit learned it."""

    part: GlobalPart
    scales: Scales
    inner_auc: np.ndarray
    """For each campaign, the AUC that tuning saw."""


def left_out_groups(campaigns: int) -> np.ndarray:
    """A group for each campaign. Each group costs a fit, and the more campaigns remain, the less one is missed."""
    return np.arange(campaigns) % max(100 // campaigns, 4)


def _sample_rows(load: Callable[[int], Rows], campaign: int, split: Split) -> list[tuple[Rows, Split]]:
    rows = load(campaign)
    return [
        (rows.take(chosen), split.take(chosen))
        for chosen in (Sample.rows_of(split, fit) for fit in range(FOLDS))
    ]


def _without_campaigns(
    family: Family, model: str, groups: np.ndarray, sample: Sample, scales: Scales
) -> list[GlobalPart]:
    masks = (groups[sample.design.row_campaign] != group for group in range(groups.max() + 1))
    objectives = (family.objective(model, sample.design, scales, rows) for rows in masks)
    return [each.global_part(family.solve(each, tolerance=_CHECK_TOLERANCE).theta) for each in objectives]


@dataclass(frozen=True)
class Pool:
    """The campaigns that share their data. `load` gives a campaign's rows by its position."""

    family: Family
    load: Callable[[int], Rows]
    splits: list[Split]
    engine: Engine = SERIAL

    @cached_property
    def _samples(self) -> list[Sample]:
        chosen = self.engine.map(partial(_sample_rows, self.load), range(len(self.splits)), self.splits)
        return list(self.engine.keep(Sample.of, range(FOLDS), map(list, zip(*chosen, strict=True))))

    def tune(self, models: list[str]) -> dict[tuple[str, int], tuple[Scales, np.ndarray]]:
        """By model and fit, the scales and each campaign's AUC in tuning. Final and early fits take the folds' mean.

        The last of `models` contains the others, and lends them its scales unless there is only a single one.
        """
        tuned: dict[tuple[str, int], tuple[Scales, np.ndarray]] = {}
        for model in tracked(models[::-1], len(models), "Tuning pooled models"):
            lent = [
                None if self.family.single_scale or not tuned else tuned[models[-1], fit][0]
                for fit in range(FOLDS)
            ]
            results = self.engine.map(partial(tune, self.family, model), self._samples, lent)
            tuned |= {(model, fit): result for fit, result in enumerate(results)}
        for model in models:
            scales, aucs = zip(*(tuned[model, fit] for fit in range(FOLDS)), strict=True)
            tuned[model, FINAL] = tuned[model, EARLY] = Scales.mean(list(scales)), np.mean(aucs, axis=0)
        return tuned

    def fit(self, models: list[str], start: Start | None = None) -> dict[str, list[PooledFit]]:
        """Each model's fits, tuned."""
        tuned = self.tune(models)
        design = Design(self.load, [len(split.labels) for split in self.splits], self.engine)
        fits: dict[str, list[PooledFit]] = {model: [] for model in models}
        for model, fit in tracked(product(models, FITS), len(models) * len(FITS), "Fitting pooled models"):
            training = np.concatenate([split.training(fit) for split in self.splits])
            objective = self.family.objective(model, design, tuned[model, fit][0], training)
            tolerance = TOLERANCE if fit == FINAL else _CHECK_TOLERANCE
            theta = self.family.solve(
                objective, start(model, fit, objective) if start else None, tolerance
            ).theta
            fits[model].append(PooledFit(objective.global_part(theta), *tuned[model, fit]))
        return fits

    def without_campaigns(self, model: str, fits: list[PooledFit]) -> list[list[GlobalPart]]:
        """For each fold and each of `left_out_groups`, the global part learned without both."""
        refit = partial(_without_campaigns, self.family, model, left_out_groups(len(self.splits)))
        return list(self.engine.map(refit, self._samples, [fit.scales for fit in fits[:FOLDS]]))


class OwnPart:
    """β_c for one campaign, with the global part held fixed as an offset.

    At the joint optimum each β_c solves this very problem, which is what lets one campaign be refitted alone.
    """

    def __init__(self, family: Family, rows: Rows, split: Split) -> None:
        self.family = replace(family, metadata=np.zeros((1, 0)))
        self.rows, self.split, self.design = rows, split, Design.of([rows])

    def fit(self, global_weights: np.ndarray, own_scale: np.ndarray, training: np.ndarray) -> np.ndarray:
        """`own_scale` is β_c's log variance in each group of features."""
        by_group = np.full((3, len(own_scale)), -np.inf)
        by_group[OWN] = own_scale
        prior = self.family.prior("global_local", Scales(by_group, np.zeros(1)), np.zeros(0, np.int64))
        objective = Objective(
            self.design,
            prior,
            training * self.design.weights,
            self.family.loss,
            self.rows.scores(global_weights),
        )
        return objective.own_matrix(self.family.solve(objective).theta).toarray()[0]

    def tune(self, global_weights: np.ndarray, own_scale: np.ndarray, fit: int) -> tuple[float, float]:
        """The shift of `own_scale` that does best between the fit's training folds, and its AUC there."""
        usable, aucs = self.split.tuning(fit), np.zeros(len(_OWN_GRID))
        for a, b in inner_folds(fit):
            training, pairs = (
                usable & (self.split.folds == a),
                self.split.pairs(usable & (self.split.folds == b)),
            )
            owns = (self.fit(global_weights, own_scale + shift, training) for shift in _OWN_GRID)
            aucs += (
                np.nan_to_num([pairs.auc(self.rows.scores(global_weights + own)) for own in owns], nan=0.5)
                / 2
            )
        best = best_constant(aucs)
        return _OWN_GRID[best], aucs[best]
