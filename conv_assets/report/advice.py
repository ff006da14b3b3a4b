"""Each campaign's one recommendation on spending, which the report, the terminal and the Dagster UI all show."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.evaluation.checks import Spend
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.project import Scope
from conv_assets.report.results import Result, read_results
from conv_assets.report.sizing import Suggestion, beats_anyone, suggest_size
from conv_assets.report.words import counted, lift_with_interval, times
from conv_assets.roster import Campaign

_LEAST_FORECAST = 1.1
"""The lift that members must be forecast to have, where theirs cannot be measured."""


class Status(StrEnum):
    """From the most spending to the least."""

    SPEND = "Spend"
    CUT_BACK = "Cut back"
    TRIAL = "Trial only"
    HOLD = "Do not spend"
    WAITING = "No results yet"


@dataclass(frozen=True)
class Recommendation:
    """`sentence` says what to do and why. It may hold users' words, unescaped."""

    status: Status
    sentence: str
    suggestion: Suggestion | None = None
    """The other size that the sentence names."""

    @property
    def text(self) -> str:
        """The sentence, and the setting that takes its suggestion."""
        how = self.suggestion and f" Set {self.suggestion.setting} in its row of campaigns."
        return self.sentence + (how or "")


NO_RESULTS = Recommendation(Status.WAITING, "It has no audience to spend on yet. Do `conv-assets run`.")


def _failures(result: Result, allowed: Spend) -> Iterator[str]:
    return (check.message for check in result.checks if check.allows == allowed)


def _reasons_to_hold(result: Result, audience: AudienceFacts) -> Iterator[str]:
    yield from _failures(result, Spend.NOTHING)
    if audience.most_profitable and not audience.most_profitable.users:
        yield "At its cost per user and its margin, no size of audience is expected to pay."
    elif not audience.rows:
        yield audience.warning or "Its audience is empty."


def _reasons_for_a_trial(result: Result, audience: AudienceFacts) -> Iterator[str]:
    yield from _failures(result, Spend.TRIAL)
    if not result.lift:
        yield f"Its lift cannot be measured yet: that takes {FEWEST_CONVERTERS} converters in the days of the test."
    if audience.objective == "uplift":
        yield "Its members are chosen for what the ads should add, which its control group has yet to confirm."
    is_shared_out = audience.objective == "conversions" and not result.is_likeliest
    if is_shared_out and result.lift and (result.own_lift or 0) < _LEAST_FORECAST <= result.lift.lift:
        yield "Its best users went to other campaigns, and those left are hardly likelier to convert than anyone."


def _support(result: Result) -> str:
    """Why an audience that beats picking at random is worth spending on."""
    assert result.lift and result.own_lift is not None
    if result.is_likeliest:
        return f"An audience of this size converted {lift_with_interval(result.lift)} as often as anyone."
    return f"Its members are forecast to convert {times(result.own_lift)} as often as anyone."


def recommend(result: Result) -> Recommendation:
    """The gravest finding decides. Only an audience that has clearly beaten picking at random gets `SPEND`."""
    if (audience := result.audience) is None:
        return NO_RESULTS
    if reasons := " ".join(_reasons_to_hold(result, audience)):
        return Recommendation(Status.HOLD, f"Do not spend on this audience as it is. {reasons}")
    if reason := next(_reasons_for_a_trial(result, audience), None):
        return Recommendation(Status.TRIAL, f"Keep the spend to a trial. {reason}")
    assert result.lift
    other = suggest_size(result.evidence, audience)
    if other and other.users < audience.rows and beats_anyone(result.evidence, other.share):
        now = counted(audience.rows, "user")
        return Recommendation(
            Status.CUT_BACK, f"Spend, but cut back from {now} to {other.size}: {other.why}.", other
        )
    other = (
        other
        if other and other.users > audience.rows and beats_anyone(result.evidence, other.share)
        else None
    )
    widen = f" You can widen it to {other.size}: {other.why}." if other else ""
    if not beats_anyone(result.evidence, audience.share):
        chance = f"At this size its lift, {lift_with_interval(result.lift)}, does not clearly beat picking at random."
        return Recommendation(Status.TRIAL, f"Keep the spend to a trial. {chance}{widen}", other)
    return Recommendation(Status.SPEND, f"Spend on this audience. {_support(result)}{widen}", other)


def recommendations(scope: Scope, campaigns: list[Campaign]) -> dict[str, Recommendation]:
    """By campaign key, from what the store holds. Nothing is built."""
    found = {result.campaign.key: recommend(result) for result in read_results(scope, campaigns)}
    return {campaign.key: found.get(campaign.key, NO_RESULTS) for campaign in campaigns}
