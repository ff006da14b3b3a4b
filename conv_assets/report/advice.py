"""Makes each campaign's one recommendation on spending, which the report, the terminal and the Dagster UI all show."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.verdicts import ADDS, HARMS, LITTLE
from conv_assets.audiences.track_record import Week
from conv_assets.evaluation.checks import Spend
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.report.notices import LeakNotice
from conv_assets.report.pooling import FEWEST_OWN
from conv_assets.report.promises import due_and_delivered
from conv_assets.report.results import CampaignResult, read_results
from conv_assets.report.sizing import Suggestion, is_proven, suggest_size
from conv_assets.report.words import counted, lift_with_interval, long_date, times
from conv_assets.roster import Campaign

_TRIAL = "Keep the spend to a trial."
_IF_OVER = "If the campaign is over, give it an end_date."
_LEAST_FORECAST = 1.1
"""The lift that members must be forecast to have, where theirs cannot be measured."""
_STILL_ENOUGH_LATELY = 3
"""A campaign needs `FEWEST_CONVERTERS` within a horizon to be proven, and this many to stay so."""
_SILENT_DAYS, _TOO_MANY_MISSING = 14, 5
"""Conversions have stopped after this many days without one, if the earlier pace would have brought this many."""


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
    figures: Mapping[str, float] = field(default_factory=dict)
    """The lift and the forecast behind it, with their intervals, by their columns in `recommendations.csv`."""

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


def _verdict(result: CampaignResult) -> tuple[str | None, str | None]:
    """Return the verdict of the campaign's control group and its summary. A daily refresh keeps the week's."""
    if week := result.recorded_week:
        return week.verdict, week.verdict_summary
    added = result.outcome.added
    return (added.verdict, added.summary) if added else (None, None)


def _experiment(result: CampaignResult, wanted: str) -> list[str]:
    """Return the summary of the campaign's control group in a list if it has this verdict, and else an empty list."""
    verdict, summary = _verdict(result)
    return [summary] if summary and verdict == wanted else []


def _broken_promise(result: CampaignResult) -> str | None:
    """Return a sentence if the latest promise was broken, and today's forecast is still far above what it delivered.

    A forecast that has come down since is no reason to spend less. A daily refresh keeps the week's finding.
    """
    if result.recorded_week:
        return result.recorded_week.broken_promise
    promise, audience = result.outcome.latest_promise, result.audience
    if not (promise and promise.is_broken and audience):
        return None
    due_today = promise.users * (audience.mean_score or 0) * promise.days / promise.horizon_days
    low, _ = result.evidence.interval(due_today)
    return due_and_delivered(promise) if promise.delivered < low else None


def _reasons_to_hold(result: CampaignResult, audience: AudienceFacts) -> Iterator[str]:
    yield from _failures(result, Spend.NOTHING)
    if result.leak:
        yield result.leak.describe(result.carried)
    # Harm is told on the day that it shows, even by a daily refresh.
    if (added := result.outcome.added) and added.verdict == HARMS:
        yield added.summary
    if audience.most_profitable and not audience.most_profitable.users:
        yield "At its cost per user and its margin, no size of audience is expected to pay."
    elif not audience.rows:
        yield audience.warning or "Its audience is empty."


def _too_few_lately(result: CampaignResult) -> str | None:
    """Return a sentence if the campaign has had too few converters lately for a list of it to be relied on."""
    evidence = result.evidence
    needed = _STILL_ENOUGH_LATELY if result.was_proven else FEWEST_CONVERTERS
    latest = evidence.tracking.last_conversion
    if not (evidence.has_gone_quiet and latest and (evidence.later_converters or 0) < needed):
        return None
    sentence = (
        f"Too few of the users whom it could have listed have converted lately ({evidence.later_converters}) "
        "to test it on later days."
    )
    if result.trained_as_of - latest > _SILENT_DAYS:
        sentence += f" Nobody has since {long_date(day_date(latest))}. {_IF_OVER}"
    return sentence


def _has_stopped(result: CampaignResult) -> str | None:
    """Return a sentence if conversions have stopped dead within the tested period, as when a product is sold out."""
    evidence = result.evidence
    latest = evidence.tracking.last_conversion
    if not (latest and evidence.later_converters and evidence.horizon_days):
        return None
    silent_days = result.trained_as_of - latest - 1
    missing = evidence.later_converters * silent_days / max(evidence.horizon_days - silent_days, 1)
    if silent_days < _SILENT_DAYS or missing < _TOO_MANY_MISSING:
        return None
    return f"Nobody has converted since {long_date(day_date(latest))}. {_IF_OVER}"


def _reasons_for_a_trial(result: CampaignResult, audience: AudienceFacts) -> Iterator[str | None]:
    yield _too_few_lately(result)
    yield _has_stopped(result)
    yield from _failures(result, Spend.TRIAL)
    yield _broken_promise(result)
    yield from _experiment(result, LITTLE)
    if audience.objective == "uplift":
        if not _experiment(result, ADDS):
            yield "Its members are chosen for what the ads should add, which no control group has confirmed yet."
    elif not result.lift:
        count = counted(round(result.pooled.converters), "converter")
        yield f"Its lift cannot be measured yet: there is evidence from {count}, and it takes {FEWEST_OWN}."
    elif (
        audience.objective == "conversions"
        and not result.members_lift
        and (result.own_lift or 0) < _LEAST_FORECAST <= result.lift.lift
    ):
        yield "Of the users whom it may have, its members are forecast to be hardly better than any others."


def _support(result: CampaignResult, audience: AudienceFacts) -> list[str]:
    """Return the sentences that speak for spending."""
    sentences = _experiment(result, ADDS)
    if audience.objective == "uplift":
        return sentences
    if lift := result.members_lift:
        sentences.append(f"Its members should convert {lift_with_interval(lift)} as often as anyone.")
        if lift.lift_low <= 1:
            sentences.append("That was clear in an earlier week, and is still likely.")
    elif result.own_lift is not None:
        sentences.append(f"Its members are forecast to convert {times(result.own_lift)} as often as anyone.")
    if result.evidence.tested_on == "user_folds" and not result.pooled.has_deliveries:
        sentences.append("It has not been tested on later days, so that may flatter.")
    return sentences


def _trial(reason: str, audience: AudienceFacts, suggestion: Suggestion | None) -> Recommendation:
    """Recommend a trial. A more profitable size is still named, since the reason does not speak against that size."""
    if suggestion and audience.most_profitable:
        advice = f"Try it with {suggestion.size}: {suggestion.why}."
        return Recommendation(Status.TRIAL, f"{_TRIAL} {reason} {advice}", suggestion)
    return Recommendation(Status.TRIAL, f"{_TRIAL} {reason}")


def _at_what_size(
    result: CampaignResult, audience: AudienceFacts, suggestion: Suggestion | None
) -> Recommendation:
    """Recommend a size for an audience that nothing else speaks against.

    An audience that is chosen by uplift gets here only if its control group has proven it.
    """
    is_uplift = audience.objective == "uplift"
    is_proven_now = is_uplift or is_proven(result)
    is_proven_then = suggestion is not None and (is_uplift or is_proven(result, suggestion.share))
    if suggestion and suggestion.users < audience.rows and (is_proven_now or is_proven_then):
        change = f"from {counted(audience.rows, 'user')} to {suggestion.size}"
        return Recommendation(Status.CUT_BACK, f"Spend, but cut back {change}: {suggestion.why}.", suggestion)
    if not is_proven_now and (lift := result.members_lift or result.lift):
        reason = f"The lift at this size, {lift_with_interval(lift)}, could be chance."
        if suggestion and is_proven_then and not audience.most_profitable:
            advice = (
                f"To spend more, first widen it to {suggestion.size}, which clearly beats picking at random."
            )
            return Recommendation(Status.TRIAL, f"{_TRIAL} {reason} {advice}", suggestion)
        return _trial(reason, audience, suggestion)
    sentences = ["Spend on this audience.", *_support(result, audience)]
    if suggestion:
        sentences.append(f"You can widen it to {suggestion.size}: {suggestion.why}.")
        if not is_proven_then:
            sentences.append("The lift at that size is not proven yet.")
    elif audience.budget:
        sentences.append("The budget has set its size.")
    return Recommendation(Status.SPEND, " ".join(sentences), suggestion)


def _figures(result: CampaignResult) -> dict[str, float]:
    figures = {"lift": result.own_lift, "expected_conversions": result.expected_conversions}
    if lift := result.members_lift:
        figures |= {"lift_low": lift.lift_low, "lift_high": lift.lift_high}
    if result.expected_interval:
        figures["expected_low"], figures["expected_high"] = result.expected_interval
    return {name: figure for name, figure in figures.items() if figure is not None}


def _decide(result: CampaignResult) -> Recommendation:
    if result.leak and result.leak.is_withheld:
        sentences = [*_failures(result, Spend.NOTHING), result.leak.describe(result.carried)]
        return Recommendation(Status.HOLD, f"Its new list was withheld. {' '.join(sentences)}")
    if (audience := result.audience) is None:
        return NO_RESULTS
    if reasons := " ".join(_reasons_to_hold(result, audience)):
        return Recommendation(Status.HOLD, f"Do not spend on this audience as it is. {reasons}")
    suggestion = suggest_size(result, audience)
    if reason := next(filter(None, _reasons_for_a_trial(result, audience)), None):
        return _trial(reason, audience, suggestion)
    return _at_what_size(result, audience, suggestion)


def recommend(result: CampaignResult) -> Recommendation:
    """Return the campaign's recommendation, which its gravest finding decides.

    Only an audience that has clearly beaten picking at random gets `SPEND`.
    """
    return replace(_decide(result), figures=_figures(result))


def week_with_advice(result: CampaignResult, advice: Recommendation) -> Week:
    """Return the campaign's row of the track record, with what next week's advice needs to know of this one."""
    if result.recorded_week:
        return result.recorded_week
    verdict, summary = _verdict(result)
    suggestion, audience = advice.suggestion, result.audience
    return result.week.model_copy(
        update={
            "is_proven": advice.status in (Status.SPEND, Status.CUT_BACK),
            "suggested_share": suggestion.share if suggestion else None,
            "suggests_cut": bool(suggestion and audience and suggestion.users < audience.rows),
            "broken_promise": _broken_promise(result),
            "verdict": verdict,
            "verdict_summary": summary,
        }
    )


def recommendations(
    scope: Scope, campaigns: list[Campaign], leaks: Mapping[str, LeakNotice] | None = None
) -> dict[str, Recommendation]:
    """Return each campaign's recommendation by its key, from what the store holds. Nothing is built."""
    with_results = {
        result.campaign.key: recommend(result) for result in read_results(scope, campaigns, leaks)
    }
    return {campaign.key: with_results.get(campaign.key, NO_RESULTS) for campaign in campaigns}
