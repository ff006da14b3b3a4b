"""The records of an `evidence/KEY` artifact: what was measured of a campaign's served model.

`EvidenceFacts` are the few figures that the UI shows. `Evidence` adds the tables, and is kept in a file.
"""

from datetime import date
from typing import Literal

import numpy as np
from pydantic import BaseModel

from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.maths.count_interval import count_interval
from conv_assets.project.store import Artifact, Day, Facts

FILE = "evidence.json"


class AucRow(BaseModel):
    """A row of `evaluation.csv` or `tests.csv`. An AUC that cannot be measured is None, and so is its interval."""

    model: str
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    positives: int = 0
    negatives: int = 0


class Lift(BaseModel):
    """How many times as often the best `reach` of users converted as all users did, with its 95% interval."""

    reach: float
    lift: float
    lift_low: float
    lift_high: float


class LiftRow(Lift):
    """A row of `lift.csv`."""

    precision: float
    precision_low: float
    precision_high: float
    recall: float
    recall_low: float
    recall_high: float


class LiftCurve(BaseModel):
    """The columns of `Lift` at many reaches, so that an audience of any size has its own. Empty if unmeasured."""

    reach: list[float] = []
    lift: list[float] = []
    lift_low: list[float] = []
    lift_high: list[float] = []

    def at(self, reach: float) -> Lift | None:
        """Return the lift at this reach, by linear interpolation, or None if the curve is empty."""
        if not self.reach:
            return None
        return Lift(
            reach=reach,
            lift=np.interp(reach, self.reach, self.lift),
            lift_low=np.interp(reach, self.reach, self.lift_low),
            lift_high=np.interp(reach, self.reach, self.lift_high),
        )


class CalibrationRow(BaseModel):
    """A row of `calibration.csv`."""

    predicted: float
    observed: float
    observed_low: float
    observed_high: float
    users: int
    converters: int


class Lead(BaseModel):
    """By how much one ranking beats another in AUC on the same users, and the standard error of that."""

    lead: float
    error: float


class TellingFeature(BaseModel):
    """The shares of converters and of other users that hold a feature, and a lower bound of its odds ratio."""

    label: str
    converters: float
    others: float
    odds_ratio: float
    reason: str | None = None
    """What makes it a leak, if it is one."""


class Telling(BaseModel):
    """The result of reviewing a campaign's most predictive features for leaks."""

    suspects: int
    """How many features all but give converters away, those too rare to be named included."""
    features: list[TellingFeature]
    """Some of the suspects or, if there are none, of the features that tell most without being strong signals."""
    signals: list[TellingFeature] = []
    """Some of the features that tell as much as a leak would, but were found to be none."""
    explained: float = 0
    """The share of converters who had converted before, or who hold such a signal."""


class Tracking(BaseModel):
    """What `ad_events` holds of a campaign, whether or not its users have a profile."""

    shown_users: int = 0
    converted_users: int = 0
    last_conversion: Day | None = None
    silent_users: int = 0
    """Those first shown the ad after its last conversion, if it had one, who have had time to convert."""
    missing_converters: float = 0
    """How many of those would have converted at its earlier rate or, if it has none, at other campaigns'."""


class EvidenceFacts(Facts):
    """The figures of a campaign's evidence that the UI shows.

    Attributes:
        served: The name of the model that makes the campaign's audience.
        best_rule: The simple rule with the highest AUC.
        converters: The number of converters in the seed set.
        tested_on: Whether the model was tested on later days or on other users of the same days.
        tested_from: The first day of the examples that were tested on.
        tested_days: The length of the period in which the tested users could convert.
        tested_converters: The number of converters among the tested examples.
        tested_users: The number of users that the tested examples stand for.
        population: The limits of the campaign's list in words, if it has any. Only users within them were tested on.
        horizon_days: The period that the probabilities refer to.
        forecast_rate: The share of the users who may be listed that is expected to convert within the horizon.
        forecast_error: The relative error that such forecasts had on earlier days, chance aside. An older run has none.
    """

    served: str
    best_rule: str
    converters: int
    tested_on: Literal["later_days", "user_folds"]
    tested_from: date | None = None
    tested_days: int | None = None
    tested_converters: int
    tested_users: int
    population: str | None = None
    horizon_days: int | None = None
    forecast_rate: float | None = None
    forecast_error: float | None = None

    def interval(self, expected: float) -> tuple[int, int]:
        """Return the 80% interval for the converters of a list of this campaign whose scores add up to `expected`."""
        return count_interval(expected, self.forecast_error)


class Evidence(EvidenceFacts):
    """All that was measured of one campaign, which is what a check reads. It also has the fields of `EvidenceFacts`.

    Attributes:
        roster: The id of the roster that the campaign was trained on.
        as_of: The as-of day of that training. An older run has none.
        has_views: Whether converters were compared with users whom the ads reached as much.
        later_converters: The converters since the test day, even if they are too few to test on. It is None if the
            campaign or the log is younger than that day.
        tracking: What `ad_events` holds of the campaign.
        aucs: The AUC of every model and rule, as in `evaluation.csv`.
        tests: The further tests of global+local, as in `tests.csv`.
        lift: The served model's lift at each of `lift.REACHES`. It is empty if the converters are too few.
        rule_lift: The same for the best rule.
        curve: The served model's lift at any reach.
        rule_curve: The same for the best rule.
        pooling_curve: The `curve`, even from a single converter. It is for pooling with other evidence, not for show.
        calibration: The served model's predicted and observed conversion rates.
        over_rule: The served model's lead in AUC over the best rule, if it can be measured.
        telling: The review of leaks. It is None if the profiles that the campaign was trained on were gone by then.
    """

    roster: str
    as_of: Day | None = None
    has_views: bool
    later_converters: int | None = None
    tracking: Tracking
    aucs: list[AucRow]
    tests: list[AucRow]
    lift: list[LiftRow]
    rule_lift: list[LiftRow]
    curve: LiftCurve
    rule_curve: LiftCurve
    pooling_curve: LiftCurve = LiftCurve()
    calibration: list[CalibrationRow]
    over_rule: Lead | None
    telling: Telling | None

    @staticmethod
    def read(artifact: Artifact) -> "Evidence":
        """Read the evidence from a campaign's `evidence` artifact."""
        return Evidence.model_validate_json(artifact.folder.read_bytes(FILE))

    def auc(self, model: str) -> AucRow:
        """Return the row of `aucs` for the model or rule with this name."""
        return next(row for row in self.aucs if row.model == model)

    @property
    def has_gone_quiet(self) -> bool:
        """Whether it was tested on the days it learned from because too few have converted since."""
        return (
            self.tested_on == "user_folds"
            and self.later_converters is not None
            and self.later_converters < FEWEST_CONVERTERS
        )

    @property
    def tested_rate(self) -> float:
        """The share of the tested users who converted."""
        return self.tested_converters / max(self.tested_users, 1)
