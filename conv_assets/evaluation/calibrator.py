"""From one campaign's scores to the probability of converting within the horizon.

The slope comes from examples that the fit did not learn from. The level comes from the asset `forecast`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conv_assets.evaluation.calibration_sample import CalibrationSample
from conv_assets.evaluation.forecast import Level
from conv_assets.maths.calibration import fit_intercept, fit_slope, standardiser
from conv_assets.maths.folds import EARLY, FINAL, FOLDS
from conv_assets.project.basics.lazy import lazy
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import ExampleScores

_FEWEST_NEGATIVES = 10
_PLAIN_SLOPE = 0.5
"""The slope expected of standardised scores that are not log-odds."""


@dataclass(frozen=True)
class Calibrator:
    """Calibrates any model of the campaign that has this seed set, so that its scores average the `level`."""

    sample: CalibrationSample
    seed_set: SeedSet
    level: Level

    @lazy
    def _is_listable(self) -> np.ndarray:
        """Which of the sampled users may be listed. All count if none may."""
        is_listable = ~np.isin(self.sample.draws, self.seed_set.excluded_draws())
        return is_listable if is_listable.any() else np.ones_like(is_listable)

    @lazy
    def _can_fit_slope(self) -> bool:
        """Whether enough non-converters lie outside every fold to fit a slope on."""
        split = self.seed_set.reported.split
        return all(
            (~split.labels & (split.folds != fold)).sum() >= _FEWEST_NEGATIVES for fold in range(FOLDS)
        )

    def _standardised(self, scores: ExampleScores) -> tuple[np.ndarray, np.ndarray]:
        """Return the reported examples' standardised held-out scores, and the standard deviation of each fit."""
        split = self.seed_set.split
        later = self.seed_set.later.split
        mean, deviation = standardiser(scores.training[~split.labels].astype(float))
        if self.seed_set.tested_on == "later_days":
            return (scores.later - scores.later[~later.labels].mean()) / deviation[EARLY], deviation
        return split.held_out((scores.training - mean) / deviation), deviation

    @staticmethod
    def _expected_slope(scores: ExampleScores, deviation: float) -> float:
        return max(deviation, 0.02) if scores.are_log_odds else _PLAIN_SLOPE

    def line(self, scores: ExampleScores, sampled: np.ndarray) -> tuple[float, float]:
        """Return the slope and intercept that turn the final fit's scores into log-odds.

        Args:
            scores: The model's scores of the campaign's examples.
            sampled: The final fit's scores of the `sample`.
        """
        sampled, weights = sampled[self._is_listable], self.sample.weights[self._is_listable]
        if not len(sampled):
            sampled, weights = np.zeros(1), np.ones(1)
        if self._can_fit_slope:
            held_out, deviations = self._standardised(scores)
            deviation = deviations[FINAL]
            slope = fit_slope(
                held_out, self.seed_set.reported.split.labels, self._expected_slope(scores, deviation)
            )
        else:
            deviation = np.sqrt(np.cov(sampled, aweights=weights, ddof=0))
            slope = self._expected_slope(scores, float(deviation))
        slope = float(slope / deviation) if deviation > 1e-6 else 1.0
        return slope, fit_intercept(slope * sampled, weights, self.level.rate)

    def held_out(self, scores: ExampleScores) -> np.ndarray:
        """Return the reported examples' probabilities, or NaN if there are too few.

        Each fold's slope comes from the other folds. So does its level, unless the test is on later days: then the
        level is the one that would have been forecast on the test day.
        """
        reported = self.seed_set.reported
        split = reported.split
        weights = reported.examples()["weight"].to_numpy()
        probabilities = np.full(len(weights), np.nan)
        if not self._can_fit_slope:
            return probabilities
        held_out, deviations = self._standardised(scores)
        forecast = None if reported is self.seed_set else self.level.test_rate
        for fold in range(FOLDS):
            inside = split.folds == fold
            if forecast is None:
                fit = fold
                rate = (split.labels[~inside].sum() + 0.5) / (weights[~inside].sum() + 1)
            else:
                fit = EARLY
                rate = forecast
            slope = fit_slope(
                held_out[~inside], split.labels[~inside], self._expected_slope(scores, deviations[fit])
            )
            intercept = fit_intercept(slope * held_out[~inside], weights[~inside], rate)
            probabilities[inside] = expit(slope * held_out[inside] + intercept)
        return probabilities
