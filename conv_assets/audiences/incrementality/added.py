"""The rows of `incrementality.csv`: what each campaign added, and what all added together.

A campaign is compared with its own control group, or else with the holdout. The total is compared with the holdout, on
all conversions. Without one it is the sum of the campaigns that have a control group. Campaigns' conversions of one
user and instant are one order, which the total counts once.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.figures import ESTIMATES, WEEK, Figures
from conv_assets.audiences.incrementality.record import AUDIENCE, CONTROL, HOLDOUT, Record
from conv_assets.audiences.incrementality.trials import Trial, as_conversions, earliest, entries, positions
from conv_assets.audiences.incrementality.verdicts import NO_CONTROL, ONLY_AFTER_ADS, summary

COLUMNS = [
    *("scope", "campaign_id", "verdict", "compared_with", "since", "weeks"),
    *ESTIMATES,
    *("users", "control_users", "conversions", "control_conversions", "weeks_to_tell"),
    *("control_in_other_audiences", "summary"),
]
Row = dict[str, Any]


@dataclass(frozen=True)
class _Campaign:
    """All that is needed of its ledger, which is far larger."""

    first: int
    end: int
    """Its conversions count until its last list has had its horizon. Later days would add only noise."""
    horizon_days: int
    members: np.ndarray
    own: Trial | None
    holdout_entries: np.ndarray
    conversions: np.ndarray

    @staticmethod
    def read(record: Record, campaign_id: str, conversions: np.ndarray, end: int) -> "_Campaign":
        rows, lists = record.assignments(campaign_id), record.lists_of(campaign_id)
        users, days, horizons = (
            rows["user"].to_numpy(),
            lists["as_of"].to_numpy(),
            lists["horizon_days"].to_numpy(),
        )
        end = min(end, (days + horizons.clip(WEEK)).max())
        return _Campaign(
            first=days.min(),
            end=end,
            horizon_days=horizons.max(),
            members=np.unique(users[(rows["group"] == AUDIENCE).to_numpy()]),
            own=Trial.of(entries(rows, users, CONTROL), record.control_shares[campaign_id], end),
            holdout_entries=entries(rows, users, HOLDOUT),
            conversions=conversions,
        )

    def row(self, holdout: Trial | None, listed: np.ndarray) -> Row | None:
        """`listed` ascends, and holds each user once for each campaign that has listed them."""
        if self.own:
            control = self.own.users[self.own.held]
            audiences = np.searchsorted(listed, control, "right") - np.searchsorted(listed, control)
            elsewhere = audiences > (positions(control, self.members) >= 0)
            row = Figures(CONTROL, self.horizon_days, self.own.users).add(self.own, self.conversions).row()
            return row and row | {"control_in_other_audiences": elsewhere.mean()}
        if holdout is None:
            return None
        # Other campaigns' ads may change whom this one lists, so all of the holdout's users are compared.
        entered, scores = self.holdout_entries, np.zeros(len(holdout.users))
        places = positions(entered["user"], holdout.users)
        at_once = (places >= 0) & (entered["day"] == holdout.first[places])
        scores[places[at_once]] = entered["score"][at_once]
        trial = replace(holdout, scores=scores).within(self.first, self.end)
        return Figures(HOLDOUT, self.horizon_days, trial.users).add(trial, self.conversions).row()


def _orders(conversions: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each conversion's order, and for each order the position of its conversion of the lowest rank."""
    order = np.lexsort([rank, conversions["instant"], conversions["user"]])
    is_new, numbers = np.ones(len(order), bool), np.zeros(len(order), int)
    is_new[1:] = (np.diff(conversions["user"][order]) != 0) | (np.diff(conversions["instant"][order]) != 0)
    numbers[order] = is_new.cumsum() - 1
    return numbers, order[is_new]


def _against_holdout(holdout: Trial, campaigns: Collection[_Campaign], horizon_days: int) -> Row | None:
    """An order is worth the most that any campaign says."""
    conversions = np.concatenate([each.conversions[each.conversions["day"] < each.end] for each in campaigns])
    _, dearest = _orders(conversions, -conversions["value"])
    return Figures(HOLDOUT, horizon_days, holdout.users).add(holdout, conversions[dearest]).row()


def _summed(campaigns: Collection[_Campaign], horizon_days: int) -> Row | None:
    """An order goes to the campaigns whose experiment had the user first, in equal shares.

    Whom a later campaign lists may be the result of an earlier one's ads, and so must not bear on the earlier's credit.
    """
    if not (trials := [(each.own, *each.own.counted(each.conversions)) for each in campaigns if each.own]):
        return None
    claims = np.concatenate([counted for _, counted, _ in trials])
    entered = np.concatenate([trial.first[places] for trial, _, places in trials])
    numbers, first = _orders(claims, entered)
    wins = entered == entered[first][numbers]
    for field in ("count", "value"):
        claims[field] *= wins / np.bincount(numbers, wins)[numbers]
    figures = Figures(CONTROL, horizon_days, np.unique(np.concatenate([trial.users for trial, *_ in trials])))
    credited = np.split(claims, np.cumsum([len(counted) for _, counted, _ in trials[:-1]], dtype=int))
    for (trial, *_), own in zip(trials, credited, strict=True):
        figures.add(trial, own)
    return figures.row()


def _rows(record: Record, conversions: pd.DataFrame, end: int, only_after_ads: Collection[str]) -> list[Row]:
    counted, places = as_conversions(conversions), conversions.groupby("campaign_id").indices
    campaigns = {
        id_: _Campaign.read(record, id_, counted[places.get(id_, [])], end) for id_ in record.campaign_ids
    }
    listed = np.sort(np.concatenate([each.members for each in campaigns.values()]))
    entered = earliest(np.concatenate([each.holdout_entries for each in campaigns.values()]))
    holdout = Trial.of(entered, record.holdout_shares, max(each.end for each in campaigns.values()))
    sound = {id_: each for id_, each in campaigns.items() if id_ not in only_after_ads}
    horizon_days = max(each.horizon_days for each in campaigns.values())

    def row(campaign_id: str | None) -> Row | None:
        if not sound or campaign_id in only_after_ads:
            return {"verdict": ONLY_AFTER_ADS}
        if campaign_id is not None:
            return sound[campaign_id].row(holdout, listed)
        if holdout:
            return _against_holdout(holdout, sound.values(), horizon_days)
        return _summed(sound.values(), horizon_days)

    return [
        {"scope": "total" if id_ is None else "campaign", "campaign_id": id_}
        | (row(id_) or {"verdict": NO_CONTROL})
        for id_ in (None, *campaigns)
    ]


def added_table(
    record: Record, conversions: pd.DataFrame, end: int, only_after_ads: Collection[str] = ()
) -> pd.DataFrame:
    """The total and then each campaign, on the `conversions` before the day `end`. No row without any list.

    The campaigns whose conversions are logged `only_after_ads` get no figures, and add nothing to the total.
    """
    rows = _rows(record, conversions, end, only_after_ads) if len(record.lists) else []
    return pd.DataFrame([row | {"summary": summary(row)} for row in rows], columns=COLUMNS)
