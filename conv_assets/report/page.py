"""Renders `report.html`."""

import base64
import gzip
import hashlib
import json
import math
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from conv_assets import __version__
from conv_assets.report.charts import percent
from conv_assets.report.figures import MODEL_NAMES, campaign_charts, times, within
from conv_assets.report.results import Result

OPEN_SECTIONS = 50
"""Further campaigns' sections are stored compressed, and join the page when they are asked for."""


def _odds(weight: float) -> str:
    """A change of log-odds, as a change of odds."""
    change = math.expm1(min(weight, 20))
    return ("+" if change >= 0 else "−") + percent(abs(change))


TEMPLATES = Environment(
    loader=PackageLoader("conv_assets.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"percent": percent, "times": times, "within": within, "thousands": "{:,.0f}".format}
TEMPLATES.filters["odds"] = _odds
TEMPLATES.globals |= {"model_names": MODEL_NAMES, "version": __version__}


def render_page(results: Sequence[Result], **facts: Any) -> str:
    """`facts` are the other variables of `report.html`."""
    results = sorted(results, key=lambda result: -result.evidence["converters"])
    cold = [t["auc"] for r in results for t in r.evidence["tests"] if t["model"] == "cold_start" and t["auc"]]
    render = partial(TEMPLATES.get_template("campaign.html").render, cold_start=cold and median(cold))
    sections = [(r.campaign.key, render(r=r, charts=campaign_charts(r.evidence))) for r in results]
    packed = gzip.compress(json.dumps(dict(sections[OPEN_SECTIONS:])).encode(), 6, mtime=0)
    script = TEMPLATES.get_template("report.js").render()
    lifts = [r.headline["lift"] for r in results if r.headline and r.verdict != "Possible leak"]
    return TEMPLATES.get_template("report.html").render(
        results=results,
        lifts=lifts,
        median_lift=median(lifts) if lifts else None,
        sections=[Markup(html) for _, html in sections[:OPEN_SECTIONS]],
        packed=base64.b64encode(packed).decode(),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **facts,
    )
