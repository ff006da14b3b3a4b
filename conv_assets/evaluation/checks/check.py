"""What a check is: a function from a campaign's evidence to a finding, and what its failure means for spending."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from conv_assets.evaluation.measured import Evidence

__all__ = ["Check", "CheckSpec", "Evidence", "Finding", "Spend", "check"]


class Spend(IntEnum):
    """How much may be spent on a campaign's audience, least first."""

    NOTHING = 0
    TRIAL = 1
    FULL = 2


@dataclass(frozen=True)
class Finding:
    """What a check's function returns. `message` and `facts` may hold users' words, unescaped.

    Attributes:
        passed: Whether the campaign passes.
        message: Whole sentences for a campaign manager. A failure says what to do.
        facts: Any figures behind the message.
        tested: False if there was too little to go on, whether or not that counts as a pass.
    """

    passed: bool
    message: str
    facts: dict[str, Any] = field(default_factory=dict)
    tested: bool = True


@dataclass(frozen=True)
class Check:
    """One check's result for one campaign, with the spending that it `allows`. `facts["tested"]` is always set."""

    name: str
    passed: bool
    message: str
    facts: dict[str, Any]
    allows: Spend


@dataclass(frozen=True)
class CheckSpec:
    """A declared check. Calling it with a campaign's evidence gives that campaign's result."""

    name: str
    description: str
    failure_allows: Spend
    function: Callable[[Evidence], Finding]

    def __call__(self, evidence: Evidence) -> Check:
        finding = self.function(evidence)
        allows = Spend.FULL if finding.passed else self.failure_allows
        facts = {"tested": finding.tested} | finding.facts
        return Check(self.name, finding.passed, finding.message, facts, allows)


def check(*, failure_allows: Spend) -> Callable[[Callable[[Evidence], Finding]], CheckSpec]:
    """Declare a check. Name it as the entry point `check.NAME` of `conv_assets.plugins` to run it on every campaign.

    The first paragraph of the function's docstring describes it in the Dagster UI. A campaign that fails it is
    recommended no more than `failure_allows`, with the finding's message as the reason.
    """

    def declare(function: Callable[[Evidence], Finding]) -> CheckSpec:
        description = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        return CheckSpec(function.__name__, description, failure_allows, function)

    return declare
