"""The fits behind the study. Each learns and is tuned on two folds, and is judged on the third."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from conv_assets.maths.bayes import presence
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import OWN, PARTS, Family, Scales
from conv_assets.maths.folds import Split, inner_folds
from conv_assets.maths.local import best_constant, fit_grid, reads_presence
from conv_assets.maths.pooled import OwnPart
from conv_assets.maths.tuning import TuningSample, tune
from conv_assets.study.cohorts import ALL, Cohort

YOUNG = 30
"""The x of the paper's Table 2."""
SEED_SIZES = (0, 3, 10, YOUNG, 100, 300, 1000, ALL)
POOLED_SIZES = {"merge": SEED_SIZES, "interaction": (0, YOUNG, ALL), "global_local": (YOUNG,)}
_TOLERANCE = 1e-4


class TrialKey(NamedTuple):
    """Identifies what a tally measured.

    Attributes:
        campaign_id: The campaign whose test users were scored.
        model: A pooled model, "offset" or a local algorithm.
        x: The most converters of that campaign that the model learned from.
        lane: The position of a local algorithm's constant in its grid. None is the tuned one.
    """

    campaign_id: str
    model: str
    x: int
    lane: int | None = None


Tallies = Iterator[tuple[TrialKey, int, np.ndarray]]
"""Each with its draw."""


def _local(
    algorithm: str, matrix: sparse.csr_array, split: Split, fold: int, test: sparse.csr_array
) -> tuple[np.ndarray, int]:
    """Return the test rows' scores under each constant, and the position of the one that the training folds prefer."""
    usable = split.training(fold)
    aucs = []
    as_input = presence if reads_presence(algorithm) else lambda rows: rows
    for training_fold, validation_fold in inner_folds(fold):
        scores = as_input(matrix) @ fit_grid(
            algorithm, matrix, split.labels, usable & (split.folds == training_fold)
        )
        pairs = split.pairs(usable & (split.folds == validation_fold))
        aucs.append([pairs.auc(lane) for lane in scores.T])
    best = best_constant(np.mean(np.nan_to_num(aucs, nan=0.5), axis=0))
    return as_input(test) @ fit_grid(algorithm, matrix, split.labels, usable), best


def local_trials(algorithms: Sequence[str], main: str, draws: int, cohort: Cohort, fold: int) -> Tallies:
    """Fit every algorithm and constant on the whole seed set, and `main` at every x, and test them on `fold`."""
    test, held_out = cohort.test(fold)
    for draw in range(draws):
        rows, split = cohort.training(fold, draw)
        for algorithm in dict.fromkeys([main, *algorithms]):
            whole, tuned = _local(algorithm, rows.sparse, split, fold, test.sparse)
            for lane, scores in enumerate(whole.T):
                yield TrialKey(cohort.id, algorithm, ALL, lane), draw, held_out.tally(scores)
            for x in SEED_SIZES if algorithm == main else [ALL]:
                scores, best = whole, tuned
                if x < split.labels.sum():
                    scores, best = _local(algorithm, rows.sparse, split.capped(x), fold, test.sparse)
                yield TrialKey(cohort.id, algorithm, x), draw, held_out.tally(scores[:, best])


def _scales_without(family: Family, cohorts: list[Cohort], batch: list[int], fold: int) -> dict[str, Scales]:
    """Tune each pooled model on the campaigns outside the batch, which is fair at every x.

    The campaigns of the batch get the typical scale for their own weights.
    """
    others = [position for position in range(len(cohorts)) if position not in batch]
    splits = [cohorts[position].split for position in others]
    chosen = [np.flatnonzero(split.for_scales(split.tuning(fold))) for split in splits]
    design = Design.of(
        [cohorts[position].rows.take(rows) for position, rows in zip(others, chosen, strict=True)]
    )
    sample = TuningSample(fold, design, list(map(Split.take, splits, chosen)))
    scales = {}
    for model in PARTS:
        tuned = tune(replace(family, metadata=family.metadata[others]), model, sample)
        by_campaign = np.zeros(len(cohorts))
        by_campaign[others] = tuned.by_campaign
        scales[model] = replace(tuned, by_campaign=by_campaign)
    return scales


def _offset(
    family: Family, scales: Scales, base: np.ndarray, rows: Rows, split: Split, fold: int
) -> np.ndarray:
    """Return the weights of the offset model: the global weights `base`, and β_c fitted on top of them afterwards."""
    own_part = OwnPart(family, rows, split)
    scale = scales.by_group[OWN]
    offset = rows.scores(base)
    shift, _ = own_part.tune(offset, scale, fold)
    return base + own_part.fit(offset, scale + shift, split.training(fold))


def pooled_trials(family: Family, draws: int, cohorts: list[Cohort], batch: list[int], fold: int) -> Tallies:
    """Fit the pooled models at each of their sizes, and test them on `fold`.

    The cohorts at the positions in `batch` are capped at x and tested. The others keep their data.
    """
    scales = _scales_without(family, cohorts, batch, fold)
    tests = {position: cohorts[position].test(fold) for position in batch}

    def result(
        position: int, model: str, x: int, draw: int, weights: np.ndarray
    ) -> tuple[TrialKey, int, np.ndarray]:
        test, held_out = tests[position]
        return (
            TrialKey(cohorts[position].id, model, x),
            draw,
            held_out.tally(test.scores(cohorts[position].view.without_strata(weights))),
        )

    for draw in range(draws):
        rows, splits = zip(*(cohort.training(fold, draw) for cohort in cohorts), strict=True)
        design = Design.of(rows)
        most_converters = max(splits[position].labels.sum() for position in batch)
        for model, sizes in POOLED_SIZES.items():
            start = None
            fitted_x = -1
            for x in sizes:
                capped = [
                    split.capped(x) if position in batch else split for position, split in enumerate(splits)
                ]
                if (
                    fitted_x < most_converters
                ):  # else the last fit's cap took every converter, and a higher one changes nothing
                    # A campaign without converters is absent: its non-converters would still sway the filter.
                    training = [split.training(fold) & (split.max_positives != 0) for split in capped]
                    objective = family.objective(model, design, scales[model], np.concatenate(training))
                    theta, fitted_x = family.solve(objective, start, _TOLERANCE).theta, x
                    start = theta if model == "merge" else None  # the filter moves the others' columns
                for position in batch:
                    base = objective.global_part(theta).weights(family.metadata[position])
                    yield result(
                        position, model, x, draw, base + objective.own_matrix(theta)[[position]].toarray()[0]
                    )
                    if model == "interaction" and x == YOUNG:
                        weights = _offset(family, scales[model], base, rows[position], capped[position], fold)
                        yield result(position, "offset", x, draw, weights)
