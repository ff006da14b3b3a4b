"""The full fit of a response model, and when it is due. The days follow from the rows alone, never from earlier
runs.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from conv_assets.project.settings.response import ResponseSettings
from conv_assets.response.drift import daily_drift
from conv_assets.response.hashing import MISSING, Feature
from conv_assets.response.model import HashedModel
from conv_assets.response.sample import LabelledRows
from conv_assets.response.selection import FeatureCandidate, select, select_signals

Days = TypeVar("Days", int, np.ndarray)
TEST_DAYS = 7
REFIT_DAYS = 28
FEWEST_POSITIVES = 10
FEWEST_DAYS = 3
_A_MONDAY = 4
"""5 January 1970, as a day number."""
_LATER_DAYS = 14
_LATER_SHARE = 0.3
_SEARCH_ROWS = 40_000
_WEEKDAY_DAYS = 28


def period_start(day: Days, period: int = REFIT_DAYS) -> Days:
    """Return the first day of the period that holds `day`. Periods of whole weeks start on Mondays."""
    return day - (day - _A_MONDAY) % period


def _later_start(rows: LabelledRows, most_days: int, days_before: int) -> int:
    """Return the first day of the later rows, which are held out.

    They span at most `most_days`, and hold about `_LATER_SHARE` of the positives at most. Both limits give way so
    that `days_before` days with positives come before them, and one among them.
    """
    positive = rows.day[rows.label]
    days = np.unique(positive)
    wanted = max(rows.day[-1] + 1 - most_days, positive[int(len(positive) * (1 - _LATER_SHARE))])
    return int(np.clip(wanted, days[days_before - 1] + 1, days[-1]))


@dataclass(frozen=True)
class RefitSchedule:
    """The days that divide a log between the full fit, the daily updates and the test.

    Attributes:
        refit: Feature selection, tuning and the full fit see the days before this. Later days come as daily updates.
        test: The model as it stood before this day is evaluated on the rest.
        end: The day after the last row.
    """

    refit: int
    test: int
    end: int

    @staticmethod
    def of(rows: LabelledRows) -> "RefitSchedule | None":
        """Plan the days for these rows. Returns None if there are too few positives, or too few days with one."""
        positive = rows.day[rows.label]
        days = np.unique(positive)
        if len(positive) < FEWEST_POSITIVES or len(days) < FEWEST_DAYS:
            return None
        test = _later_start(rows, TEST_DAYS, 2)
        # A young log is refitted more often, so that the fit sees at least half of what it could.
        earliest = max(np.median(positive[positive < test]), days[1])
        starts = (period_start(test, period) for period in (REFIT_DAYS, 14, 7, 1))
        return RefitSchedule(next(day for day in starts if day > earliest), test, int(rows.day[-1]) + 1)


@dataclass(frozen=True)
class FullFit:
    """The result of a full fit.

    Attributes:
        model: The posterior after the last day.
        drift: (features + 1,). The result of `drift.daily_drift`.
        ranking: Every feature that was tried, the chosen ones first.
    """

    model: HashedModel
    drift: np.ndarray
    ranking: list[FeatureCandidate]


def usable_fields(rows: LabelledRows) -> list[str]:
    """Return the campaign, and every other field that some row fills.

    The weekday is left out of a short log, where it would mimic drift.
    """
    names = {name for name, values in rows.fields.items() if (values != MISSING).any()}
    if rows.day[-1] - rows.day[0] + 1 < _WEEKDAY_DAYS:
        names.discard("day of week")
    return ["campaign_id", *sorted(names - {"campaign_id"})]


def _subsample(rows: LabelledRows) -> LabelledRows:
    """Take enough rows of each class to make choices on. Each class's stride goes into the sampling rate."""
    positive = np.flatnonzero(rows.label)
    negative = np.flatnonzero(~rows.label)
    wanted = np.clip(10 * len(positive), _SEARCH_ROWS // 4, _SEARCH_ROWS)
    positive_stride = 1 + len(positive) // _SEARCH_ROWS
    negative_stride = 1 + len(negative) // wanted
    subsample = rows[
        np.unique(np.concatenate([positive[::positive_stride], negative[::negative_stride], positive[-1:]]))
    ]
    fields = {name: subsample.fields[name] for name in usable_fields(rows)}
    return replace(subsample, fields=fields, rate=subsample.rate * positive_stride / negative_stride)


def learn(rows: LabelledRows, settings: ResponseSettings) -> FullFit:
    """Choose features, penalties and drift. Then fit on the earlier days, and update on each later one."""
    bits = settings.hash_bits
    split = _later_start(rows, _LATER_DAYS, 1)
    subsample = _subsample(rows)
    variances, ranking = select(subsample, len(subsample.days(end=split)), bits, settings.max_conjunctions)
    return FullFit(*_fit(rows, subsample, split, variances, bits), ranking)


def learn_personal(
    rows: LabelledRows, settings: ResponseSettings, impression_model: HashedModel, drift: list[float]
) -> tuple[FullFit | None, list[FeatureCandidate]]:
    """Do as `learn` for a model that has the features of `impression_model`, and adds the users' signals.

    `drift` is that model's.

    Returns:
        The fit, or None if no signal helps; and the candidates that were tried.
    """
    if not rows.is_known_user.any():
        return None, []
    bits = settings.hash_bits
    split = _later_start(rows, _LATER_DAYS, 1)
    subsample = _subsample(rows)
    given = dict(zip(impression_model.features, impression_model.feature_variance.tolist(), strict=True))
    # Counts grow as a log gets older, so a conjunction with a drifting field would only tell the time.
    steady = {
        feature[0] for feature, step in zip(given, drift, strict=False) if len(feature) == 1 and not step
    }
    variances, ranking = select_signals(
        subsample,
        len(subsample.days(end=split)),
        bits,
        settings.max_conjunctions,
        given,
        {"campaign_id", *steady},
    )
    if not variances:
        return None, ranking
    return FullFit(*_fit(rows, subsample, split, variances, bits), ranking), ranking


def updated_daily(model: HashedModel, drift: np.ndarray, rows: LabelledRows, first: int) -> HashedModel:
    """Return the model after an update on each day of the rows, from the day `first` on."""
    for day in range(first, rows.day[-1] + 1):
        model = model.aged(drift).updated(rows.days(day, day + 1))
    return model


def _fit(
    rows: LabelledRows, subsample: LabelledRows, split: int, variances: dict[Feature, float], bits: int
) -> tuple[HashedModel, np.ndarray]:
    """Return the model with these features and its drift. The later days begin with the day `split`."""
    drift = daily_drift(HashedModel.fit(subsample, variances, bits), subsample)
    # Updates approximate a fit, so they are used only as far as some weight moves.
    if not drift[:-1].any():
        split = int(rows.day[-1])
    return updated_daily(HashedModel.fit(rows.days(end=split), variances, bits), drift, rows, split), drift
