"""Renders `report.html`."""

import base64
import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from statistics import median
from typing import Any

from markupsafe import Markup

from conv_assets.evaluation.measured import Lift
from conv_assets.report.advice import NO_RESULTS, Recommendation, Status, recommend
from conv_assets.report.figures import campaign_charts, model_names
from conv_assets.report.outcomes import Outcomes
from conv_assets.report.results import CampaignResult
from conv_assets.report.sizing import added_lift
from conv_assets.report.templating import TEMPLATES
from conv_assets.roster import Campaign
from conv_assets.seeds.rules import RULES

OPEN_SECTIONS = 50
"""Further campaigns' sections are stored compressed, and join the page when they are asked for."""
_WEEKS_SHOWN = 13
_TONES = {Status.SPEND: "good", Status.HOLD: "bad"}


def _sizes(result: CampaignResult) -> list[dict[str, Any]]:
    """Return the rows of the table of sizes: those of `lift.csv` and, in its place among them, the audience's own."""
    audience_lift = result.lift if result.is_likeliest else None
    rows: list[Lift] = list(result.evidence.lift)
    if audience_lift:
        rows = [row for row in rows if abs(row.reach / audience_lift.reach - 1) > 0.05]
        rows.append(audience_lift)
    rows.sort(key=lambda row: row.reach)
    return [
        dict(row) | {"is_own": row is audience_lift, "added_lift": added_lift(result.evidence, narrow, wide)}
        for row, (narrow, wide) in zip(rows, pairwise([0, *(row.reach for row in rows)]), strict=True)
    ]


def _section(result: CampaignResult, advice: Recommendation, shared: Mapping[str, Any]) -> str:
    return TEMPLATES.get_template("campaign.html").render(
        shared, r=result, advice=advice, sizes=_sizes(result), charts=campaign_charts(result.evidence)
    )


def render_page(
    results: Sequence[CampaignResult],
    *,
    titles: Mapping[str, str],
    last_day: date,
    advice: Mapping[str, Recommendation] | None = None,
    waiting: Sequence[Campaign] = (),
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
