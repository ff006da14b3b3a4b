"""Renders `study.html`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup

from conv_assets.report.response import study_charts
from conv_assets.report.study_charts import CHARTS
from conv_assets.report.study_claims import Judgement, judge_claims
from conv_assets.report.study_tables import Results, text_table
from conv_assets.report.templating import TEMPLATES

_THIN = "No campaign that shares its data has enough converters to measure."
_ALONE = "This needs a campaign with enough converters to measure, and another to borrow from."
_NO_CLICKS = "The logs hold too few clicks for a click model."
TOPICS = {
    "campaign_sizes": (
        "Campaign sizes (Figure 3)",
        "Ten campaigns had from about 500 to over 5,000 converters: two large, three medium and five small.",
        "",
    ),
    "algorithms": (
        "SVM, logistic regression and Naive Bayes (Figure 4)",
        "SVM and logistic regression did about equally well, and Naive Bayes slightly worse.",
        _THIN,
    ),
    "constants": (
        "The penalty and the smoothing (Figure 5)",
        "The penalty mattered much to SVM and logistic regression, and the smoothing little to Naive Bayes.",
        _THIN,
    ),
    "seed_size": (
        "AUC against seed size (Figures 6 and 7)",
        "Small campaigns learned faster and ended higher than large ones. Merge beat local up to 200 "
        "converters on large campaigns, and up to 30 to 50 on the others.",
        _THIN,
    ),
    "interaction": (
        "Interaction against merge (Table 1)",
        "The interaction model beat merge by 6.06% on small campaigns, 0.4% on medium and 3.93% on large.",
        _ALONE,
    ),
    "global_local": (
        "Global models, and joint and offset global+local, against local (Table 2)",
        "At 30 converters, global and joint global+local lost to local on small campaigns (−10.5%, −8.5%) "
        "and won on medium (6.4%, 6.1%) and large ones (70%, 78.6%). It gives no figure for the offset fit.",
        _ALONE,
    ),
    "response_hashing": (
        "Click model: hashing against a dictionary",
        "At equal model size, hashing did slightly better than keeping a dictionary of selected values.",
        _NO_CLICKS,
    ),
    "response_sampling": (
        "Click model: sampling negatives against sampling all rows",
        "Keeping 1% of the negatives was a good trade of accuracy for time. Sampling all rows lost accuracy.",
        _NO_CLICKS,
    ),
}
"""By table: the title, the paper's claim, and why the table may be missing."""


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    claim: str
    why_missing: str
    table: pd.DataFrame | None
    charts: list[Markup]
    judgements: list[Judgement]
    """Whether this data agrees with each point of the claim."""


def sections(results: Results) -> list[Section]:
    charts = {name: [chart] for name, chart in study_charts(results).items()}
    charts |= {name: list(draw(results[name])) for name, draw in CHARTS.items() if name in results}
    texts, judged = {name: text_table(name, frame) for name, frame in results.items()}, judge_claims(results)
    return [
        Section(name, *topic, texts.get(name), charts.get(name, []), judged.get(name, []))
        for name, topic in TOPICS.items()
    ]


def render_study(results: Results, **facts: Any) -> str:
    """`facts` are the other variables of `study.html`."""
    roles = results["campaign_sizes"]["role"].value_counts().to_dict()
    return TEMPLATES.get_template("study.html").render(sections=sections(results), roles=roles, **facts)
