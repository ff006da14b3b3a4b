"""Forecasting the share of a campaign's users who will convert in the coming days, from its recent rate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_HALF_LIFE_DAYS = 14
_PRIOR_CONVERTERS = 0.5
_TRUSTED_CONVERTERS = 10


def _columns(periods: pd.DataFrame, *names: str) -> list[np.ndarray]:
    return [periods[name].to_numpy() for name in names]


@dataclass(frozen=True)
class Pace:
    """A campaign's record of conversions over time.

    Attributes:
        periods: A row for each cut-off `day`, with the period's `end`, and the `days`, `users` and `converters`
            observed in it.
    """

    periods: pd.DataFrame

    def before(self, day: int) -> "Pace":
        """Keep the periods that had ended by `day`."""
        return Pace(self.periods[self.periods["end"] <= day])

    def while_converting(self) -> "Pace":
        """Keep the periods up to the last one with a converter."""
        return self.before(self.periods.loc[self.periods["converters"] > 0, "end"].to_numpy().max(initial=0))

    def daily(self, typical: float) -> float:
        """Estimate the conversions per user and day. A period's weight halves every two weeks back.

        A thin record is drawn toward `typical`, the same rate of a typical campaign. It is never drawn down: beside
        a slow typical campaign, no number of converters would be believed.
        """
        end, users, converters, days = _columns(self.periods, "end", "users", "converters", "days")
        recency = np.exp2((end - end.max(initial=0)) / _HALF_LIFE_DAYS)
        hazards = -np.log1p(-converters / (users + 1))
        conversions = recency @ (hazards * users)
        user_days = recency @ (users * days)
        typical = max(typical, conversions / max(user_days, 1))
        return float((conversions + _PRIOR_CONVERTERS) / (user_days + _PRIOR_CONVERTERS / typical))

    def overlap(self, longer: pd.DataFrame) -> float:
        """Return the converters of a longer period, over the number that independent weeks would give.

        It is below 1 because the same users buy in several weeks, and because newcomers cannot be listed in advance.
        `longer` has the columns of `periods`, and only its first row is read. Without a row the result is 1.
        """
        if longer.empty:
            return 1.0
        whole = longer.iloc[0]
        weeks = np.array(_columns(self.periods, "day", "end", "users", "converters"))
        day, end, users, converters = weeks[:, (whole["day"] <= weeks[0]) & (weeks[0] < whole["end"])]
        share_inside = (np.minimum(end, whole["end"]) - day) / (end - day)
        if_independent = whole["users"] * (1 - np.prod((1 - converters / users.clip(1)) ** share_inside))
        return float((whole["converters"] + _TRUSTED_CONVERTERS) / (if_independent + _TRUSTED_CONVERTERS))

    def rate(self, days: float, typical: float, overlap: float) -> float:
        """Forecast the share of today's users who convert within `days`: (1 − exp(−daily · days)) · overlap.

        `typical` is the argument of `daily`, and `overlap` the result of the method of that name.
        """
        return float(np.clip(-np.expm1(-self.daily(typical) * days) * overlap, 1e-9, 0.99))
