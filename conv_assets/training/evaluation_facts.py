"""What an evaluation keeps beside its tables. Scoring reads from it the served model and its calibration."""

from datetime import date
from typing import Annotated

from conv_assets.project.store import Facts
from conv_assets.project.store.facts import HIDDEN
from conv_assets.seeds.seed_set import TestedOn


class EvaluationFacts(Facts):
    """The facts of one campaign's evaluation.

    Attributes:
        rows: The number of its rows in `evaluation.csv`.
        served: The name of the model that makes the campaign's audience.
        auc: By model, rule and further test. It is None where it cannot be measured.
        no_auc_because: A sentence that says why, if the served model has no AUC.
        best_rule: The simple rule with the highest AUC.
        tested_on: Whether the AUCs come from later days or from other users of the same days.
        tested_from: The first day of the examples that were tested on.
        tested_days: The length of the period in which the tested users could convert.
        population: The limits of the campaign's list in words, if it has any. Only users within them were tested on.
        horizon_days: The period that the calibrated probabilities refer to.
        forecast_rate: The share of the users who may be listed that is expected to convert within the horizon.
        forecast_error: The relative error that such forecasts had on earlier days, chance aside. An older run has none.
        calibration: By model, the slope and intercept that turn its scores into log-odds.
    """

    rows: int
    served: str
    auc: dict[str, float | None]
    no_auc_because: str | None = None
    best_rule: str = "most_active"
    tested_on: TestedOn = "user_folds"
    tested_from: date | None = None
    tested_days: int | None = None
    population: str | None = None
    horizon_days: int | None = None
    forecast_rate: float | None = None
    forecast_error: float | None = None
    calibration: Annotated[dict[str, tuple[float, float]], HIDDEN]

    @property
    def served_auc(self) -> float | None:
        """The AUC of the served model, if it can be measured."""
        return self.auc[self.served]
