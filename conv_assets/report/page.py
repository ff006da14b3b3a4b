"""Renders `report.html`."""

import base64
import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from statistics import median
from typing import Any

from markupsafe import Markup

from conv_assets.evaluation.lift import FEWEST_CONVERTERS, REACHES
from conv_assets.evaluation.measured import Lift
from conv_assets.maths.shrinkage import LiftPosterior, between
from conv_assets.report.advice import NO_RESULTS, Recommendation, Status, recommend
from conv_assets.report.figures import campaign_charts, model_names
from conv_assets.report.outcomes import Outcomes
from conv_assets.report.pooling import lift_of, selected_reach
from conv_assets.report.promises import campaign_verdict, overall_verdict
from conv_assets.report.results import CampaignResult
from conv_assets.report.rivals import Rivals
from conv_assets.report.templating import TEMPLATES
from conv_assets.roster import Campaign
from conv_assets.seeds.rules import RULES

OPEN_SECTIONS = 50
"""Further campaigns' sections are stored compressed, and join the page when they are asked for."""
_WEEKS_SHOWN = 13
_MOST_NAMED = 12
"""The top of the page names this many campaigns in one list, and counts the rest."""
_TONES = {Status.SPEND: "good", Status.HOLD: "bad"}


def _reach(result: CampaignResult, share: float) -> float:
    return selected_reach(result.audience, share) if result.audience else share


def _lifts(result: CampaignResult, posterior: LiftPosterior | None, shares: Sequence[float]) -> list[Lift]:
    """Return the lift of an audience of each of these shares, with the share as its `reach`."""
    if posterior is None:
        return []
    return [
        lift_of(posterior, between(0, _reach(result, share))).model_copy(update={"reach": share})
        for share in shares
    ]


def _sizes(result: CampaignResult, usual_sizes: Sequence[Lift]) -> list[dict[str, Any]]:
    """Return the rows of the table of sizes: the usual ones and, in its place among them, the audience's own."""
    rows, own = list(usual_sizes), None
    if result.audience and result.lift and result.is_likeliest:
        own = result.lift.model_copy(update={"reach": result.audience.share})
        rows = [own, *(row for row in rows if abs(row.reach / own.reach - 1) > 0.05)]
    sizes, last_reach, last_recall = [], 0.0, 0.0
    for row in sorted(rows, key=lambda row: row.reach):
        reach = _reach(result, row.reach)
        recall = row.lift * reach
        if reach > last_reach:
            added_lift = (recall - last_recall) / (reach - last_reach)
            sizes.append(dict(row) | {"is_own": row is own, "recall": recall, "added_lift": added_lift})
        last_reach, last_recall = reach, recall
    return sizes


def _section(result: CampaignResult, advice: Recommendation, shared: Mapping[str, Any]) -> str:
    lifts, rule_lifts = (
        _lifts(result, posterior, REACHES) for posterior in (result.pooled.model, result.pooled.rule)
    )
    return TEMPLATES.get_template("campaign.html").render(
        shared,
        r=result,
        advice=advice,
        sizes=_sizes(result, lifts),
        charts=campaign_charts(result.evidence, lifts, rule_lifts),
        promises_verdict=campaign_verdict(result.outcome),
    )


def _not_ready(
    advised: Sequence[tuple[CampaignResult, Recommendation]], waiting: Sequence[Campaign]
) -> dict[Status, list[Campaign]]:
    """Return the campaigns that are not ready to be spent on, by status and the gravest first."""
    groups: dict[Status, list[Campaign]] = {Status.HOLD: [], Status.WAITING: list(waiting), Status.TRIAL: []}
    for result, recommendation in advised:
        if recommendation.status in groups:
            groups[recommendation.status].append(result.campaign)
    return {status: campaigns for status, campaigns in groups.items() if campaigns}


def render_page(
    results: Sequence[CampaignResult],
    *,
    titles: Mapping[str, str],
    last_day: date,
    advice: Mapping[str, Recommendation] | None = None,
    waiting: Sequence[Campaign] = (),
    campaigns: Iterable[Campaign] = (),
    ended: Sequence[str] = (),
    label: str | None = None,
    pages: Mapping[str, int] | None = None,
    outcomes: Outcomes | None = None,
    response: str = "",
) -> str:
    """Return the HTML of the whole report.

    Args:
        results: The campaigns that have results. The one with most converters is shown first.
        last_day: The last day of the logs that the results rest on.
        titles: What to call each campaign, by id.
        advice: The results' recommendations by campaign key, if they have been worked out already.
        waiting: The active campaigns that have no results.
        campaigns: All that a feature may name, ended ones included. By default, those of the results.
        ended: The ids of the campaigns that a rollback left out.
        label: A notice for the top, such as that the data is simulated.
        pages: The landing pages' count by status.
        outcomes: What the campaigns came to together.
        response: The section on what an impression is worth.
    """
    results = sorted(results, key=lambda result: -result.evidence.converters)
    advised = [(result, advice[result.campaign.key] if advice else recommend(result)) for result in results]
    tests = [test for result in results for test in result.evidence.tests]
    cold_start_aucs = [test.auc for test in tests if test.model == "cold_start" and test.auc]
    shared = {
        "titles": titles,
        "tones": _TONES,
        "model_names": model_names(),
        "rules": RULES,
        "fewest_converters": FEWEST_CONVERTERS,
        "rivals": Rivals(campaigns or [result.campaign for result in results], results),
        "weeks_shown": _WEEKS_SHOWN,
        "cold_start": median(cold_start_aucs) if cold_start_aucs else None,
    }
    sections = [
        (result.campaign.key, _section(result, recommendation, shared)) for result, recommendation in advised
    ]
    packed = gzip.compress(json.dumps(dict(sections[OPEN_SECTIONS:])).encode(), 6, mtime=0)
    script = TEMPLATES.get_template("report.js").render(open_sections=OPEN_SECTIONS)
    counts = Counter(
        [*(recommendation.status for _, recommendation in advised), *(NO_RESULTS.status for _ in waiting)]
    )
    return TEMPLATES.get_template("report.html").render(
        shared,
        advised=advised,
        statuses={status: counts[status] for status in Status if counts[status]},
        waiting=waiting,
        not_ready=_not_ready(advised, waiting),
        most_named=_MOST_NAMED,
        promises=overall_verdict({result.campaign.id: result.outcome for result in results}),
        trained_as_of=min(
            (result.trained_as_of for result in results if result.audience and result.audience.trained_as_of),
            default=None,
        ),
        ended=ended,
        withheld=[result.campaign for result in results if result.is_withheld],
        no_results=NO_RESULTS,
        last_day=last_day,
        label=label,
        pages=pages or {},
        outcomes=outcomes or Outcomes(),
        holds_back=any(
            result.audience and result.audience.control + result.audience.holdout for result in results
        ),
        response=response,
        sections=[Markup(html) for _, html in sections[:OPEN_SECTIONS]],
        packed=base64.b64encode(packed).decode(),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
