"""Which of a campaign's examples each fit may learn from, and which it is judged on.

There are five fits. Fits 0 to 2 leave out that fold of users, and are tuned between the other two. `FINAL` learns
from everything and is served. `EARLY` learns from what was known on the test day, and is judged on the days after.
The folds' fits are made only where they are reported on: see `Split.fits`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from conv_assets.maths.ranking import Pairs
from conv_assets.project.basics.lazy import lazy

T = TypeVar("T")

FOLDS = 3
FINAL = FOLDS
EARLY = FOLDS + 1
FITS = range(FOLDS + 2)
_LONGEST_FIRST = (FINAL, EARLY, *range(FOLDS))
_HALF_LIFE_DAYS = 42
_LEAST_WEIGHT = 0.15
_FEWEST_OTHERS = 600
_PLENTY_OTHERS = 6000
_CHECK_CONVERTERS = 2000
_TUNING_CONVERTERS = 1500


def map_fits(run: Callable[[Sequence[int]], Iterable[T]], fits: Sequence[int], blank: T) -> list[T]:
    """Call `run` with the numbers of `fits`, and return what it yields for each, in the order of `FITS`.

    `run` is given the longest fits first, so that parallel threads end together. A fit that is not made has `blank`.
    """
    ordered = [fit for fit in _LONGEST_FIRST if fit in fits]
    results = dict(zip(ordered, run(ordered), strict=True))
    return [results.get(fit, blank) for fit in FITS]


def score_columns(scores_by_fit: Mapping[int, np.ndarray]) -> np.ndarray:
    """Lay out some fits' scores as (examples, `FITS`). The column of a fit that was not made is NaN."""
    not_made = np.full_like(scores_by_fit[FINAL], np.nan)
    return np.column_stack([scores_by_fit.get(fit, not_made) for fit in FITS])


def inner_folds(fit: int) -> list[tuple[int, int]]:
    """Return the two (training, validation) pairs of folds on which one of the fits 0 to 2 is tuned."""
    first, second = (fold for fold in range(FOLDS) if fold != fit)
    return [(first, second), (second, first)]


@dataclass(frozen=True)
class Split:
    """One campaign's examples without their features: all that decides which fit may see which.

    The methods take and return sets of rows as boolean masks, (examples,).

    Attributes:
        labels: (examples,) booleans, true for a converter.
        folds: (examples,). The fold of the example's user, from 0 to 2.
        periods: (examples,). Numbered from 0. Only examples of one period are compared.
        draws: (examples,). A random number for each user. Samples take the lowest first.
        days: (examples,). The cut-off day.
        known_days: (examples,). The day by whose end the label was known.
        max_positives: The most converters that a fit may learn from. None is no limit.
        test_day: The early fit learns from the labels known before this day.
        withheld: Whether the campaign is reported on the days from `test_day` on, which tuning then must not see.
    """

    labels: np.ndarray
    folds: np.ndarray
    periods: np.ndarray
    draws: np.ndarray
    days: np.ndarray
    known_days: np.ndarray
    max_positives: int | None = None
    test_day: int | None = None
    withheld: bool = False

    def capped(self, max_positives: int | None) -> "Split":
        """Return the same examples with another limit on the converters that a fit learns from."""
        return replace(self, max_positives=max_positives)

    def take(self, rows: np.ndarray) -> "Split":
        """Select examples by their positions or by a mask."""
        return replace(
            self,
            labels=self.labels[rows],
            folds=self.folds[rows],
            periods=self.periods[rows],
            draws=self.draws[rows],
            days=self.days[rows],
            known_days=self.known_days[rows],
        )

    def sample(self, among: np.ndarray, most: int | None) -> np.ndarray:
        """Sample up to `most` of the rows `among`, lowest draws first. None takes them all."""
        rows = np.flatnonzero(among)
        if most is None or most >= len(rows):
            return among
        chosen = np.zeros_like(among)
        chosen[rows[np.argsort(self.draws[rows], kind="stable")[:most]]] = True
        return chosen

    @property
    def early(self) -> np.ndarray:
        """The rows whose labels were known before the test day."""
        return self.known_days < (self.test_day or 0)

    def fits(self, all_tests: bool) -> Sequence[int]:
        """Return the fits to make. A campaign that is reported on later days needs those of the folds for no AUC but
        the further tests.
        """
        return FITS if all_tests or not self.withheld else (FINAL, EARLY)

    def training(self, fit: int) -> np.ndarray:
        """Return the rows that a fit learns from.

        Where later days are reported on, the folds' fits are only a check, and take fewer rows.
        """
        inside = self.early if fit == EARLY else self.folds != fit
        if self.withheld and fit < FOLDS:
            inside = inside & self._for_checks
        return (inside & ~self.labels) | self.sample(inside & self.labels, self.max_positives)

    def thin(self, among: np.ndarray, converters: int | None, others: Callable[[int], int]) -> np.ndarray:
        """Sample both classes.

        Args:
            among: The rows to sample from.
            converters: The most converters to keep. None keeps all.
            others: Gives the most non-converters to keep, from the number of converters kept.
        """
        kept_converters = self.sample(among & self.labels, converters)
        return kept_converters | self.sample(among & ~self.labels, others(int(kept_converters.sum())))

    @lazy
    def for_sharing(self) -> np.ndarray:
        """The converters, and enough of the others for shared weights: six for each, or three if that is plenty."""
        everyone = np.ones_like(self.labels)
        return self.thin(
            everyone, None, lambda count: max(min(6 * count, _PLENTY_OTHERS), 3 * count, _FEWEST_OTHERS)
        )

    @lazy
    def _for_checks(self) -> np.ndarray:
        return self.thin(
            np.ones_like(self.labels), _CHECK_CONVERTERS, lambda count: max(3 * count, _FEWEST_OTHERS)
        )

    def for_scales(self, among: np.ndarray) -> np.ndarray:
        """Sample enough of these rows to tune on. Prior scales hardly depend on the number of non-converters."""
        return self.thin(among, _TUNING_CONVERTERS, lambda count: 200 + min(3 * count, 2000))

    def tuning(self, fit: int) -> np.ndarray:
        """Return the fit's training rows, without those of the days that are reported on."""
        return self.training(fit) & self.early if self.withheld else self.training(fit)

    def recency(self) -> np.ndarray:
        """Return row weights that halve every six weeks back from the latest example, down to a floor above zero."""
        return np.maximum(np.exp2((self.days - self.days.max(initial=0)) / _HALF_LIFE_DAYS), _LEAST_WEIGHT)

    def offsets(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Return the log-odds of each row's period among the marked rows: what is known before any profile is read."""
        converters, others = (
            np.bincount(self.periods, side & among)[self.periods] for side in (self.labels, ~self.labels)
        )
        return np.log((converters + 0.1) / (others + 0.1))

    def pairs(self, wanted: np.ndarray | None = None) -> Pairs:
        """Return the pairs on which an AUC is measured, among the `wanted` rows or all.

        Users are compared within one fold and one period, so neither dates nor exposure can earn AUC.
        """
        return self._all_pairs if wanted is None else self._pairs(wanted)

    def _pairs(self, wanted: np.ndarray | None = None) -> Pairs:
        return Pairs(self.labels, self.periods * FOLDS + self.folds, wanted, self.draws)

    @lazy
    def _all_pairs(self) -> Pairs:
        return self._pairs()

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """Pick from `scores`, (examples, fits), each example's score by the fit that left out its fold."""
        return scores[np.arange(len(scores)), self.folds]

    @property
    def has_unseen_score(self) -> np.ndarray:
        """The rows that some reported fit did not learn from: all, or those too late for the early fit."""
        return ~self.early if self.withheld else np.ones_like(self.labels)

    def unseen(self, scores: np.ndarray) -> np.ndarray:
        """Pick from `scores`, (examples, fits), each example's score by that fit. It is NaN if there is none."""
        picked = scores[:, EARLY] if self.withheld else self.held_out(scores)
        return np.where(self.has_unseen_score, picked, np.nan)
