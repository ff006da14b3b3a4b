"""The asset `forecast`: how many of the users who can be listed will convert on each campaign within its horizon.

The evaluation shifts a campaign's scores so that they add up to this number. `maths.forecasting` has the method.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.evaluation.forecast_logs import CampaignGroup, ForecastLogs
from conv_assets.features.profiles import Profiles
from conv_assets.maths.count_interval import count_interval
from conv_assets.maths.forecasting.forecaster import Forecaster
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.inputs import Log, Table
from conv_assets.project.store import Day, Facts, Folder
from conv_assets.roster import Campaign, Roster
from conv_assets.seeds.campaign_logs import read_calendar

COLUMNS = [
    *("campaign_id", "horizon_days", "users", "expected", "expected_low", "expected_high", "error"),
    *("learned_from", "baseline", "last_period", "test_users", "test_expected", "test_converters"),
]
_RATE_RANGE = (1e-9, 0.99)


class ForecastFacts(Facts):
    """The facts of the forecast.

    Attributes:
        rows: The number of active campaigns.
        launches: How many of them have no conversion yet.
        test_day: The earlier day on which the `test_` columns were forecast, if the logs are long enough.
    """

    as_of: Day
    rows: int
    launches: int
    test_day: Day | None = None


@dataclass(frozen=True)
class Level:
    """One campaign's forecast, as shares of the users who can be listed.

    Attributes:
        rate: The share that is expected to convert within the horizon.
        error: Its relative error. See `count_interval`.
        test_rate: The share that would have been forecast on the test day, for the test period. NaN without one.
    """

    rate: float
    error: float
    test_rate: float


def read_levels(asset: Table, campaigns: list[Campaign]) -> list[Level]:
    """Return the campaigns' levels. Raises `InputError` if the stored forecast was made before one was added."""
    forecast = asset.read().set_index("campaign_id")
    ids = [campaign.id for campaign in campaigns]
    if missing := [campaign_id for campaign_id in ids if campaign_id not in forecast.index]:
        raise InputError(f"forecast has no row for the campaign {missing[0]!r}. Build forecast first.")
    forecast = forecast.loc[ids]
    rate = (forecast["expected"] / forecast["users"].clip(lower=1)).clip(*_RATE_RANGE)
    test_rate = (forecast["test_expected"] / forecast["test_users"].clip(lower=1)).clip(*_RATE_RANGE)
    return list(map(Level, rate, forecast["error"], test_rate))


def _forecast_group(
    logs: ForecastLogs,
    group: CampaignGroup,
    campaigns: list[Campaign],
    repeat: bool,
    horizon_days: int,
    test_day: int | None,
) -> pd.DataFrame:
    """Return the table's rows for some campaigns of one group, which have the same settings."""
    history = group.history
    today = history.as_of
    positions = {campaign.id: position for position, campaign in enumerate(group.campaigns)}
    ids = [campaign.id for campaign in campaigns]
    chosen = np.array([positions[campaign_id] for campaign_id in ids])

    def listable_users(day: int) -> np.ndarray:
        return pd.Series(logs.listable_users(logs.first_day + day, repeat))[ids].to_numpy()

    forecaster = Forecaster(history, horizon_days)
    forecast = forecaster.forecast(today, chosen)
    users = listable_users(today)
    expected = np.minimum(forecast.converters, _RATE_RANGE[1] * users)
    errors = forecaster.errors(forecast)
    low, high = np.array(list(map(count_interval, expected, errors))).T
    teachers = "catalogue" if group.sells_catalogue else "campaigns"
    columns: dict[str, Any] = {
        "campaign_id": ids,
        "horizon_days": horizon_days,
        "users": users,
        "expected": expected,
        "expected_low": low,
        "expected_high": np.minimum(high, users),
        "error": errors,
        "learned_from": np.where(forecast.is_launch, "launches", teachers),
        "baseline": forecast.baseline,
    }
    if today > horizon_days:
        columns["last_period"] = history.converters(today - horizon_days, today)[chosen]
    if test_day is not None and (cutoff := test_day - logs.first_day) > 0:
        test_days = min(horizon_days, today - cutoff)
        if test_days < horizon_days:
            forecaster = Forecaster(history, test_days)
        columns["test_users"] = listable_users(cutoff)
        columns["test_expected"] = forecaster.forecast(cutoff, chosen).converters
        columns["test_converters"] = history.converters(cutoff, cutoff + test_days)[chosen]
    return pd.DataFrame(columns)


def write_forecast(
    scope: Scope, roster: Roster, profiles: Profiles, activity: Log, ad_events: Log, folder: Folder
) -> ForecastFacts:
    """Forecast every active campaign, as of today and as of the test day, and write the table."""
    test_day = read_calendar(scope).test_day(scope.settings.seeds)
    horizons: dict[bool, dict[str, int]] = defaultdict(dict)
    for campaign in roster.active:
        settings = campaign.settings(scope.settings.seeds)
        horizons[settings.repeat][campaign.id] = settings.horizon_days

    parts = []
    with scope.sql() as sql:
        logs = ForecastLogs(scope, sql, roster, profiles, activity, ad_events)
        for repeat, horizon_of in horizons.items():
            for group in logs.groups(repeat, max(horizon_of.values())):
                by_horizon = defaultdict(list)
                for campaign in group.campaigns:
                    if campaign.id in horizon_of:
                        by_horizon[horizon_of[campaign.id]].append(campaign)
                parts += [
                    _forecast_group(logs, group, campaigns, repeat, horizon_days, test_day)
                    for horizon_days, campaigns in by_horizon.items()
                ]
    rows = pd.concat(parts or [pd.DataFrame()]).reindex(columns=COLUMNS).sort_values("campaign_id")
    folder.write_table(tables.ROWS, rows)
    launches = int((rows["learned_from"] == "launches").sum())
    return ForecastFacts(as_of=roster.as_of, rows=len(rows), launches=launches, test_day=test_day)
