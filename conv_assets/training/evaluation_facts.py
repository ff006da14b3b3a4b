"""What an evaluation keeps beside its tables. Scoring reads from it the served model and its calibration."""

from datetime import date
from typing import Annotated

from conv_assets.project.store import Facts
from conv_assets.project.store.facts import HIDDEN
from conv_assets.seeds.seed_set import TestedOn


class EvaluationFacts(Facts):
    rows: int
    served: str
    """The model that makes the campaign's audience."""
    auc: dict[str, float | None]
    """By model, rule and further test. None where it cannot be measured."""
    no_auc_because: str | None = None
    """A sentence, if the served model has no AUC."""
    best_rule: str = "most_active"
    tested_on: TestedOn = "user_folds"
    tested_from: date | None = None
    tested_days: int | None = None
    """The length of the period in which the tested users could convert."""
    horizon_days: int | None = None
    forecast_rate: float | None = None
    """The share of the users who may be listed that is expected to convert within the horizon."""
    calibration: Annotated[dict[str, tuple[float, float]], HIDDEN]
    """By model, the slope and intercept that turn its scores into log-odds."""

    @property
    def served_auc(self) -> float | None:
        return self.auc[self.served]
