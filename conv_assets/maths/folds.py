"""Which of a campaign's examples each fit may learn from, and which it is judged on.

There are five fits. Fits 0 to 2 leave out that fold of users, and are tuned between the other two. `FINAL` learns
from everything and is served. `EARLY` learns from what was known on the test day, and is judged on the days after.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from conv_assets.maths.ranking import Pairs
from conv_assets.project.basics.lazy import lazy

T = TypeVar("T")

FOLDS = 3
FINAL, EARLY = FOLDS, FOLDS + 1
FITS = range(FOLDS + 2)
_LONGEST_FIRST = (FINAL, EARLY, *range(FOLDS))
_HALF_LIFE_DAYS, _LEAST_WEIGHT = 42, 0.15
_FEWEST_OTHERS, _PLENTY_OTHERS = 600, 6000
_CHECK_CONVERTERS, _TUNING_CONVERTERS = 2000, 1500


def each_fit(run: Callable[[Sequence[int]], Iterable[T]]) -> list[T]:
    """By fit, what `run` yields for it. It is given the fits with the longest first, so that threads end together."""
    found = dict(zip(_LONGEST_FIRST, run(_LONGEST_FIRST), strict=True))
    return [found[fit] for fit in FITS]


def inner_folds(fit: int) -> list[tuple[int, int]]:
    """The (training, validation) folds on which a fit is tuned."""
    a, b = (fold for fold in range(FOLDS) if fold != fit)
    return [(a, b), (b, a)]


@dataclass(frozen=True)
class Split:
    """One value per example. `draws` put the users in the random order in which they are sampled."""

    labels: np.ndarray
    folds: np.ndarray
    periods: np.ndarray
    draws: np.ndarray
    days: np.ndarray
    known_days: np.ndarray
    """The day by whose end the label was known."""
    max_positives: int | None = None
    test_day: int | None = None
    withheld: bool = False
    """Whether the campaign is reported on the days from `test_day` on, which tuning then must not see."""

    def capped(self, max_positives: int | None) -> "Split":
        return replace(self, max_positives=max_positives)

    def take(self, rows: np.ndarray) -> "Split":
        columns = self.labels, self.folds, self.periods, self.draws, self.days, self.known_days
        labels, folds, periods, draws, days, known_days = (column[rows] for column in columns)
        return Split(
            labels, folds, periods, draws, days, known_days, self.max_positives, self.test_day, self.withheld
        )

    def sample(self, among: np.ndarray, most: int | None) -> np.ndarray:
        """The first `most` of the marked rows, in the order of the draws."""
        rows = np.flatnonzero(among)
        if most is None or most >= len(rows):
            return among
        chosen = np.zeros_like(among)
        chosen[rows[np.argsort(self.draws[rows], kind="stable")[:most]]] = True
        return chosen

    @property
    def early(self) -> np.ndarray:
        return self.known_days < (self.test_day or 0)

    def training(self, fit: int) -> np.ndarray:
        """The fit's rows. Where later days are reported on, the folds' fits are only a check, and take fewer."""
        inside = self.early if fit == EARLY else self.folds != fit
        inside = inside & self._for_checks if self.withheld and fit < FOLDS else inside
        return inside & ~self.labels | self.sample(inside & self.labels, self.max_positives)

    def thin(self, among: np.ndarray, converters: int | None, others: Callable[[int], int]) -> np.ndarray:
        """Of the marked rows: up to so many converters, and as many `others` as the number of those calls for."""
        kept = self.sample(among & self.labels, converters)
        return kept | self.sample(among & ~self.labels, others(int(kept.sum())))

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
        """Enough of the marked rows to tune on. Prior scales hardly depend on the number of non-converters."""
        return self.thin(among, _TUNING_CONVERTERS, lambda count: 200 + min(3 * count, 2000))

    def tuning(self, fit: int) -> np.ndarray:
        """The fit's training rows, without those of the days that are reported on."""
        return self.training(fit) & self.early if self.withheld else self.training(fit)

    def recency(self) -> np.ndarray:
        """Row weights that halve every six weeks back from the latest example, but never forget."""
        return np.maximum(np.exp2((self.days - self.days.max(initial=0)) / _HALF_LIFE_DAYS), _LEAST_WEIGHT)

    def offsets(self, among: np.ndarray | bool = True) -> np.ndarray:
        """The log-odds of each row's period among the marked rows: what is known before any profile is read."""
        converters, others = (
            np.bincount(self.periods, side & among)[self.periods] for side in (self.labels, ~self.labels)
        )
        return np.log((converters + 0.1) / (others + 0.1))

    def pairs(self, wanted: np.ndarray | None = None) -> Pairs:
        """Users are compared within one fold and one period, so neither dates nor exposure can earn AUC."""
        return self._all_pairs if wanted is None else self._pairs(wanted)

    def _pairs(self, wanted: np.ndarray | None = None) -> Pairs:
        return Pairs(self.labels, self.periods * FOLDS + self.folds, wanted, self.draws)

    @lazy
    def _all_pairs(self) -> Pairs:
        return self._pairs()

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """From (examples, fits), each example's score by the fit that never saw it."""
        return scores[np.arange(len(scores)), self.folds]
