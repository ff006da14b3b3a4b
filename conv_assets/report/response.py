"""Renders the report's section on click and conversion rates, and draws its charts."""

from datetime import date

import pandas as pd
from markupsafe import Markup

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.store import Artifact
from conv_assets.report.charts import Series, dot_chart, line_chart, percent
from conv_assets.report.outcomes import records
from conv_assets.report.results import titles
from conv_assets.report.templating import TEMPLATES
from conv_assets.report.worth import read_worth
from conv_assets.response import ResponseModelFacts
from conv_assets.roster import read_roster

RESPONSE = ("click_model", "conversion_model", "response_evaluation", "id_churn")
_FEATURES_SHOWN = 14
LOSS = "Normalised log loss (lower is better)"


def ranking_chart(model: Artifact) -> dict[str, Markup]:
    """Return the chart of the features that a response model gains most from, by its title. Empty if none was
    trained.
    """
    if not (groups := ResponseModelFacts.of(model).groups):
        return {}
    rows, title = model.folder.read_frame(tables.ROWS), f"What the {model.name.replace('_', ' ')} uses"
    rows = rows[(rows["trained_on"] == groups[0]) & (rows["verdict"] != "gives the label away")]
    rows = rows.head(_FEATURES_SHOWN)
    series = [
        Series(str(verdict), features["feature"], 1000 * features["gain"])
        for verdict, features in rows.groupby("verdict", sort=False)
    ]
    return {
        title: dot_chart(series, title=title, value_title="Gain per 1,000 later rows, in nats", bars=True)
    }


def evaluation_charts(evaluation: Artifact) -> dict[str, Markup]:
    """Return, by title, each response model's calibration chart and how its loss grows if it is never updated."""
    decay = evaluation.folder.read_frame("decay.parquet")
    charts = {}
    for target, bins in evaluation.folder.read_frame("calibration.parquet").groupby("model"):
        title = f"Predicted and observed {target} rates"
        charts[title] = line_chart(
            [Series("", bins["predicted"], bins["observed"])],
            title=title,
            x_title="Predicted, in tenths of the later rows",
            y_title="Observed",
            x_format=percent,
            y_format=percent,
            diagonal=True,
        )
        days = decay[decay["model"] == target]
        days = days[days["trained_on"] == days["trained_on"].iloc[0]].dropna(subset="normalised_log_loss")
        if len(days):
            title = f"A stale {target} model beside an updated one"
            charts[title] = _decay_chart(title, days)
    return charts


def _decay_chart(title: str, losses: pd.DataFrame) -> Markup:
    days = losses["day"].map(lambda day: day_number(date.fromisoformat(day)))
    elapsed, loss = days - days.min(), losses["normalised_log_loss"]
    is_stale = losses["version"] == "stale"
    series = [
        Series("Updated daily", elapsed[~is_stale], loss[~is_stale]),
        Series("Never updated", elapsed[is_stale], loss[is_stale], baseline=True),
    ]
    return line_chart(series, title=title, x_title=f"Days since {day_date(days.min())}", y_title=LOSS)


def churn_chart(churn: Artifact) -> dict[str, Markup]:
    """Return the chart of how long new ids stay in use, by its title. Empty if nothing was measured."""
    curves = churn.folder.read_frame("survival.parquet").groupby("level")
    series = [Series(str(level), rows["days"], rows["alive"]) for level, rows in curves]
    if not series:
        return {}
    title = "How long new ids live"
    return {
        title: line_chart(
            series, title=title, x_title="Days since first seen", y_title="Still in use", y_format=percent
        )
    }


def response_section(scope: Scope) -> Markup:
    """Return the section's HTML, which is empty until the response assets are built."""
    artifacts = [artifact for artifact in map(scope.store.find, RESPONSE) if artifact]
    if len(artifacts) < len(RESPONSE):
        return Markup()
    click, conversion, evaluation, churn = artifacts
    campaigns = {campaign.id: campaign for campaign in read_roster(scope).campaigns.values()}
    rows = evaluation.folder.read_frame(tables.ROWS).sort_values("rows", ascending=False, kind="stable")
    rows = rows[rows["campaign_id"].isna() | rows["campaign_id"].isin(campaigns)]
    charts = (
        evaluation_charts(evaluation) | ranking_chart(click) | ranking_chart(conversion) | churn_chart(churn)
    )
    return Markup(
        TEMPLATES.get_template("response.html").render(
            models={"click": ResponseModelFacts.of(click), "conversion": ResponseModelFacts.of(conversion)},
            worth=records(read_worth(scope)),
            rows=records(rows),
            titles=titles(campaigns.values()),
            churn=records(churn.folder.read_frame(tables.ROWS)),
            charts=charts.values(),
        )
    )
