"""When a model is refitted and how. The days follow from the rows alone, never from earlier runs."""

from dataclasses import dataclass, replace

import numpy as np

from conv_assets.project.settings.response import ResponseSettings
from conv_assets.response.drift import daily_drift
from conv_assets.response.hashing import MISSING
from conv_assets.response.model import Model
from conv_assets.response.sample import Sample
from conv_assets.response.selection import Candidate, select

TEST_DAYS, REFIT_DAYS = 7, 28
FEWEST_POSITIVES, FEWEST_DAYS = 10, 3
_A_MONDAY = 4
_LATER_DAYS, _LATER_SHARE = 14, 0.3
_SEARCH_ROWS = 40_000
_WEEKDAY_DAYS = 28


def period_start(day: int, period: int = REFIT_DAYS) -> int:
    return day - (day - _A_MONDAY) % period


def _later_start(rows: Sample, most_days: int, days_before: int) -> int:
    """The first day of the later rows. Both sides get days with positives."""
    positive = rows.day[rows.label]
    days = np.unique(positive)
    wanted = max(rows.day[-1] + 1 - most_days, positive[int(len(positive) * (1 - _LATER_SHARE))])
    return int(np.clip(wanted, days[days_before - 1] + 1, days[-1]))


@dataclass(frozen=True)
class Schedule:
    """Selection, tuning and a full fit see the days before `refit`. Later days come as daily updates."""

    refit: int
    test: int
    """The model as it stood before this day is evaluated on the rest."""
    end: int

    @staticmethod
    def of(rows: Sample) -> "Schedule | None":
        """None when there are too few positives, or too few days with one."""
        positive = rows.day[rows.label]
        days = np.unique(positive)
        if len(positive) < FEWEST_POSITIVES or len(days) < FEWEST_DAYS:
            return None
        test = _later_start(rows, TEST_DAYS, 2)
        # A young log is refitted more often, so that the fit sees at least half of what it could.
        earliest = max(np.median(positive[positive < test]), days[1])
        starts = (period_start(test, period) for period in (REFIT_DAYS, 14, 7, 1))
        return Schedule(next(day for day in starts if day > earliest), test, int(rows.day[-1]) + 1)


@dataclass(frozen=True)
class Fit:
    model: Model
    drift: np.ndarray
    ranking: list[Candidate]


def usable_fields(rows: Sample) -> list[str]:
    """The campaign, and every other field that some row fills. In a short log, weekdays mimic drift."""
    names = {name for name, values in rows.fields.items() if (values != MISSING).any()}
    if rows.day[-1] - rows.day[0] + 1 < _WEEKDAY_DAYS:
        names.discard("day of week")
    return ["campaign_id", *sorted(names - {"campaign_id"})]


def _thinned(rows: Sample) -> Sample:
    """Enough rows of each class to make choices on. Each class's stride goes into the sampling rate."""
    positive, negative = np.flatnonzero(rows.label), np.flatnonzero(~rows.label)
    wanted = np.clip(10 * len(positive), _SEARCH_ROWS // 4, _SEARCH_ROWS)
    strides = 1 + len(positive) // _SEARCH_ROWS, 1 + len(negative) // wanted
    few = rows[np.unique(np.concatenate([positive[:: strides[0]], negative[:: strides[1]], positive[-1:]]))]
    fields = {name: few.fields[name] for name in usable_fields(rows)}
    return replace(few, fields=fields, rate=few.rate * strides[0] / strides[1])


def learn(rows: Sample, settings: ResponseSettings) -> Fit:
    """Choose features, penalties and drift. Then fit on the earlier days, and update on each later one."""
    bits, split, few = settings.hash_bits, _later_start(rows, _LATER_DAYS, 1), _thinned(rows)
    variances, ranking = select(few, len(few.days(end=split)), bits, settings.max_conjunctions)
    drift = daily_drift(Model.fit(few, variances, bits), few)
    # Updates approximate a fit, so they are used only as far as some weight moves.
    split = split if drift[:-1].any() else int(rows.day[-1])
    model = Model.fit(rows.days(end=split), variances, bits)
    for day in range(split, rows.day[-1] + 1):
        model = model.aged(drift).updated(rows.days(day, day + 1))
    return Fit(model, drift, ranking)
