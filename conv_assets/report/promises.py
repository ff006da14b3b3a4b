"""Says in words whether the audiences delivered the converters that were forecast for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conv_assets.report.outcomes import CampaignOutcome, Kept, Promise
from conv_assets.report.words import about, counted, long_date

_HEADLINES = {
    Kept.WITHIN: ("Yes, within the range", "So far, within the range"),
    Kept.ABOVE: ("Yes, and more", "So far, yes, and more"),
    Kept.BELOW: ("No, it fell short", "So far, no"),
}
"""By a promise's result, the answer once its horizon is over and the answer until then."""
_SIDES = {Kept.ABOVE: "above", Kept.BELOW: "below"}


def _due(count: float) -> str:
    return "1 was due" if about(count) == "1" else f"{about(count)} were due"


def due_and_delivered(promise: Promise) -> str:
    """Return a sentence with one promise's figures."""
    converters = counted(promise.delivered, "converter")
    due = f"{_due(promise.promised_so_far)} ({promise.promised_low:,} to {promise.promised_high:,})"
    if promise.is_over:
        return f"Its audience of {long_date(promise.as_of)} delivered {converters}, where {due}."
    return (
        f"Its audience of {long_date(promise.as_of)} has delivered {converters} in {promise.days} of "
        f"{counted(promise.horizon_days, 'day')}, where {due}."
    )


def tally(results: Counter[Kept]) -> str:
    """Count the results, as in "3 came within the range, 1 below it"."""
    misses = [f"{results[kept]} {side} it" for kept, side in _SIDES.items() if results[kept]]
    return ", ".join([f"{results[Kept.WITHIN] or 'none'} came within the range", *misses])


def campaign_verdict(outcome: CampaignOutcome) -> str | None:
    """Return whether one campaign's promises came true, or None if no audience has been in service for a day."""
    latest = outcome.latest_promise
    if latest is None:
        if outcome.promises:
            return "There is nothing to judge: the logs have no sign that the campaign was shown."
        return None
    once_over, until_then = _HEADLINES[latest.kept]
    answer = once_over if latest.is_over else until_then
    if not (latest.delivered or latest.promised_low):
        answer = "There is too little to tell by"
    sentences = [f"{answer}.", due_and_delivered(latest)]
    results = Counter(promise.kept for promise in outcome.promises if promise.is_over and promise.shown)
    if results.total() > 1:
        sentences.append(f"Of the {results.total()} whose time is up, {tally(results)}.")
    return " ".join(sentences)


@dataclass(frozen=True)
class OverallVerdict:
    """Whether the campaigns' promises came true, and the ids of the campaigns that `fell_short`."""

    text: str
    fell_short: Sequence[str]


def overall_verdict(outcomes: Mapping[str, CampaignOutcome]) -> OverallVerdict | None:
    """Judge the latest promise of each campaign, given by id. It returns None if there is none to judge."""
    latest = {
        campaign_id: promise
        for campaign_id, outcome in outcomes.items()
        if (promise := outcome.latest_promise)
    }
    if not latest:
        return None
    promises = latest.values()
    due = sum(promise.promised_so_far for promise in promises)
    delivered = sum(promise.delivered for promise in promises)
    results = Counter(promise.kept for promise in promises)
    answer = overall_answer(due, delivered, results)
    if not all(promise.is_over for promise in promises):
        answer = f"So far, {answer[0].lower()}{answer[1:]}"
    text = (
        f"{answer}. The audiences delivered {counted(delivered, 'converter')}, where {_due(due)}. "
        f"Of {counted(len(latest), 'campaign')}, {tally(results)}."
    )
    fell_short = [campaign_id for campaign_id, promise in latest.items() if promise.kept == Kept.BELOW]
    return OverallVerdict(text, fell_short)


def overall_answer(due: float, delivered: int, results: Counter[Kept]) -> str:
    """Answer whether several forecasts came true, given their totals and how many had each result.

    They did not if the total is off by more than a third, and by more than chance. A fifth of the results should lie
    outside an 80% interval, so they came true only partly if over a third do.
    """
    is_beyond_chance = abs(delivered - due) > 2 * due**0.5
    if is_beyond_chance and delivered < due * 0.75:
        return "No, the total fell short"
    if is_beyond_chance and delivered > due / 0.75:
        return "The total was well above them"
    if results[Kept.WITHIN] < results.total() * 2 / 3:
        return "Partly"
    return "Yes"
