"""The report's section on click and conversion rates, and its charts."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from markupsafe import Markup

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.store import Artifact
from conv_assets.report.charts import Series, dot_chart, line_chart, percent
from conv_assets.report.outcomes import records
from conv_assets.report.results import Result, titles
from conv_assets.report.templating import TEMPLATES
from conv_assets.report.worth import impression_worth
from conv_assets.response import ResponseModelFacts
from conv_assets.roster import read_roster

RESPONSE = ("click_model", "conversion_model", "response_evaluation", "id_churn")
_FEATURES_SHOWN = 14
LOSS = "Normalised log loss (lower is better)"


def ranking_chart(model: Artifact) -> dict[str, Markup]:
    if not (groups := ResponseModelFacts.of(model).groups):
        return {}
    rows, title = model.folder.read_frame(tables.ROWS), f"What the {model.name.replace('_', ' ')} uses"
    rows = rows[(rows["trained_on"] == groups[0]) & (rows["verdict"] != "gives the label away")]
    rows = rows.head(_FEATURES_SHOWN)
    series = [
        Series(str(verdict), r["feature"], 1000 * r["gain"])
        for verdict, r in rows.groupby("verdict", sort=False)
    ]
    return {
        title: dot_chart(series, title=title, value_title="Gain per 1,000 later rows, in nats", bars=True)
    }


def evaluation_charts(evaluation: Artifact) -> dict[str, Markup]:
    charts, decay = {}, evaluation.folder.read_frame("decay.parquet")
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
        days, title = decay[decay["model"] == target], f"A stale {target} model beside an updated one"
        days = days[days["trained_on"] == days["trained_on"].iloc[0]].dropna(subset="normalised_log_loss")
        days = days.assign(day=[day_number(date.fromisoformat(day)) for day in days["day"]])
        if len(days):
            charts[title] = line_chart(
                [
                    Series(name, rows["day"] - days["day"].min(), rows["normalised_log_loss"], baseline=stale)
                    for name, stale in (("Updated daily", False), ("Never updated", True))
                    for rows in [days[(days["version"] == "stale") == stale]]
                ],
                title=title,
                x_title=f"Days since {day_date(days['day'].min())}",
                y_title=LOSS,
            )
    return charts


def churn_chart(churn: Artifact) -> dict[str, Markup]:
    title, curves = "How long new ids live", churn.folder.read_frame("survival.parquet").groupby("level")
    series = [Series(str(level), rows["days"], rows["alive"]) for level, rows in curves]
    labels: dict[str, Any] = {
        "x_title": "Days since first seen",
        "y_title": "Still in use",
        "y_format": percent,
    }
    return {title: line_chart(series, title=title, **labels)} if series else {}


def response_section(scope: Scope, results: Iterable[Result] = ()) -> Markup:
    """Empty until the response assets are built. The `results` give the values of their campaigns' conversions."""
    if len(artifacts := list(filter(None, map(scope.store.find, RESPONSE)))) < len(RESPONSE):
        return Markup()
    click, conversion, evaluation, churn = artifacts
    campaigns = {campaign.id: campaign for campaign in read_roster(scope).campaigns.values()}
    rows = evaluation.folder.read_frame(tables.ROWS).sort_values("rows", ascending=False, kind="stable")
    rows = rows[rows["campaign_id"].isna() | rows["campaign_id"].isin(campaigns)]
    values = {result.campaign.id: result.evidence.tracking.median_value for result in results}
    charts = (
        evaluation_charts(evaluation) | ranking_chart(click) | ranking_chart(conversion) | churn_chart(churn)
    )
    return Markup(
        TEMPLATES.get_template("response.html").render(
            models={"click": ResponseModelFacts.of(click), "conversion": ResponseModelFacts.of(conversion)},
            worth=records(impression_worth(rows, campaigns, values).reset_index()),
            rows=records(rows),
            titles=titles(campaigns.values()),
            churn=records(churn.folder.read_frame(tables.ROWS)),
            charts=charts.values(),
        )
    )
