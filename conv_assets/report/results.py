"""What the report says of one campaign."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from conv_assets.evaluation.checks import BEATS_MOST_ACTIVE, ENOUGH_CONVERSIONS, NO_LIKELY_LEAK, Check, judge
from conv_assets.evaluation.lift import wilson
from conv_assets.roster import Campaign

Row = Mapping[str, Any]
_DEFAULT_REACH = 0.05
_VERDICTS = {
    NO_LIKELY_LEAK: "Possible leak",
    ENOUGH_CONVERSIONS: "Too few conversions",
    BEATS_MOST_ACTIVE: "No clear gain",
}


@dataclass(frozen=True)
class Result:
    campaign: Campaign
    evidence: Row
    audience: Row | None
    explanation: Row | None
    stale: bool
    """Whether it was trained on an earlier run's data."""

    @cached_property
    def checks(self) -> list[Check]:
        return judge(self.evidence)

    @cached_property
    def verdict(self) -> str:
        """The gravest failed check, in a few words."""
        if self.evidence["telling"] is None:
            return "Not checked for leaks"
        failed = {check.name for check in self.checks if not check.passed}
        return next((words for name, words in _VERDICTS.items() if name in failed), "Checks passed")

    @property
    def served(self) -> Row:
        return next(row for row in self.evidence["aucs"] if row["served"])

    @property
    def rate(self) -> float:
        return self.evidence["tested_converters"] / max(self.evidence["users"], 1)

    @property
    def reach(self) -> float:
        return self.audience["rows"] / max(self.audience["eligible"], 1) if self.audience else _DEFAULT_REACH

    @cached_property
    def headline(self) -> Row | None:
        """The lift at the narrowest measured reach that holds the audience, give or take rounding."""
        return next((row for row in self.evidence["lift"] if row["reach"] >= 0.98 * self.reach), None)

    @cached_property
    def steps(self) -> list[Row]:
        """The lift table, with the lift of only those users that each row adds to the one before."""
        steps, reach, recall = [], 0.0, 0.0
        for row in self.evidence["lift"]:
            width, found = row["reach"] - reach, row["recall"] - recall
            surely = (
                float(wilson(found, self.evidence["tested_converters"])[0]) > width and row["lift_low"] > 1
            )
            steps.append(row | {"added_lift": found / width, "adds_better": surely})
            reach, recall = row["reach"], row["recall"]
        return steps

    @property
    def widest(self) -> Row | None:
        """The widest reach whose added users clearly beat the average, if the model beats chance at all."""
        if (self.served["auc_low"] or 0) <= 0.5:
            return None
        growing = [row for row in self.steps if row["adds_better"]]
        return growing[-1] if growing else next((row for row in self.steps if row["lift_low"] > 1), None)
