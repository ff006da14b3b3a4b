"""Fitting the pooled models: all campaigns together, once for each of `folds.FITS`, and one campaign's β_c on top."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil

import numpy as np

from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import INTERACTION, OWN, PARTS, Family, Scales
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, Split, inner_folds, map_fits
from conv_assets.maths.local import best_constant
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.tuning import TuningSample, tune, validation_aucs
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import SERIAL, Engine

_SERVED_TOLERANCE, _CHECK_TOLERANCE = 1e-4, 5e-4
"""Relative gaps to the optimum: for the final fit of the model that contains the others, and for all other fits."""
_ONE_TUNING_CONVERTERS = 300
_OWN_GRID = np.log(4) * np.arange(-4, 4)
"""The shifts of β_c's log variances that one campaign's tuning tries."""


@dataclass(frozen=True)
class PooledFit:
    """One pooled model, as one of `folds.FITS` learned it.

    Attributes:
        part: The weights β and D.
        scales: The tuned log variances of the prior.
        inner_auc: (campaigns,). The AUC that tuning saw.
    """

    part: GlobalPart
    scales: Scales
    inner_auc: np.ndarray


def left_out_groups(withheld: np.ndarray) -> np.ndarray:
    """Deal the campaigns into groups that are left out together, to measure the models on unseen campaigns.

    Each group costs fits, and the more campaigns remain, the less one is missed, so groups grow with their number.

    Args:
        withheld: (campaigns,). Marks those that are reported on later days. They need other fits, so no group has
            both kinds.

    Returns:
        (campaigns,). Each campaign's group, from 0.
    """
    group_size = ceil(len(withheld) / max(100 // len(withheld), 4))
    groups = np.full(len(withheld), -1)
    for members in (withheld, ~withheld):
        if members.any():
            group_count = ceil(members.sum() / group_size)
            groups[members] = groups.max() + 1 + np.arange(members.sum()) % group_count
    return groups


def reported_fits(withheld: bool) -> list[int]:
    """Return the fits that a campaign's AUC is measured with: the early one on later days, else one for each fold."""
    return [EARLY] if withheld else list(range(FOLDS))


@dataclass(frozen=True)
class Pool:
    """The campaigns that are fitted together.

    Its methods take `models` as keys of `family.PARTS`, each containing the one before.

    Attributes:
        family: The definition of the models.
        load: Gives a campaign's rows by its position.
        splits: Each campaign's split, whose examples are those rows.
        engine: Holds the rows and runs the passes over them.
    """

    family: Family
    load: Callable[[int], Rows]
    splits: list[Split]
    engine: Engine = SERIAL

    @cached_property
    def design(self) -> Design:
        """The rows of all campaigns, loaded on first use."""
        return Design.loaded(self.load, [len(split.labels) for split in self.splits], self.engine)

    def _tunings(self) -> Iterator[tuple[TuningSample, TuningSample, list[int]]]:
        """Yield, for each tuning, its rows, the rows on which its scales are then validated, and the fits it serves.

        Each fold's fit is tuned without that fold. But campaigns that are reported on later days keep those days out
        of tuning anyway, so if they have converters enough, one tuning on them alone serves all fits.
        """
        splits = self.splits
        rows = [split.for_scales(split.tuning(FINAL)) for split in self.splits]
        converters = np.array([split.labels[mask].sum() for split, mask in zip(splits, rows, strict=True)])
        withheld = [split.withheld for split in splits]
        if converters[withheld].sum() >= max(_ONE_TUNING_CONVERTERS, converters.sum() / 2):
            whole = TuningSample.within(FINAL, self.design, splits, rows)
            withheld_rows = [np.full(len(split.labels), split.withheld) for split in whole.splits]
            yield (
                TuningSample.within(FINAL, whole.design, whole.splits, withheld_rows),
                whole,
                list(range(FOLDS)),
            )
        else:
            for fit in range(FOLDS):
                sample = TuningSample.of(fit, self.design, splits)
                yield sample, sample, [fit]

    def tune(self, models: list[str]) -> dict[tuple[str, int], tuple[Scales, np.ndarray]]:
        """Choose the scales. Only the last model is tuned, and the others take its scales, unless `single_scale` is
        set.

        Returns:
            By model and fit, the scales and each campaign's AUC in tuning, (campaigns,). The final and the early fit
            take the mean over the folds.
        """
        tuned: dict[tuple[str, int], tuple[Scales, np.ndarray]] = {}
        family = self.family
        for sample, validated, fits in self._tunings():
            models_to_tune = models if family.single_scale else models[-1:]
            tuned_scales = {model: tune(family, model, sample) for model in models_to_tune}
            scales = {model: tuned_scales.get(model, tuned_scales[models[-1]]) for model in models}
            for (model, aucs), fit in product(validation_aucs(family, scales, validated).items(), fits):
                inner = np.nan_to_num(
                    [aucs[training, :, validation] for training, validation in inner_folds(fit)], nan=0.5
                )
                tuned[model, fit] = scales[model], inner.mean(axis=0)
        for model in models:
            by_fold, inner = zip(*(tuned[model, fit] for fit in range(FOLDS)), strict=True)
            tuned[model, FINAL] = tuned[model, EARLY] = Scales.mean(list(by_fold)), np.mean(inner, axis=0)
        return tuned

    def fit(self, models: list[str], fits: Sequence[int] = FITS) -> dict[str, list[PooledFit]]:
        """Tune the models, and make these of their fits.

        Returns:
            Each model's fits, in the order of `folds.FITS`. One that is not made has its scales, and weights of zero.
        """
        tuned = self.tune(models)
        family = self.family

        def solve(fit: int) -> dict[str, GlobalPart]:
            design = self.design.only(np.concatenate([split.training(fit) for split in self.splits]))
            filtered = family.filtered(models[-1], design)
            fitted = {}
            theta = np.zeros(0, np.float32)
            for model in models:
                covered = filtered if INTERACTION in PARTS[model] else None
                objective = family.objective(model, design, tuned[model, fit][0], filtered=covered)
                # Each model contains the one before, whose solution to the same rows is a fair start.
                start = np.pad(theta, (0, objective.size - len(theta)))
                is_served = fit == FINAL and model == models[-1]
                tolerance = _SERVED_TOLERANCE if is_served else _CHECK_TOLERANCE
                theta = family.solve(objective, start, tolerance).theta
                fitted[model] = objective.global_part(theta)
            return fitted

        def solve_all(ordered: Sequence[int]) -> Iterable[dict[str, GlobalPart]]:
            return tracked(self.design.map_nested(solve, ordered), len(ordered), "Fitting pooled models")

        zero = GlobalPart.zero(len(family.groups), family.metadata.shape[1])
        parts = map_fits(solve_all, fits, dict.fromkeys(models, zero))
        return {model: [PooledFit(parts[fit][model], *tuned[model, fit]) for fit in FITS] for model in models}

    @cached_property
    def groups(self) -> np.ndarray:
        """Each campaign's group: see `left_out_groups`."""
        return left_out_groups(np.array([split.withheld for split in self.splits]))

    def without_campaigns(
        self, model: str, fits: list[PooledFit]
    ) -> Iterator[tuple[tuple[int, int], GlobalPart]]:
        """Refit a model without each of `groups`, at the scales of its `fits`, to simulate campaigns that are new.

        Yields:
            (group, fit) and the global part that the fit learns without the group, for each of its `reported_fits`.
        """
        is_withheld = {
            int(group): split.withheld for group, split in zip(self.groups, self.splits, strict=True)
        }
        tasks = [(group, fit) for group, withheld in is_withheld.items() for fit in reported_fits(withheld)]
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
    """Fits β_c for one campaign, with the global part held fixed as an offset.

    At the joint optimum each β_c solves this very problem, which is what lets one campaign be refitted alone.
    """

    def __init__(self, family: Family, rows: Rows, split: Split) -> None:
        narrow, self._features = rows.compact()
        self.family = replace(family, metadata=np.zeros((1, 0)), groups=family.groups[self._features])
        self.rows = rows
        self.split = split
        self.design = Design.of([narrow])

    def fit(
        self, offset: np.ndarray, own_scale: np.ndarray, training: np.ndarray, served: bool = False
    ) -> np.ndarray:
        """Fit β_c, and return it as (features,).

        Args:
            offset: (examples,). The scores by the global part.
            own_scale: (groups,). β_c's log variance in each group of features.
            training: (examples,). A mask of the rows to learn from.
            served: Whether the weights will be served, and so are solved more closely.
        """
        by_group = np.full((3, len(own_scale)), -np.inf)
        by_group[OWN] = own_scale
        prior = self.family.prior("global_local", Scales(by_group, np.zeros(1)), np.zeros(0, np.int64))
        design = self.design.only(training)
        objective = Objective(design, prior, design.weights, self.family.loss, offset[training])
        weights = np.zeros(self.rows.dense.shape[1] + self.rows.sparse.shape[1], np.float32)
        solution = self.family.solve(objective, None, _SERVED_TOLERANCE if served else _CHECK_TOLERANCE)
        weights[self._features[design.columns]] = objective.own_matrix(solution.theta).data
        return weights

    def tune(self, offset: np.ndarray, own_scale: np.ndarray, fit: int) -> tuple[float, float]:
        """Return the shift of `own_scale` that validates best between the training folds of `fit`, and its AUC
        there.

        `offset` and `own_scale` are those of the method `fit`.
        """
        usable = self.split.tuning(fit)
        aucs = np.zeros(len(_OWN_GRID))
        for training_fold, validation_fold in inner_folds(fit):
            training = usable & (self.split.folds == training_fold)
            pairs = self.split.pairs(usable & (self.split.folds == validation_fold))
            if not (pairs.positives and self.split.labels[training].any()):  # no scale can make a difference
                aucs += np.nan_to_num(pairs.auc(offset), nan=0.5) / 2
                continue
            weights = np.column_stack([self.fit(offset, own_scale + shift, training) for shift in _OWN_GRID])
            aucs += np.array([pairs.auc(offset + scores) for scores in self.rows.scores(weights).T]) / 2
        best = best_constant(aucs)
        return _OWN_GRID[best], aucs[best]
