"""Renders the backtest's summary, charts and page from the rows of `backtest.csv`."""

import pandas as pd
from markupsafe import Markup

from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.report.charts import Series, dot_chart, line_chart
from conv_assets.report.figures import model_names
from conv_assets.report.outcomes import records
from conv_assets.report.templating import TEMPLATES
from conv_assets.report.words import times

_OURS = "The served model"


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(name=rows["model"].map(model_names()).mask(rows["served"], _OURS))


def _means(rows: pd.DataFrame, figure: str) -> pd.DataFrame:
    """Average a figure, as reported and as delivered, by day and model, over the campaigns whose served model has
    both.
    """
    pair = ["as_of", "campaign_id"]
    both = rows.loc[rows["served"], [*pair, figure, f"reported_{figure}"]].dropna()[pair]
    return (
        _named(rows.merge(both)).groupby(["as_of", "name"], sort=False)[[f"reported_{figure}", figure]].mean()
    )


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a table of text with one row for each as-of day."""
    aucs, lifts = _means(rows, "auc"), _means(rows, "lift")
    lines = []
    for day, served in rows[rows["served"]].groupby("as_of"):
        line = {"As of": day, "Campaigns": str(len(served))}
        for title, means, shown in (("AUC", aucs, "{:.3f}".format), ("Lift", lifts, times)):
            cells = ["-"] * 3
            if day in means.index:
                of_day = means.loc[day]
                cells = [*map(shown, of_day.loc[_OURS]), shown(of_day.drop(_OURS).iloc[:, 1].max())]
            line |= dict(
                zip((f"{title} reported", f"{title} delivered", f"{title} of best rule"), cells, strict=True)
            )
        lines.append(
            line
            | {
                "Converters predicted": f"{served['predicted_converters'].sum():,.0f}",
                "Converters": f"{served['converters'].sum():,}",
            }
        )
    return pd.DataFrame(lines)


def _by_day(rows: pd.DataFrame, figure: str, title: str, value_title: str, reference: float) -> Markup:
    means = _means(rows, figure).reset_index()
    ours, rules = means[means["name"] == _OURS], means[means["name"] != _OURS].groupby("as_of")[figure].max()
    series = [
        Series("Delivered", ours["as_of"], ours[figure]),
        Series("Reported", ours["as_of"], ours[f"reported_{figure}"]),
        Series("Best rule, delivered", rules.index, rules, baseline=True),
    ]
    return dot_chart(series, title=title, value_title=value_title, reference=reference)


def charts(rows: pd.DataFrame) -> dict[str, Markup]:
    """Return the backtest's charts as SVG, by name. A chart with nothing measured is left out."""
    served = rows[rows["served"]]
    judged = served.dropna(subset=["auc", "reported_auc"])
    by_name = {}
    if len(judged):
        by_name["AUC"] = _by_day(
            rows, "auc", "Mean AUC on each as-of day", "AUC (0.5 is chance, 1 is perfect)", 0.5
        )
        means = _means(rows, "auc").groupby("name", sort=False)["auc"].mean()
        series = [Series("", [_OURS], [means.pop(_OURS)]), Series("", means.index, means, baseline=True)]
        by_name["Rules"] = dot_chart(
            series, title="Delivered AUC, beside the rules", value_title="Mean AUC", reference=0.5
        )
        by_name["Campaigns"] = line_chart(
            [Series("", judged["reported_auc"], judged["auc"])],
            title="Each campaign and day: kept promises lie on the line",
            x_title="Reported AUC",
            y_title="Delivered AUC",
            diagonal=True,
            joined=False,
        )
    if len(served.dropna(subset=["lift", "reported_lift"])):
        by_name["Lift"] = _by_day(rows, "lift", "Mean lift of the best 5%", "Lift (1 is anyone)", 1)
    return by_name


def render_backtest(rows: pd.DataFrame, label: str | None) -> str:
    """Return the HTML of `backtest.html`. `label` is a notice for the top, such as that the data is simulated."""
    rules = rows[~rows["served"]].groupby(["as_of", "campaign_id"])["auc"].max().rename("rule_auc")
    served = (
        rows[rows["served"]].join(rules, on=["as_of", "campaign_id"]).sort_values(["campaign_id", "as_of"])
    )
    return TEMPLATES.get_template("backtest.html").render(
        summary=summary(rows),
        charts=charts(rows),
        campaigns=records(served),
        horizons=sorted(set(rows["horizon_days"])),
        fewest=FEWEST_CONVERTERS,
        label=label,
    )
