"""Computes the figures in one row of `incrementality.csv`."""

from typing import Any

import numpy as np

from conv_assets.audiences.incrementality.trials import Trial, positions
from conv_assets.audiences.incrementality.verdicts import judge
from conv_assets.maths.experiment import Effect
from conv_assets.project.basics.days import day_date

WEEK = 7
_MEASURES = {"added_conversions": "count", "added_revenue": "value"}
ESTIMATES = [name + end for name in _MEASURES for end in ("", "_low", "_high")]


class _SummedEffect:
    """An effect that is summed over trials. The terms of a user who is in several are not independent."""

    def __init__(self, users: int) -> None:
        self.effects: list[Effect] = []
        self.terms = np.zeros(users)
        self.squares = 0.0

    def add(self, user_positions: np.ndarray, effect: Effect, terms: np.ndarray) -> None:
        self.effects.append(effect)
        self.terms[user_positions] += terms
        self.squares += terms @ terms

    def total(self) -> Effect:
        return Effect.total(self.effects, float(self.terms @ self.terms - self.squares))


class Figures:
    """Accumulates the effect of one trial, or the sum of the effects of several.

    Args:
        compared_with: The group that the trials hold back: `control` or `holdout`.
        horizon_days: The number of days that the users' scores are for.
        users: The digests of all who may take part, in ascending order.
    """

    def __init__(self, compared_with: str, horizon_days: int, users: np.ndarray) -> None:
        self.compared_with = compared_with
        self.horizon_days = horizon_days
        self.users = users
        self._effects = {field: _SummedEffect(len(users)) for field in _MEASURES.values()}
        self._is_treated = np.zeros(len(users), bool)
        self._is_held = np.zeros(len(users), bool)
        self._boundary_days: list[int] = []
        self._control_conversions = 0.0
        self._treated_sums = np.zeros(4)  # of the treated users' number, days, odds and expected conversions

    def add(self, trial: Trial, conversions: np.ndarray) -> "Figures":
        """Add a trial with the `CONVERSION` records that are credited to it, and return `self`."""
        user_positions = positions(trial.users, self.users)
        is_treated = ~trial.held
        outcomes = {field: trial.outcomes(conversions, field) for field in self._effects}
        for field, effect in self._effects.items():
            effect.add(user_positions, *trial.effect(outcomes[field]))
        self._is_treated[user_positions[is_treated]] = True
        self._is_held[user_positions[trial.held]] = True
        self._boundary_days += [int(trial.first.min()), int(trial.end.max())]
        self._control_conversions += outcomes["count"][trial.held].sum()
        expected = trial.scores * trial.days / self.horizon_days
        self._treated_sums += [
            column[is_treated].sum() for column in (is_treated, trial.days, trial.odds, expected)
        ]
        return self

    def row(self) -> dict[str, Any] | None:
        """Return the cells of the row, or None if no user has been followed for a day."""
        treated, days, odds, expected = self._treated_sums
        if not days:
            return None
        conversions, revenue = self._effects["count"].total(), self._effects["value"].total()
        verdict, weeks_to_tell = judge(
            conversions, Effect.expected(expected, odds / treated), days / treated / WEEK
        )
        added_revenue = revenue.added if revenue.size else np.nan
        estimates = [conversions.added, *conversions.interval, added_revenue, *revenue.interval]
        first_day, end_day = min(self._boundary_days), max(self._boundary_days)
        return dict(zip(ESTIMATES, estimates, strict=True)) | {
            "verdict": verdict,
            "compared_with": self.compared_with,
            "since": day_date(first_day),
            "weeks": (end_day - first_day) / WEEK,
            "users": np.count_nonzero(self._is_treated),
            "control_users": np.count_nonzero(self._is_held),
            "conversions": round(conversions.treated_total),
            "control_conversions": round(self._control_conversions),
            "weeks_to_tell": weeks_to_tell,
        }
