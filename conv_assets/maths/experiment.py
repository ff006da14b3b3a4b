"""What a treatment added in a randomised experiment, with an interval that may be read again and again.

Each user is treated or held back, with known odds. With outcomes y, and predictions m made from what was known before
the assignment, the amount added among the treated is estimated as

    Σ_treated (y − m) − Σ_held odds · (y − m).

The predictions remove noise and add no bias, since both groups get them by one rule (regression adjustment).

The interval is a confidence sequence: the chance that it ever misses the truth, however often it is read, is at most
5%. It uses Robbins' normal mixture boundary on an estimated variance, so the guarantee is asymptotic. Conversions are
rare, and a group that by luck has few of them also seems to have little variance. So, as in Wilson's interval, each end
uses the variance that there would be if the truth lay at that end.
"""

from dataclasses import astuple, dataclass, replace
from math import log, sqrt

import numpy as np

ERROR_RATE = 0.05
_MIXTURE_EVENTS = 5.0
"""The boundary is tightest at about eight times this many events in the smaller group, and flat around there."""
_LONGEST_GROWTH = 1e9


def critical_value(events: float) -> float:
    """Return the interval's half-width in standard errors: 3.0 at its least, where a single look would need 1.96.

    With t = (events + 1) / 5 and α = `ERROR_RATE`, it is √((1 + 1/t) · log((1 + t) / α²)). See `Effect.events`.
    """
    time = (events + 1) / _MIXTURE_EVENTS
    return sqrt((1 + 1 / time) * log((1 + time) / ERROR_RATE**2))


@dataclass(frozen=True)
class Effect:
    """Sums over the users of an experiment, from which the estimate and its interval follow.

    Attributes:
        added: The estimate of what the treatment added among the treated, in the outcome's unit.
        variance: The variance of `added`.
        treated_total: Σy over the treated.
        events: The users with an outcome that the smaller group would have, if the treatment did nothing.
        size: Σ|y|. With the next two, it gives the variance that one more unit of outcome would bring.
        squares: Σ(y − m)².
        weighted_squares: Σ odds · (y − m)².
    """

    added: float
    variance: float
    treated_total: float
    events: float
    size: float
    squares: float
    weighted_squares: float

    @staticmethod
    def estimate(
        outcomes: np.ndarray, held: np.ndarray, odds: np.ndarray, covariates: np.ndarray
    ) -> tuple["Effect", np.ndarray]:
        """Estimate the effect, with m from a least-squares fit of the outcomes to the covariates.

        Args:
            outcomes: (users,). Such as conversions or revenue since the assignment.
            held: (users,). Whether the user was held back.
            odds: (users,). The user's chance of being treated, over that of being held back.
            covariates: (users, covariates), known before the assignment. A constant is added.

        Returns:
            The effect, and each user's term in `added`, (users,).
        """
        design = np.column_stack([np.ones(len(outcomes)), covariates])
        residuals = outcomes - design @ np.linalg.lstsq(design, outcomes)[0]
        terms = np.where(held, -odds, 1) * residuals
        effect = Effect(
            added=terms.sum(),
            variance=terms @ terms,
            treated_total=outcomes[~held].sum(),
            events=(np.minimum(odds, 1) / (1 + odds))[outcomes != 0].sum(),
            size=np.abs(outcomes).sum(),
            squares=residuals @ residuals,
            weighted_squares=odds @ residuals**2,
        )
        # A small control group seldom holds one of the largest outcomes, so both groups say how large those get.
        unseen = effect._slopes[0] * effect.baseline - terms[held] @ terms[held]
        return replace(effect, variance=effect.variance + max(unseen, 0)), terms

    @staticmethod
    def expected(count: float, odds: float) -> "Effect":
        """Return what a treatment without effect would give at these odds, if the treated have `count` conversions."""
        return Effect(
            added=0,
            variance=count * (1 + odds),
            treated_total=count,
            events=count / max(odds, 1),
            size=count,
            squares=count,
            weighted_squares=count * odds,
        )

    @staticmethod
    def total(effects: list["Effect"], covariance: float) -> "Effect":
        """Add up experiments. `covariance` is what the users whom they share add to the variance of the sum."""
        summed = Effect(*np.sum([astuple(effect) for effect in effects], axis=0))
        return replace(summed, variance=max(summed.variance + covariance, 0))

    @property
    def baseline(self) -> float:
        """What the treated would have come to without the treatment."""
        return self.treated_total - self.added

    @property
    def _slopes(self) -> tuple[float, float]:
        """By how much the variance grows for each unit that the truth lies below the estimate, and above it."""
        return (self.weighted_squares / self.size, self.squares / self.size) if self.size else (0, 0)

    def _margins(self, growth: float = 1) -> tuple[float, float]:
        """Return the interval's reach below and above the estimate, with `growth` times today's data.

        Each is the positive root d of d² = c² (variance + slope · d), c being the critical value.
        """
        square = critical_value(self.events * growth) ** 2
        below, above = (
            square * slope / 2 + sqrt((square * slope / 2) ** 2 + square * self.variance * growth)
            for slope in self._slopes
        )
        return below, above

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and upper end of the confidence sequence for `added`. Both are NaN until a user has an outcome."""
        below, above = self._margins() if self.size else (np.nan, np.nan)
        return self.added - below, self.added + above

    def growth_to_show(self, added: float) -> float:
        """Return how many times today's data it takes for the interval to exclude 0.

        `added` is the supposed effect on today's data, and grows with the data. The result is at least 1, or NaN if
        no amount of data would do.
        """
        from scipy.optimize import brentq  # slow to import, and only a run with an experiment comes here

        def gap(log_growth: float) -> float:
            growth = np.exp(log_growth)
            below, above = self._margins(growth)
            return abs(added) * growth - (above if added < 0 else below)

        if not added or gap(log(_LONGEST_GROWTH)) <= 0:
            return np.nan
        return 1.0 if gap(0) >= 0 else float(np.exp(brentq(gap, 0, log(_LONGEST_GROWTH))))
