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


class Key(NamedTuple):
    """`model` is a pooled model, `offset` or a local algorithm. `lane` fixes the constant; None tunes it."""

    campaign_id: str
    model: str
    x: int
    lane: int | None = None


Tallies = Iterator[tuple[Key, int, np.ndarray]]
"""Each with its draw."""


def _local(
    algorithm: str, matrix: sparse.csr_array, split: Split, fold: int, test: sparse.csr_array
) -> tuple[np.ndarray, int]:
    """The test rows' scores under each constant, and the constant that the training folds prefer."""
    usable, aucs = split.training(fold), []
    read = presence if reads_presence(algorithm) else lambda rows: rows
    for a, b in inner_folds(fold):
        scores = read(matrix) @ fit_grid(algorithm, matrix, split.labels, usable & (split.folds == a))
        pairs = split.pairs(usable & (split.folds == b))
        aucs.append([pairs.auc(lane) for lane in scores.T])
    best = best_constant(np.mean(np.nan_to_num(aucs, nan=0.5), axis=0))
    return read(test) @ fit_grid(algorithm, matrix, split.labels, usable), best


def local_trials(algorithms: Sequence[str], main: str, draws: int, cohort: Cohort, fold: int) -> Tallies:
    """Every algorithm and constant on the whole seed set, and `main` at every x."""
    test, judge = cohort.test(fold)
    for draw in range(draws):
        rows, split = cohort.training(fold, draw)
        for algorithm in dict.fromkeys([main, *algorithms]):
            whole, tuned = _local(algorithm, rows.sparse, split, fold, test.sparse)
            for lane, scores in enumerate(whole.T):
                yield Key(cohort.id, algorithm, ALL, lane), draw, judge.tally(scores)
            for x in SEED_SIZES if algorithm == main else [ALL]:
                scores, best = whole, tuned
                if x < split.labels.sum():
                    scores, best = _local(algorithm, rows.sparse, split.capped(x), fold, test.sparse)
                yield Key(cohort.id, algorithm, x), draw, judge.tally(scores[:, best])


def _scales_without(family: Family, cohorts: list[Cohort], batch: list[int], fold: int) -> dict[str, Scales]:
    """Tuned on the other campaigns alone, and so fair at every x. The batch gets the typical own scale."""
    others = [c for c in range(len(cohorts)) if c not in batch]
    splits = [cohorts[c].split for c in others]
    chosen = [np.flatnonzero(split.for_scales(split.tuning(fold))) for split in splits]
    design = Design.of([cohorts[c].rows.take(rows) for c, rows in zip(others, chosen, strict=True)])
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
    own, scale, offset = OwnPart(family, rows, split), scales.by_group[OWN], rows.scores(base)
    return base + own.fit(offset, scale + own.tune(offset, scale, fold)[0], split.training(fold))


def pooled_trials(family: Family, draws: int, cohorts: list[Cohort], batch: list[int], fold: int) -> Tallies:
    """The campaigns at the positions in `batch` are capped at x and judged; the others keep their data."""
    scales, tests = _scales_without(family, cohorts, batch, fold), {c: cohorts[c].test(fold) for c in batch}

    def judged(c: int, model: str, x: int, draw: int, weights: np.ndarray) -> tuple[Key, int, np.ndarray]:
        test, judge = tests[c]
        return (
            Key(cohorts[c].id, model, x),
            draw,
            judge.tally(test.scores(cohorts[c].view.without_strata(weights))),
        )

    for draw in range(draws):
        rows, splits = zip(*(cohort.training(fold, draw) for cohort in cohorts), strict=True)
        design, most = Design.of(rows), max(splits[c].labels.sum() for c in batch)
        for model, sizes in POOLED_SIZES.items():
            start, fitted = None, -1
            for x in sizes:
                capped = [split.capped(x) if c in batch else split for c, split in enumerate(splits)]
                if fitted < most:
                    # A campaign without converters is absent: its non-converters would still sway the filter.
                    training = [split.training(fold) & (split.max_positives != 0) for split in capped]
                    objective = family.objective(model, design, scales[model], np.concatenate(training))
                    theta, fitted = family.solve(objective, start, _TOLERANCE).theta, x
                    start = theta if model == "merge" else None  # the filter moves the others' columns
                for c in batch:
                    base = objective.global_part(theta).weights(family.metadata[c])
                    yield judged(c, model, x, draw, base + objective.own_matrix(theta)[[c]].toarray()[0])
                    if model == "interaction" and x == YOUNG:
                        weights = _offset(family, scales[model], base, rows[c], capped[c], fold)
                        yield judged(c, "offset", x, draw, weights)
