"""Reads what the ads added, how past audiences did against their forecasts, and how the audiences overlap."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from typing import Any

import pandas as pd
from pydantic import BaseModel, model_validator
from scipy.special import pdtr

from conv_assets.audiences.facts import OverlapFacts
from conv_assets.audiences.incrementality import read_added, read_promised
from conv_assets.audiences.overlap import read_overlap
from conv_assets.maths.count_interval import count_interval
from conv_assets.project import Scope

OUTCOMES = ("audience_overlap", "incrementality")
"""The stages that `read_outcomes` reads."""
_PARTNERS = 3


class Added(BaseModel):
    """A row of `incrementality.csv`: what the ads added, as measured against a control group."""

    verdict: str
    summary: str
    since: date | None = None
    users: int | None = None
    control_users: int | None = None
    added_revenue: float | None = None
    added_revenue_low: float | None = None
    added_revenue_high: float | None = None


class Kept(StrEnum):
    """Where a result lies against the 80% interval of its forecast."""

    WITHIN = "as forecast"
    ABOVE = "more"
    BELOW = "fewer"

    @staticmethod
    def of(count: int, low: int, high: int) -> "Kept":
        """Return where the count lies. The interval holds both of its ends."""
        if count < low:
            return Kept.BELOW
        return Kept.ABOVE if count > high else Kept.WITHIN


class Promise(BaseModel):
    """A row of `promised.csv`: one week's audience, after `days` of its horizon."""

    as_of: date
    users: int
    horizon_days: int
    days: int
    promised: float
    promised_so_far: float
    promised_low: int
    promised_high: int
    delivered: int
    shown: bool = True

    @model_validator(mode="before")
    @classmethod
    def _with_interval(cls, row: dict[str, Any]) -> dict[str, Any]:
        """Give the row of an earlier release, which has no interval, the usual one."""
        if "promised_low" in row:
            return row
        low, high = count_interval(row["promised_so_far"], None)
        return row | {"promised_low": low, "promised_high": high}

    @property
    def is_over(self) -> bool:
        """Whether its whole horizon has passed."""
        return self.days >= self.horizon_days

    @property
    def kept(self) -> Kept:
        """Where the delivered converters lie against the interval of those due so far."""
        return Kept.of(self.delivered, self.promised_low, self.promised_high)

    @property
    def is_broken(self) -> bool:
        """Whether it was shown, and delivered less than its interval and clearly under half of what was due.

        The last is a one-sided test at 5%.
        """
        is_under_half = pdtr(self.delivered, self.promised_so_far / 2) < 0.05
        return bool(self.shown and self.kept == Kept.BELOW and is_under_half)


@dataclass
class CampaignOutcome:
    """What came of one campaign's audiences."""

    added: Added | None = None
    promises: list[Promise] = field(default_factory=list)
    """Its past audiences' forecasts and results, oldest first."""
    shared_users: int | None = None
    """The number of its members who are in another audience too."""
    partners: dict[str, float] = field(default_factory=dict)
    """By id, the campaigns that hold most of its members, and the share that each holds."""

    @property
    def latest_promise(self) -> Promise | None:
        """Of the audiences that were shown, the latest of those with the largest share of their horizon behind them."""
        shown = [promise for promise in reversed(self.promises) if promise.shown]
        return max(shown, key=lambda promise: promise.days / promise.horizon_days, default=None)


@dataclass
class Outcomes:
    """The outcomes of all campaigns together, and of each by id. What has not been built is left empty."""

    added: Added | None = None
    overlap: OverlapFacts | None = None
    campaigns: defaultdict[str, CampaignOutcome] = field(default_factory=lambda: defaultdict(CampaignOutcome))


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as dictionaries, with None in their empty cells."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def read_outcomes(scope: Scope) -> Outcomes:
    """Read the stored `incrementality` and `audience_overlap`, as far as they have been built."""
    outcomes = Outcomes()
    if scope.store.find("incrementality"):
        for row in records(read_added(scope)):
            owner = outcomes if row["campaign_id"] is None else outcomes.campaigns[row["campaign_id"]]
            owner.added = Added.model_validate(row)
        for row in records(read_promised(scope).query("days > 0")):
            outcomes.campaigns[row["campaign_id"]].promises.append(Promise.model_validate(row))
    if overlap := scope.store.find("audience_overlap"):
        outcomes.overlap = OverlapFacts.of(overlap)
        campaigns, pairs = read_overlap(overlap)
        for row in records(campaigns):
            outcomes.campaigns[row["campaign_id"]].shared_users = row["shared"]
        for row in records(pairs.groupby("campaign_id").head(_PARTNERS)):
            outcomes.campaigns[row["campaign_id"]].partners[row["other_campaign_id"]] = row["share"]
    return outcomes
