"""What campaigns share, learned once for each of `folds.FITS`; and one campaign's own part on top."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import INTERACTION, OWN, PARTS, Family, Scales
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, Split, each_fit, inner_folds
from conv_assets.maths.local import best_constant
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.tuning import Sample, tune, validation_aucs
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import SERIAL, Engine

_SERVED_TOLERANCE, _CHECK_TOLERANCE = 1e-4, 5e-4
"""Relative gaps to the optimum: for the final fit of the model that contains the others, and for all other fits."""
_ONE_TUNING_CONVERTERS = 300
_OWN_GRID = np.log(4) * np.arange(-4, 4)


@dataclass(frozen=True)
class PooledFit:
    """One model, as one fit learned it."""

    part: GlobalPart
    scales: Scales
    inner_auc: np.ndarray
    """For each campaign, the AUC that tuning saw."""


def left_out_groups(withheld: np.ndarray) -> np.ndarray:
    """A group for each campaign. Each group costs fits, and the more campaigns remain, the less one is missed.

    `withheld` marks the campaigns that are reported on later days. They need other fits, so no group has both kinds.
    """
    size, groups = -(-len(withheld) // max(100 // len(withheld), 4)), np.zeros(len(withheld), int)
    for kind in filter(np.any, (withheld, ~withheld)):
        groups[kind] = np.arange(kind.sum()) % -(-kind.sum() // size) + groups.max() + 1
    return groups - 1


def reported_fits(withheld: bool) -> list[int]:
    """The fits that a campaign's AUC is measured with: the early one on later days, or else one for each fold."""
    return [EARLY] if withheld else list(range(FOLDS))


@dataclass(frozen=True)
class Pool:
    """The campaigns that share their data. `load` gives a campaign's rows by its position."""

    family: Family
    load: Callable[[int], Rows]
    splits: list[Split]
    engine: Engine = SERIAL

    @cached_property
    def design(self) -> Design:
        return Design.loaded(self.load, [len(split.labels) for split in self.splits], self.engine)

    def _tunings(self) -> Iterator[tuple[Sample, Sample, list[int]]]:
        """For each tuning: its rows, those on which its scales are then validated, and the folds' fits that it serves.

        Each fold's fit is tuned without that fold. But campaigns that are reported on later days keep those days out
        of tuning anyway, so if they have converters enough, one tuning on them alone serves all fits.
        """
        splits, rows = self.splits, [split.for_scales(split.tuning(FINAL)) for split in self.splits]
        converters = np.array([split.labels[own].sum() for split, own in zip(splits, rows, strict=True)])
        withheld = [split.withheld for split in splits]
        if converters[withheld].sum() >= max(_ONE_TUNING_CONVERTERS, converters.sum() / 2):
            whole = Sample.within(FINAL, self.design, splits, rows)
            fair = [np.full(len(split.labels), split.withheld) for split in whole.splits]
            yield Sample.within(FINAL, whole.design, whole.splits, fair), whole, list(range(FOLDS))
        else:
            for fit in range(FOLDS):
                sample = Sample.of(fit, self.design, splits)
                yield sample, sample, [fit]

    def tune(self, models: list[str]) -> dict[tuple[str, int], tuple[Scales, np.ndarray]]:
        """By model and fit, the scales and each campaign's AUC in tuning. Final and early fits take the folds' mean.

        The last of `models` contains the others, and lends them its scales unless there is only a single one.
        """
        tuned: dict[tuple[str, int], tuple[Scales, np.ndarray]] = {}
        family = self.family
        for sample, validated, fits in self._tunings():
            own = {model: tune(family, model, sample) for model in models[0 if family.single_scale else -1 :]}
            scales = {model: own.get(model, own[models[-1]]) for model in models}
            for (model, aucs), fit in product(validation_aucs(family, scales, validated).items(), fits):
                inner = np.nan_to_num([aucs[a, :, b] for a, b in inner_folds(fit)], nan=0.5)
                tuned[model, fit] = scales[model], inner.mean(axis=0)
        for model in models:
            by_fold, inner = zip(*(tuned[model, fit] for fit in range(FOLDS)), strict=True)
            tuned[model, FINAL] = tuned[model, EARLY] = Scales.mean(list(by_fold)), np.mean(inner, axis=0)
        return tuned

    def fit(self, models: list[str]) -> dict[str, list[PooledFit]]:
        """Each model's fits, tuned."""
        tuned, family = self.tune(models), self.family

        def solve(fit: int) -> dict[str, PooledFit]:
            design = self.design.only(np.concatenate([split.training(fit) for split in self.splits]))
            filtered, found, theta = family.filtered(models[-1], design), {}, np.zeros(0, np.float32)
            for model in models:
                covered = filtered if INTERACTION in PARTS[model] else None
                objective = family.objective(model, design, tuned[model, fit][0], filtered=covered)
                # Each model contains the one before, whose solution to the same rows is a fair start.
                start = np.pad(theta, (0, objective.size - len(theta)))
                is_served = fit == FINAL and model == models[-1]
                theta = family.solve(
                    objective, start, _SERVED_TOLERANCE if is_served else _CHECK_TOLERANCE
                ).theta
                found[model] = PooledFit(objective.global_part(theta), *tuned[model, fit])
            return found

        by_fit = each_fit(
            lambda fits: tracked(self.design.map_nested(solve, fits), len(fits), "Fitting pooled models")
        )
        return {model: [by_fit[fit][model] for fit in FITS] for model in models}

    @cached_property
    def groups(self) -> np.ndarray:
        """See `left_out_groups`."""
        return left_out_groups(np.array([split.withheld for split in self.splits]))

    def without_campaigns(
        self, model: str, fits: list[PooledFit]
    ) -> Iterator[tuple[tuple[int, int], GlobalPart]]:
        """For each of `groups` and each of its `reported_fits`, the global part that the fit learns without it."""
        kinds = {int(group): split.withheld for group, split in zip(self.groups, self.splits, strict=True)}
        tasks = [(group, fit) for group, withheld in kinds.items() for fit in reported_fits(withheld)]
        rows = {
            fit: np.concatenate([split.for_scales(split.training(fit)) for split in self.splits])
            for fit in {fit for _, fit in tasks}
        }

        def solve(task: tuple[int, int]) -> GlobalPart:
            group, fit = task
            others = rows[fit] & (self.groups != group)[self.design.row_campaign]
            objective = self.family.objective(model, self.design.only(others), fits[fit].scales)
            return objective.global_part(self.family.solve(objective, None, _CHECK_TOLERANCE).theta)

        solved = tracked(self.design.map_nested(solve, tasks), len(tasks), "Fitting without some campaigns")
        return zip(tasks, solved, strict=True)


class OwnPart:
    """β_c for one campaign, with the global part held fixed as an offset.

    At the joint optimum each β_c solves this very problem, which is what lets one campaign be refitted alone.
    """

    def __init__(self, family: Family, rows: Rows, split: Split) -> None:
        narrow, self._features = rows.compact()
        self.family = replace(family, metadata=np.zeros((1, 0)), groups=family.groups[self._features])
        self.rows, self.split, self.design = rows, split, Design.of([narrow])

    def fit(
        self, offset: np.ndarray, own_scale: np.ndarray, training: np.ndarray, served: bool = False
    ) -> np.ndarray:
        """`offset` has the rows' scores by the global part, and `own_scale` β_c's log variance in each group."""
        by_group = np.full((3, len(own_scale)), -np.inf)
        by_group[OWN] = own_scale
        prior = self.family.prior("global_local", Scales(by_group, np.zeros(1)), np.zeros(0, np.int64))
        design = self.design.only(training)
        objective = Objective(design, prior, design.weights, self.family.loss, offset[training])
        weights = np.zeros(self.rows.dense.shape[1] + self.rows.sparse.shape[1], np.float32)
        weights[self._features[design.columns]] = objective.own_matrix(
            self.family.solve(objective, None, _SERVED_TOLERANCE if served else _CHECK_TOLERANCE).theta
        ).data
        return weights

    def tune(self, offset: np.ndarray, own_scale: np.ndarray, fit: int) -> tuple[float, float]:
        """The shift of `own_scale` that does best between the fit's training folds, and its AUC there."""
        usable, aucs = self.split.tuning(fit), np.zeros(len(_OWN_GRID))
        for a, b in inner_folds(fit):
            training, pairs = (
                usable & (self.split.folds == a),
                self.split.pairs(usable & (self.split.folds == b)),
            )
            if not (pairs.positives and self.split.labels[training].any()):  # no scale can make a difference
                aucs += np.nan_to_num(pairs.auc(offset), nan=0.5) / 2
                continue
            owns = np.column_stack([self.fit(offset, own_scale + shift, training) for shift in _OWN_GRID])
            aucs += np.array([pairs.auc(offset + each) for each in self.rows.scores(owns).T]) / 2
        best = best_constant(aucs)
        return _OWN_GRID[best], aucs[best]
