"""Says how long an experiment will need when it begins, before there is any outcome to judge by."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.added import COLUMNS, Row
from conv_assets.audiences.incrementality.figures import WEEK
from conv_assets.audiences.incrementality.record import CONTROL, HOLDOUT
from conv_assets.audiences.incrementality.verdicts import (
    LARGE_LIFT,
    NO_CONTROL,
    SMALL_LIFT,
    TOO_EARLY,
    opening_summary,
)
from conv_assets.maths.experiment import Effect


@dataclass(frozen=True)
class Plan:
    """An experiment that begins with today's audiences.

    Attributes:
        compared_with: The group that it holds back: `control` or `holdout`.
        first_week: What its first week should give if the ads do nothing.
    """

    compared_with: str
    first_week: Effect

    @staticmethod
    def of(audiences: Sequence[AudienceFacts], compared_with: str) -> "Plan | None":
        """Return the plan for these audiences together, or None if none of them holds back such a group."""
        effects = []
        for audience in audiences:
            share = audience.holdout_share if compared_with == HOLDOUT else audience.control_share
            if share and audience.horizon_days and audience.expected_conversions:
                weekly_conversions = audience.expected_conversions * WEEK / audience.horizon_days
                effects.append(Effect.expected(weekly_conversions, odds=(1 - share) / share))
        return Plan(compared_with, Effect.total(effects, covariance=0)) if effects else None

    def weeks_to_show(self, lift: float) -> float:
        """Return how many weeks it takes to show that the ads add this share of what would happen anyway."""
        weeks = self.first_week.growth_to_show(lift * self.first_week.baseline)
        return np.inf if np.isnan(weeks) else ceil(weeks)

    def cells(self) -> Row:
        """Return its cells in a row of `incrementality.csv`."""
        weeks_if_small = self.weeks_to_show(SMALL_LIFT)
        return {
            "verdict": TOO_EARLY,
            "compared_with": self.compared_with,
            "weeks": 0.0,
            "weeks_to_tell": weeks_if_small if np.isfinite(weeks_if_small) else np.nan,
            "summary": opening_summary(self.compared_with, weeks_if_small, self.weeks_to_show(LARGE_LIFT)),
        }


def with_plans(added: pd.DataFrame, audiences: Sequence[AudienceFacts]) -> pd.DataFrame:
    """Return `added_table`'s rows, with a plan for each experiment that today's audiences begin.

    As in the measured rows, a campaign is compared with its control group first, and the total with the holdout.
    """
    plans: dict[str | None, Plan | None] = {None: Plan.of(audiences, HOLDOUT) or Plan.of(audiences, CONTROL)}
    for audience in audiences:
        plans[audience.campaign_id] = Plan.of([audience], CONTROL) or Plan.of([audience], HOLDOUT)
    rows = {
        row["campaign_id"] if row["scope"] == "campaign" else None: row for row in added.to_dict("records")
    }
    for campaign_id, plan in plans.items():
        is_unmeasured = campaign_id not in rows or rows[campaign_id]["verdict"] == NO_CONTROL
        if plan and is_unmeasured:
            scope = "total" if campaign_id is None else "campaign"
            rows[campaign_id] = {"scope": scope, "campaign_id": campaign_id, **plan.cells()}
    total_first = sorted(rows, key=lambda campaign_id: campaign_id or "")
    return pd.DataFrame([rows[campaign_id] for campaign_id in total_first], columns=COLUMNS)
