"""Leaves the days of a broken click tracker or conversion tag out of the labelled rows, and names them.

Left in, one campaign's zeros would be blamed in part on the sites, hours and intercept that all campaigns share.
"""

from collections.abc import Sequence

import numpy as np

from conv_assets.maths.outages import find_outages
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Facts
from conv_assets.response.sample import LabelledRows


class Outage(Facts):
    """A run of days on which a campaign's responses were lost. Its `rows` had `positives` responses."""

    campaign_id: str
    first_day: str
    last_day: str
    rows: int
    positives: int
    never_tracked: bool
    """Whether the campaign has had no response on any day, so that its true rate may well be none."""

    def describe(self, target: str) -> str:
        """Return a clause that names the campaign and the days. `target` is "click" or "conversion"."""
        days = f"from {self.first_day} to {self.last_day}"
        if self.first_day == self.last_day:
            days = f"on {self.first_day}"
        exposed = "impressions" if target == "click" else "clicks"
        return f"{self.campaign_id} had {self.positives:,} {target}s for {self.rows:,} {exposed} {days}"


def without_outages(rows: LabelledRows, campaign_ids: Sequence[str]) -> tuple[LabelledRows, list[Outage]]:
    """Return the rows whose responses were tracked, and the outages. `rows.campaign` points into `campaign_ids`."""
    if not rows.label.any():
        return rows, []
    first_day = int(rows.day[0])
    shape = len(campaign_ids), int(rows.day[-1]) - first_day + 1
    cell = np.ravel_multi_index((rows.campaign, rows.day - first_day), shape)
    logged, exposure, positives = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (rows.weight, rows.weight * rows.maturity, rows.label)
    )
    is_lost = find_outages(exposure, positives)
    outages = []
    for campaign in np.flatnonzero(is_lost.any(axis=1)).tolist():
        shown_days = np.flatnonzero(logged[campaign])
        changes = np.flatnonzero(np.diff(is_lost[campaign, shown_days])) + 1
        outages += [
            Outage(
                campaign_id=campaign_ids[campaign],
                first_day=str(day_date(first_day + int(days[0]))),
                last_day=str(day_date(first_day + int(days[-1]))),
                rows=round(logged[campaign, days].sum()),
                positives=round(positives[campaign, days].sum()),
                never_tracked=not positives[campaign].any(),
            )
            for days in np.split(shown_days, changes)
            if is_lost[campaign, days[0]]
        ]
    return (rows[~is_lost.ravel()[cell]] if outages else rows), outages
