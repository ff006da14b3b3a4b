"""Makes each campaign's one recommendation on spending, which the report, the terminal and the Dagster UI all show."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.verdicts import ADDS, HARMS, LITTLE
from conv_assets.evaluation.checks import Spend
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.report.notices import LeakNotice
from conv_assets.report.results import CampaignResult, read_results
from conv_assets.report.sizing import Suggestion, beats_anyone, suggest_size
from conv_assets.report.words import about, counted, lift_with_interval, long_date, times
from conv_assets.roster import Campaign

_TRIAL = "Keep the spend to a trial."
_LEAST_FORECAST = 1.1
"""The lift that members must be forecast to have, where theirs cannot be measured."""


class Status(StrEnum):
    """How much to spend on an audience, from the most to the least."""

    SPEND = "Spend"
    CUT_BACK = "Cut back"
    TRIAL = "Trial only"
    HOLD = "Do not spend"
    WAITING = "No results yet"


@dataclass(frozen=True)
class Recommendation:
    """Advice on one campaign. `sentence` says what to do and why, and may contain users' words, unescaped."""

    status: Status
    sentence: str
    suggestion: Suggestion | None = None
    """The other size that the sentence names."""

    @property
    def text(self) -> str:
        """The sentence, followed by the setting that carries out its suggestion."""
        if not self.suggestion:
            return self.sentence
        return f"{self.sentence} Set {self.suggestion.setting} in its row of campaigns."


NO_RESULTS = Recommendation(Status.WAITING, "It has no audience to spend on yet. Do `conv-assets run`.")


def _failures(result: CampaignResult, allowed: Spend) -> Iterator[str]:
    """Yield the messages of the failed checks that allow only this much spending."""
    return (check.message for check in result.checks if check.allows == allowed)


def _experiment(result: CampaignResult, verdict: str) -> list[str]:
    """Return the summary of the campaign's control group in a list if it has this verdict, and else an empty list."""
    added = result.outcome.added
    return [added.summary] if added and added.verdict == verdict else []


def _reasons_to_hold(result: CampaignResult, audience: AudienceFacts) -> Iterator[str]:
    yield from _failures(result, Spend.NOTHING)
    if result.leak:
        yield result.leak.describe(result.carried)
    yield from _experiment(result, HARMS)
    if audience.most_profitable and not audience.most_profitable.users:
        yield "At its cost per user and its margin, no size of audience is expected to pay."
    elif not audience.rows:
        yield audience.warning or "Its audience is empty."


def _reasons_for_a_trial(result: CampaignResult, audience: AudienceFacts) -> Iterator[str]:
    evidence = result.evidence
    if evidence.has_gone_quiet and (latest := evidence.tracking.last_conversion):
        yield (
            f"Too few have converted lately ({evidence.later_converters}) to test it on later days. The latest did "
            f"on {long_date(day_date(latest))}. If the campaign is over, give it an end_date."
        )
    yield from _failures(result, Spend.TRIAL)
    if (last := result.outcome.latest_promise) and last.is_broken:
        yield (
            f"Its audience of {long_date(last.as_of)} has delivered {counted(last.delivered, 'converter')}, "
            f"where {about(last.promised_so_far)} were due."
        )
    yield from _experiment(result, LITTLE)
    if audience.objective == "uplift":
        if not _experiment(result, ADDS):
            yield "Its members are chosen for what the ads should add, which no control group has confirmed yet."
    elif not result.lift:
        count = evidence.tested_converters
        yield f"Its lift cannot be measured yet: the test had {count} converters, and it takes {FEWEST_CONVERTERS}."
    elif audience.objective == "conversions" and (result.own_lift or 0) < _LEAST_FORECAST <= result.lift.lift:
        yield "Of the users whom it may have, its members are forecast to be hardly better than any others."


def _support(result: CampaignResult, audience: AudienceFacts) -> list[str]:
    """Return the sentences that speak for spending."""
    sentences = _experiment(result, ADDS)
    if result.lift and result.is_likeliest:
        sentences.append(
            f"An audience of this size converted {lift_with_interval(result.lift)} as often as anyone."
        )
    elif result.own_lift is not None and audience.objective != "uplift":
        sentences.append(f"Its members are forecast to convert {times(result.own_lift)} as often as anyone.")
    if result.evidence.tested_on == "user_folds":
        sentences.append("It has not been tested on later days, so that may flatter.")
    return sentences


def _at_what_size(result: CampaignResult, audience: AudienceFacts) -> Recommendation:
    """Recommend a size for an audience that nothing else speaks against.

    An audience that is chosen by uplift gets here only if its control group has proven it.
    """

    def is_proven(share: float) -> bool:
        return audience.objective == "uplift" or beats_anyone(result.evidence, share)

    suggestion = suggest_size(result.evidence, audience)
    if (
        suggestion
        and suggestion.users < audience.rows
        and (is_proven(suggestion.share) or is_proven(audience.share))
    ):
        change = f"from {counted(audience.rows, 'user')} to {suggestion.size}"
        return Recommendation(Status.CUT_BACK, f"Spend, but cut back {change}: {suggestion.why}.", suggestion)
    wider = (
        suggestion
        if suggestion and suggestion.users > audience.rows and is_proven(suggestion.share)
        else None
    )
    if result.lift and not is_proven(audience.share):
        sentences = [_TRIAL, f"The lift at this size, {lift_with_interval(result.lift)}, could be chance."]
        if wider:
            sentences.append(
                f"To spend more, first widen it to {wider.size}, which clearly beat picking at random."
            )
        return Recommendation(Status.TRIAL, " ".join(sentences), wider)
    sentences = ["Spend on this audience.", *_support(result, audience)]
    if wider:
        sentences.append(f"You can widen it to {wider.size}: {wider.why}.")
    return Recommendation(Status.SPEND, " ".join(sentences), wider)


def recommend(result: CampaignResult) -> Recommendation:
    """Return the campaign's recommendation, which its gravest finding decides.

    Only an audience that has clearly beaten picking at random gets `SPEND`.
    """
    if result.leak and result.leak.is_withheld:
        sentences = [*_failures(result, Spend.NOTHING), result.leak.describe(result.carried)]
        return Recommendation(Status.HOLD, f"Its new list was withheld. {' '.join(sentences)}")
    if (audience := result.audience) is None:
        return NO_RESULTS
    if reasons := " ".join(_reasons_to_hold(result, audience)):
        return Recommendation(Status.HOLD, f"Do not spend on this audience as it is. {reasons}")
    if reason := next(_reasons_for_a_trial(result, audience), None):
        return Recommendation(Status.TRIAL, f"{_TRIAL} {reason}")
    return _at_what_size(result, audience)


def recommendations(
    scope: Scope, campaigns: list[Campaign], leaks: Mapping[str, LeakNotice] | None = None
) -> dict[str, Recommendation]:
    """Return each campaign's recommendation by its key, from what the store holds. Nothing is built."""
    with_results = {
        result.campaign.key: recommend(result) for result in read_results(scope, campaigns, leaks)
    }
    return {campaign.key: with_results.get(campaign.key, NO_RESULTS) for campaign in campaigns}
