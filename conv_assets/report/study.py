"""Gives each of the study's experiments its table, charts and claims, and renders `study.html`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup

from conv_assets.report import study_charts as charts
from conv_assets.report import study_claims as claims
from conv_assets.report import study_tables as tables
from conv_assets.report.study_claims import Judgement
from conv_assets.report.templating import TEMPLATES

Results = Mapping[str, pd.DataFrame]
"""Each experiment's rows, by its name in `TOPICS`. One that the data cannot measure is absent."""
_OF_AUDIENCES = "Campaigns"


@dataclass(frozen=True)
class Topic:
    """One experiment, and the functions that present its results."""

    title: str
    claim: str
    """What the paper found."""
    why_missing: str
    blocks: Callable[[pd.DataFrame, bool], list[pd.DataFrame]]
    draw: Callable[[pd.DataFrame], Iterable[Markup]]
    judge: Callable[[pd.DataFrame], Iterable[Judgement]]
    heading: str = _OF_AUDIENCES
    """The heading of its table's first column. Experiments with the same heading share a table of headlines."""


_THIN = "No campaign that shares its data has enough converters to measure."
_ALONE = "This needs a campaign with enough converters to measure, and another to borrow from."
_NO_CLICKS = "The logs hold too few clicks for a click model."
TOPICS = {
    "campaign_sizes": Topic(
        "Campaign sizes (Figure 3)",
        "Ten campaigns had from about 500 to over 5,000 converters: two large, three medium and five small.",
        "",
        tables.sizes,
        charts.sizes,
        claims.sizes,
    ),
    "algorithms": Topic(
        "SVM, logistic regression and Naive Bayes (Figure 4)",
        "SVM and logistic regression did about equally well, and Naive Bayes slightly worse.",
        _THIN,
        tables.algorithms,
        charts.algorithms,
        claims.algorithms,
    ),
    "constants": Topic(
        "The penalty and the smoothing (Figure 5)",
        "The penalty mattered much to SVM and logistic regression, and the smoothing little to Naive Bayes.",
        _THIN,
        tables.constants,
        charts.constants,
        claims.constants,
    ),
    "seed_size": Topic(
        "AUC against seed size (Figures 6 and 7)",
        "Small campaigns learned faster and ended higher than large ones. Merge beat local up to 200 "
        "converters on large campaigns, and up to 30 to 50 on the others.",
        _THIN,
        tables.seed_size,
        charts.seed_size,
        claims.seed_size,
    ),
    "interaction": Topic(
        "Interaction against merge (Table 1)",
        "The interaction model beat merge by 6.06% on small campaigns, 0.4% on medium and 3.93% on large.",
        _ALONE,
        tables.interaction,
        charts.interaction,
        claims.interaction,
    ),
    "global_local": Topic(
        "Global models, and joint and offset global+local, against local (Table 2)",
        "At 30 converters, global and joint global+local lost to local on small campaigns (−10.5%, −8.5%) "
        "and won on medium (6.4%, 6.1%) and large ones (70%, 78.6%). It gives no figure for the offset fit.",
        _ALONE,
        tables.global_local,
        charts.global_local,
        claims.global_local,
    ),
    "response_hashing": Topic(
        "Click model: hashing against a dictionary",
        "At equal model size, hashing did slightly better than keeping a dictionary of selected values.",
        _NO_CLICKS,
        tables.hashing,
        charts.hashing,
        claims.hashing,
        heading="Normalised log loss by model size",
    ),
    "response_sampling": Topic(
        "Click model: sampling negatives against sampling all rows",
        "Keeping 1% of the negatives was a good trade of accuracy for time. Sampling all rows lost accuracy.",
        _NO_CLICKS,
        tables.sampling,
        charts.sampling,
        claims.sampling,
        heading="Normalised log loss by share kept",
    ),
}
"""By the name of the experiment's file."""


@dataclass(frozen=True)
class StudySection:
    """One experiment's part of the page. It has no table if the data could not measure it."""

    name: str
    title: str
    claim: str
    why_missing: str
    table: pd.DataFrame | None
    charts: list[Markup]
    judgements: list[Judgement]
    """Whether this data agrees with each point of the claim."""


def _table(heading: str, blocks: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(blocks).fillna("").rename_axis(heading).reset_index()


def headlines(results: Results) -> list[pd.DataFrame]:
    """Return the figures that bear on the papers' claims: a table on audiences, and one per response experiment."""
    blocks: dict[str, list[pd.DataFrame]] = {}
    for name, topic in TOPICS.items():
        if name in results:
            blocks.setdefault(topic.heading, []).extend(topic.blocks(results[name], True))
    if "algorithms" not in results:  # the campaigns' sizes alone are no result
        blocks.pop(_OF_AUDIENCES, None)
    return [_table(heading, rows) for heading, rows in blocks.items()]


def judge_claims(results: Results) -> dict[str, list[Judgement]]:
    """Return the verdicts on the papers' claims, by the name of the experiment that they rest on."""
    return {name: list(topic.judge(results[name])) for name, topic in TOPICS.items() if name in results}


def _section(name: str, topic: Topic, frame: pd.DataFrame | None) -> StudySection:
    words = name, topic.title, topic.claim, topic.why_missing
    if frame is None:
        return StudySection(*words, None, [], [])
    table = _table(topic.heading, topic.blocks(frame, False))
    return StudySection(*words, table, list(topic.draw(frame)), list(topic.judge(frame)))


def sections(results: Results) -> list[StudySection]:
    """Return a section for every experiment, whether or not it was measured."""
    return [_section(name, topic, results.get(name)) for name, topic in TOPICS.items()]


def render_study(results: Results, **facts: Any) -> str:
    """Return the HTML of `study.html`. `facts` are the template's other variables."""
    roles = results["campaign_sizes"]["role"].value_counts().to_dict()
    return TEMPLATES.get_template("study.html").render(sections=sections(results), roles=roles, **facts)
