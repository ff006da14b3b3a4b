"""How many of a campaign's users will convert in the coming days, forecast from its recent pace."""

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
    """`periods` has a row for each cut-off `day`: its `end`, and the `days`, `users` and `converters` observed."""

    periods: pd.DataFrame

    def before(self, day: int) -> "Pace":
        return Pace(self.periods[self.periods["end"] <= day])

    def while_converting(self) -> "Pace":
        """Up to the last period with a converter."""
        return self.before(self.periods.loc[self.periods["converters"] > 0, "end"].to_numpy().max(initial=0))

    def daily(self, typical: float) -> float:
        """Conversions per user and day. Recent weeks count most, and a thin record leans on the typical campaign.

        It never leans down: beside a slow typical campaign, no number of converters would be believed.
        """
        end, users, converters, days = _columns(self.periods, "end", "users", "converters", "days")
        recency = np.exp2((end - end.max(initial=0)) / _HALF_LIFE_DAYS)
        hazards = -np.log1p(-converters / (users + 1))
        converters, days = recency @ (hazards * users), recency @ (users * days)
        typical = max(typical, converters / max(days, 1))
        return float((converters + _PRIOR_CONVERTERS) / (days + _PRIOR_CONVERTERS / typical))

    def overlap(self, longer: pd.DataFrame) -> float:
        """The converters of a longer period, if one is given, over what its weeks would suggest apart.

        It is below 1 because the same users buy in several weeks, and because newcomers cannot be listed in advance.
        """
        if longer.empty:
            return 1.0
        whole = longer.iloc[0]
        weeks = np.array(_columns(self.periods, "day", "end", "users", "converters"))
        day, end, users, converters = weeks[:, (whole["day"] <= weeks[0]) & (weeks[0] < whole["end"])]
        inside = (np.minimum(end, whole["end"]) - day) / (end - day)
        apart = whole["users"] * (1 - np.prod((1 - converters / users.clip(1)) ** inside))
        return float((whole["converters"] + _TRUSTED_CONVERTERS) / (apart + _TRUSTED_CONVERTERS))

    def rate(self, days: float, typical: float, overlap: float) -> float:
        """The share of today's users who convert within so many days."""
        return float(np.clip(-np.expm1(-self.daily(typical) * days) * overlap, 1e-9, 0.99))
