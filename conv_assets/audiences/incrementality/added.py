"""Computes the rows of `incrementality.csv`: what each campaign added, and what all added together.

A campaign's members are compared with its own control group, or else with those in the holdout whom it would have
listed. The total is compared with the holdout, on all conversions. Without one it is the sum of the campaigns that have
a control group. Campaigns' conversions of one user and instant are one order, which the total counts once.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.figures import ESTIMATES, WEEK, Figures
from conv_assets.audiences.incrementality.record import AUDIENCE, CONTROL, HOLDOUT, Record
from conv_assets.audiences.incrementality.trials import (
    Trial,
    conversion_records,
    first_entries,
    merge_entries,
    positions,
)
from conv_assets.audiences.incrementality.verdicts import NO_CONTROL, ONLY_AFTER_ADS, TOO_EARLY, summary

COLUMNS = [
    *("scope", "campaign_id", "verdict", "compared_with", "since", "weeks"),
    *ESTIMATES,
    *("users", "control_users", "conversions", "control_conversions", "weeks_to_tell"),
    *("control_in_other_audiences", "summary"),
]
Row = dict[str, Any]


@dataclass(frozen=True)
class _CampaignSummary:
    """All that is needed of one campaign's ledger, which is far larger.

    Attributes:
        end: Its conversions count until its last list has had its horizon. Later days would add only noise.
        horizon_days: The longest horizon of its lists.
        members: The digests of everyone whom it has listed, in ascending order.
        trial: The experiment with its own control group, if it has one.
        holdout_entries: The `ENTRY` records with which its lists put users into the holdout's experiment.
        conversions: Its `CONVERSION` records.
    """

    end: int
    horizon_days: int
    members: np.ndarray
    trial: Trial | None
    holdout_entries: np.ndarray
    conversions: np.ndarray

    @staticmethod
    def read(record: Record, campaign_id: str, conversions: np.ndarray, end: int) -> "_CampaignSummary":
        assignments = record.assignments(campaign_id)
        lists = record.lists_of(campaign_id)
        as_of_days, horizons = lists["as_of"].to_numpy(), lists["horizon_days"].to_numpy()
        end = min(end, (as_of_days + horizons.clip(WEEK)).max())
        return _CampaignSummary(
            end=end,
            horizon_days=horizons.max(),
            members=np.unique(assignments["user"].to_numpy()[(assignments["group"] == AUDIENCE).to_numpy()]),
            trial=Trial.of(first_entries(assignments, CONTROL), record.control_shares[campaign_id], end),
            holdout_entries=first_entries(assignments, HOLDOUT),
            conversions=conversions,
        )

    def row(self, holdout_shares: dict[int, float], all_members: np.ndarray) -> Row | None:
        """Compare the campaign with its control group, or else with the holdout. Return None if it has neither.

        `all_members` is sorted, and holds each user once for each campaign that has listed them.
        """
        if self.trial:
            row = (
                Figures(CONTROL, self.horizon_days, self.trial.users).add(self.trial, self.conversions).row()
            )
            if row is None:
                return None
            control = self.trial.users[self.trial.held]
            memberships = np.searchsorted(all_members, control, "right") - np.searchsorted(
                all_members, control
            )
            in_this_audience = (positions(control, self.members) >= 0).astype(int)
            return row | {"control_in_other_audiences": (memberships > in_this_audience).mean()}
        holdout = Trial.of(self.holdout_entries, holdout_shares, self.end)
        if holdout is None:
            return None
        return Figures(HOLDOUT, self.horizon_days, holdout.users).add(holdout, self.conversions).row()


def _group_into_orders(conversions: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each conversion's order number, and for each order the position of its conversion of lowest `rank`."""
    by_order = np.lexsort([rank, conversions["instant"], conversions["user"]])
    is_new = np.ones(len(by_order), bool)
    order_numbers = np.zeros(len(by_order), int)
    is_new[1:] = (np.diff(conversions["user"][by_order]) != 0) | (
        np.diff(conversions["instant"][by_order]) != 0
    )
    order_numbers[by_order] = is_new.cumsum() - 1
    return order_numbers, by_order[is_new]


def _total_against_holdout(
    holdout: Trial, campaigns: Collection[_CampaignSummary], horizon_days: int
) -> Row | None:
    """Compare all conversions with the holdout. An order has the highest value that any campaign gives it."""
    conversions = np.concatenate(
        [campaign.conversions[campaign.conversions["day"] < campaign.end] for campaign in campaigns]
    )
    _, most_valuable = _group_into_orders(conversions, -conversions["value"])
    return Figures(HOLDOUT, horizon_days, holdout.users).add(holdout, conversions[most_valuable]).row()


def _total_of_control_groups(campaigns: Collection[_CampaignSummary], horizon_days: int) -> Row | None:
    """Sum the effects of the campaigns that have a control group.

    An order is credited to the campaigns whose experiment had the user first, in equal shares. Whom a later campaign
    lists may be the result of an earlier one's ads, and so must not bear on the earlier one's credit.
    """
    trials, counted, entry_days = [], [], []
    for campaign in campaigns:
        if campaign.trial:
            conversions, user_positions = campaign.trial.counted(campaign.conversions)
            trials.append(campaign.trial)
            counted.append(conversions)
            entry_days.append(campaign.trial.first[user_positions])
    if not trials:
        return None
    claims, entry_day = np.concatenate(counted), np.concatenate(entry_days)
    order_numbers, earliest_claims = _group_into_orders(claims, entry_day)
    is_earliest = entry_day == entry_day[earliest_claims][order_numbers]
    credit = np.where(is_earliest, 1 / np.bincount(order_numbers, is_earliest)[order_numbers], 0)
    claims["count"] *= credit
    claims["value"] *= credit

    figures = Figures(CONTROL, horizon_days, np.unique(np.concatenate([trial.users for trial in trials])))
    by_trial = np.split(claims, np.cumsum(list(map(len, counted[:-1])), dtype=int))
    for trial, credited in zip(trials, by_trial, strict=True):
        figures.add(trial, credited)
    return figures.row()


def _without_comparison(lists: pd.DataFrame) -> Row:
    """Return the cells of a row that has no two groups to compare. A short list may hold nobody back by chance."""
    latest = lists[lists["is_final"] & (lists["as_of"] == lists["as_of"].max())]
    holds_back = latest[["control_share", "holdout_share"]].to_numpy().any()
    return {"verdict": TOO_EARLY if holds_back else NO_CONTROL}


def _rows(record: Record, conversions: pd.DataFrame, end: int, only_after_ads: Collection[str]) -> list[Row]:
    if not record.is_randomised:  # Then no ledger needs to be read.
        scopes = [("total", None), *(("campaign", campaign_id) for campaign_id in record.campaign_ids)]
        return [
            {"scope": scope, "campaign_id": campaign_id, "verdict": NO_CONTROL}
            for scope, campaign_id in scopes
        ]
    records = conversion_records(conversions)
    rows_of = conversions.groupby("campaign_id").indices
    by_id = {
        campaign_id: _CampaignSummary.read(record, campaign_id, records[rows_of.get(campaign_id, [])], end)
        for campaign_id in record.campaign_ids
    }
    campaigns = by_id.values()
    all_members = np.sort(np.concatenate([campaign.members for campaign in campaigns]))
    entries = merge_entries(np.concatenate([campaign.holdout_entries for campaign in campaigns]))
    holdout = Trial.of(entries, record.holdout_shares, max(campaign.end for campaign in campaigns))
    horizon_days = max(campaign.horizon_days for campaign in campaigns)

    measurable = [campaign for campaign_id, campaign in by_id.items() if campaign_id not in only_after_ads]
    total: Row | None
    if not measurable:
        total = {"verdict": ONLY_AFTER_ADS}
    elif holdout:
        total = _total_against_holdout(holdout, measurable, horizon_days)
    else:
        total = _total_of_control_groups(measurable, horizon_days)
    rows: list[Row] = [
        {"scope": "total", "campaign_id": None, **(total or _without_comparison(record.lists))}
    ]
    for campaign_id, campaign in by_id.items():
        cells = (
            {"verdict": ONLY_AFTER_ADS}
            if campaign_id in only_after_ads
            else campaign.row(record.holdout_shares, all_members)
        )
        cells = cells or _without_comparison(record.lists_of(campaign_id))
        rows.append({"scope": "campaign", "campaign_id": campaign_id, **cells})
    return rows


def added_table(
    record: Record, conversions: pd.DataFrame, end: int, only_after_ads: Collection[str] = ()
) -> pd.DataFrame:
    """Return `incrementality.csv`: the total, and then each campaign. It has no rows if no list has been served.

    Args:
        record: Who was assigned to which group.
        conversions: The result of `read_conversions`.
        end: The first day whose conversions do not count.
        only_after_ads: The ids of the campaigns whose conversions are logged only after an ad. They get no figures, and
            add nothing to the total.
    """
    rows = _rows(record, conversions, end, only_after_ads) if len(record.lists) else []
    return pd.DataFrame([row | {"summary": summary(row)} for row in rows], columns=COLUMNS)
