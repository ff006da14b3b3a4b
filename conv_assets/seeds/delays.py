"""Builds and reads `conversion_delays`: how long conversions take after an exposure.

The paper's seed sets and the conversion-rate model both use this one measurement.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.inputs import Log
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.roster import Roster
from conv_assets.seeds.attribution import DAY, attribute

NAME = "conversion_delays"
HOURS = np.concatenate([[0], 24 * 2.0 ** (np.arange(-42, 36) / 4)])
"""The delays at which the curves are measured: 0, and then from a minute to over a year."""
_BORROWED_CONVERSIONS = 10


def delay_curve(delays: np.ndarray, observable: np.ndarray) -> np.ndarray:
    """Estimate the share of conversions that come within each of `HOURS`.

    Recent exposures can only show short delays. Lynden-Bell's product-limit estimator corrects for that truncation.
    Its risk sets are floored at √n, since a tiny one would swing the whole curve.

    Args:
        delays: The hours from each exposure to its conversion.
        observable: The hours from each of those exposures to the end of the log.
    """
    cells, last = np.searchsorted(HOURS[:-1], delays), np.searchsorted(HOURS[:-1], observable)
    counts = np.bincount(cells, minlength=len(HOURS))
    closed = np.bincount(last, minlength=len(HOURS))
    # An exposure is at risk only in the part of its last cell that has passed.
    unseen = (last - np.interp(observable, HOURS, np.arange(len(HOURS)))) * (cells < last)
    at_risk = np.cumsum(counts) - np.cumsum(closed) + closed - np.bincount(last, unseen, len(HOURS))
    floor = np.minimum(np.cumsum(counts), np.sqrt(len(delays)))
    earlier = 1 - counts / np.maximum(np.maximum(at_risk, floor), 1)
    return np.append(np.cumprod(earlier[:0:-1])[::-1], 1.0)


class DelayFacts(Facts):
    """The metadata of `conversion_delays`. For `horizon`, see `Delays.horizon`."""

    rows: int
    conversions: int
    horizon: float


@dataclass(frozen=True)
class Delays:
    """Curves by campaign id (None for all campaigns) and by what came before: "click", or "any" exposure."""

    artifact: Artifact
    curves: dict[tuple[str | None, str], np.ndarray]

    @staticmethod
    def open(scope: Scope) -> "Delays":
        """Read the curves that are stored in this project."""
        artifact = scope.store.get(NAME)
        rows = artifact.folder.read_table(tables.ROWS).to_pylist()
        return Delays(artifact, {(row["campaign_id"], row["after"]): np.array(row["shares"]) for row in rows})

    @property
    def horizon(self) -> float:
        """When the log ends, in seconds since 1970: the as-of day, or earlier if the feed lags."""
        return DelayFacts.of(self.artifact).horizon

    def curve(self, campaign_id: str | None, after: str = "any") -> np.ndarray:
        """Return the share of conversions within each of `HOURS`. A campaign without conversions gets the overall
        curve.
        """
        return self.curves.get((campaign_id, after), self.curves[None, after])

    def hours_until(self, share: float, campaign_id: str | None, after: str = "any") -> float:
        """Return the hours within which this share of the campaign's conversions come."""
        return _hours_until(share, self.curve(campaign_id, after))


def _hours_until(share: float, curve: np.ndarray) -> float:
    return float(HOURS[np.argmax(curve >= share)])


def _curves(conversions: pd.DataFrame, after: str) -> list[dict[str, Any]]:
    """Return the rows of the overall curve and of each campaign's. One with few conversions is shrunk to the overall
    curve.
    """

    def row(campaign_id: object, count: int, shares: np.ndarray) -> dict[str, Any]:
        hours = {f"hours_to_{percent}_percent": _hours_until(percent / 100, shares) for percent in (50, 90)}
        return {"campaign_id": campaign_id, "after": after, "conversions": count, **hours, "shares": shares}

    overall = delay_curve(conversions["delay"].to_numpy(), conversions["observable"].to_numpy())
    rows = [row(None, len(conversions), overall)]
    for campaign_id, of_campaign in conversions.groupby("campaign_id"):
        trust = len(of_campaign) / (len(of_campaign) + _BORROWED_CONVERSIONS)
        shares = delay_curve(of_campaign["delay"].to_numpy(), of_campaign["observable"].to_numpy())
        # Delays longer than the campaign's age are borrowed too.
        seen = np.interp(of_campaign["observable"].max(), HOURS, overall)
        shares = np.minimum(shares * seen + np.maximum(overall - seen, 0), 1)
        rows.append(row(campaign_id, len(of_campaign), overall + trust * (shares - overall)))
    return rows


def write_conversion_delays(
    scope: Scope, ad_events: Log, people: People, roster: Roster, folder: Folder
) -> DelayFacts:
    """Write the curves to `folder`, and return the asset's facts.

    They are measured from the first conversion that follows each exposure of the training window.
    """
    with scope.sql() as sql:
        attribute(sql, ad_events, people, roster.as_of, scope.settings.seeds, list(roster.campaigns.values()))
        horizon = DAY * (sql.sql("SELECT max(t) FROM events").fetchall()[0][0] // DAY + 1)
        conversions = sql.sql(f"""
            SELECT campaign_id, after, (min(t) - exposed) / 3600 AS delay,
                ({horizon} - exposed) / 3600 AS observable
            FROM conversions JOIN rules USING (campaign_id) WHERE exposed >= start
            GROUP BY campaign_id, user_id, after, exposed
        """).df()
    rows = _curves(conversions, "any") + _curves(conversions[conversions["after"] == "click"], "click")
    folder.write_table(tables.ROWS, pd.DataFrame(rows))
    return DelayFacts(rows=len(rows), conversions=len(conversions), horizon=horizon)
