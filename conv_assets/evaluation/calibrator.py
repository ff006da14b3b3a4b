"""From one campaign's scores to the probability of converting within the horizon.

The slope comes from examples that the fit did not learn from. The level comes from the campaign's recent pace.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conv_assets.maths.calibration import fit_intercept, fit_slope, standardiser
from conv_assets.maths.folds import EARLY, FINAL, FOLDS
from conv_assets.maths.pace import Pace
from conv_assets.project.basics.lazy import lazy
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import ExampleScores
from conv_assets.training.pooled import Pooled

_FEWEST_NEGATIVES = 10
_PLAIN_SLOPE = 0.5
"""The slope expected of standardised scores that are not log-odds."""


@dataclass(frozen=True)
class Calibrator:
    pooled: Pooled
    seed_set: SeedSet
    horizon_days: int

    @lazy
    def _pace(self) -> Pace:
        return Pace(self.seed_set.periods())

    @lazy
    def _overlap(self) -> float:
        return self._pace.overlap(self.seed_set.later.periods())

    @lazy
    def rate(self) -> float:
        """The forecast share of the users who may be listed that convert within the horizon."""
        return self._pace.rate(self.horizon_days, self.pooled.facts.typical_pace, self._overlap)

    @lazy
    def _listed(self) -> np.ndarray:
        """Which of the reference users may be listed. All count if none may."""
        listed = ~np.isin(self.pooled.reference_draws, self.seed_set.barred())
        return listed | ~listed.any()

    @lazy
    def _usable(self) -> bool:
        split = self.seed_set.reported.split
        return all(
            (~split.labels & (split.folds != fold)).sum() >= _FEWEST_NEGATIVES for fold in range(FOLDS)
        )

    def _held_out(self, scores: ExampleScores) -> tuple[np.ndarray, np.ndarray]:
        """The reported examples' scores in standard deviations, and the deviation of each fit."""
        split, later = self.seed_set.split, self.seed_set.later.split
        mean, deviation = standardiser(scores.training[~split.labels].astype(float))
        if self.seed_set.tested_on == "later_days":
            return (scores.later - scores.later[~later.labels].mean()) / deviation[EARLY], deviation
        return split.held_out((scores.training - mean) / deviation), deviation

    @staticmethod
    def _expected_slope(scores: ExampleScores, deviation: float) -> float:
        return max(deviation, 0.02) if scores.are_log_odds else _PLAIN_SLOPE

    def line(self, scores: ExampleScores, reference: np.ndarray) -> tuple[float, float]:
        """The slope and intercept that turn the final fit's scores into log-odds.

        `reference` has that fit's scores of the pooled fit's reference users.
        """
        reference = reference[self._listed] if len(reference) else np.zeros(1)
        if self._usable:
            held_out, deviations = self._held_out(scores)
            deviation = deviations[FINAL]
            slope = fit_slope(
                held_out, self.seed_set.reported.split.labels, self._expected_slope(scores, deviation)
            )
        else:
            deviation = standardiser(reference)[1]
            slope = self._expected_slope(scores, float(deviation))
        slope = float(slope / deviation) if deviation > 1e-6 else 1.0
        return slope, fit_intercept(slope * reference, np.ones(len(reference)), self.rate)

    def _forecast_on_test_day(self) -> float:
        day, days = (self.seed_set.later.periods()[name].iloc[0] for name in ("day", "days"))
        return self._pace.before(day).rate(days, self.pooled.facts.typical_pace, self._overlap)

    def held_out(self, scores: ExampleScores) -> np.ndarray:
        """The reported examples' probabilities. Each fold's slope comes from the other folds.

        On later days the level is the one that would have been forecast on the test day; else it is the other folds'.
        """
        reported = self.seed_set.reported
        split, weights = reported.split, reported.examples()["weight"].to_numpy()
        probabilities = np.full(len(weights), np.nan)
        if not self._usable:
            return probabilities
        held_out, deviations = self._held_out(scores)
        forecast = None if reported is self.seed_set else self._forecast_on_test_day()
        for fold in range(FOLDS):
            inside, fit = split.folds == fold, fold
            rate = (split.labels[~inside].sum() + 0.5) / (weights[~inside].sum() + 1)
            if forecast is not None:
                fit, rate = EARLY, forecast
            slope = fit_slope(
                held_out[~inside], split.labels[~inside], self._expected_slope(scores, deviations[fit])
            )
            intercept = fit_intercept(slope * held_out[~inside], weights[~inside], rate)
            probabilities[inside] = expit(slope * held_out[inside] + intercept)
        return probabilities
