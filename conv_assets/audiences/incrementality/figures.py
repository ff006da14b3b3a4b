"""The figures in one row of `incrementality.csv`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conv_assets.audiences.incrementality.trials import Trial, positions
from conv_assets.audiences.incrementality.verdicts import judge
from conv_assets.maths.experiment import Effect
from conv_assets.project.basics.days import day_date

WEEK = 7
_MEASURES = {"added_conversions": "count", "added_revenue": "value"}
ESTIMATES = [name + end for name in _MEASURES for end in ("", "_low", "_high")]


class _Measure:
    """An effect that is summed over trials. The terms of a user who is in several are not independent."""

    def __init__(self, users: int) -> None:
        self.effects, self.terms, self.squares = list[Effect](), np.zeros(users), 0.0

    def add(self, places: np.ndarray, effect: Effect, terms: np.ndarray) -> None:
        self.effects.append(effect)
        self.terms[places] += terms
        self.squares += terms @ terms

    def total(self) -> Effect:
        return Effect.total(self.effects, float(self.terms @ self.terms - self.squares))


@dataclass
class Figures:
    """Of one trial, or of the sum of several."""

    compared_with: str
    horizon_days: int
    users: np.ndarray
    """All who may take part, ascending."""

    def __post_init__(self) -> None:
        self._measures = {field: _Measure(len(self.users)) for field in _MEASURES.values()}
        self._treated, self._held = np.zeros((2, len(self.users)), bool)
        self._days, self._sums = list[int](), np.zeros(5)

    def add(self, trial: Trial, conversions: np.ndarray) -> "Figures":
        places, treated = positions(trial.users, self.users), ~trial.held
        outcomes = {field: trial.outcomes(conversions, field) for field in self._measures}
        for field, measure in self._measures.items():
            measure.add(places, *trial.effect(outcomes[field]))
        self._treated[places[treated]], self._held[places[trial.held]] = True, True
        self._days += [int(trial.first.min()), int(trial.end.max())]
        of_treated = treated, trial.days, trial.odds, trial.scores * trial.days / self.horizon_days
        self._sums += [outcomes["count"][trial.held].sum(), *(each[treated].sum() for each in of_treated)]
        return self

    def row(self) -> dict[str, Any] | None:
        """None if no user has been followed for a day."""
        control_conversions, places, days, odds, expected = self._sums
        if not days:
            return None
        conversions, revenue = (measure.total() for measure in self._measures.values())
        verdict, weeks = judge(conversions, Effect.expected(expected, odds / places), days / places / WEEK)
        estimates = [conversions.added, *conversions.interval, revenue.added if revenue.size else np.nan]
        return dict(zip(ESTIMATES, [*estimates, *revenue.interval], strict=True)) | {
            "verdict": verdict,
            "compared_with": self.compared_with,
            "since": day_date(min(self._days)),
            "weeks": (max(self._days) - min(self._days)) / WEEK,
            "users": np.count_nonzero(self._treated),
            "control_users": np.count_nonzero(self._held),
            "conversions": round(conversions.treated_total),
            "control_conversions": round(control_conversions),
            "weeks_to_tell": weeks,
        }
