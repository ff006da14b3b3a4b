"""Renders the backtest's summary, charts and page from the rows of `backtest.csv`."""

from collections import Counter

import pandas as pd
from markupsafe import Markup

from conv_assets.evaluation.auc import FEWEST_CONVERTERS
from conv_assets.report.charts import Series, dot_chart, line_chart
from conv_assets.report.figures import model_names
from conv_assets.report.outcomes import Kept, records
from conv_assets.report.promises import overall_answer, tally
from conv_assets.report.templating import TEMPLATES
from conv_assets.report.words import about, counted, times

_OURS = "The served model"
_HELD_SHARE = 0.8
"""A lift has held if this share of it was delivered."""
_MOST_NAMED = 10


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(name=rows["model"].map(model_names()).mask(rows["served"], _OURS))


def _means(rows: pd.DataFrame, figure: str) -> pd.DataFrame:
    """Average a figure, as reported and as delivered, by day and model, over the campaigns whose served model has both.

    A lift is weighted by the campaign's converters, so that a campaign with only a few can count too.
    """
    pair, columns = ["as_of", "campaign_id"], [f"reported_{figure}", figure]
    named = _named(rows.merge(rows.loc[rows["served"], [*pair, *columns]].dropna()[pair]))
    weights = named[columns].notna().mul(named["converters"] if figure == "lift" else 1, axis="index")
    groups = [named["as_of"], named["name"]]
    return (named[columns] * weights).groupby(groups, sort=False).sum() / weights.groupby(
        groups, sort=False
    ).sum()


def _forecasts(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the served models' rows, with where their converters lie against the forecast's interval in `kept`."""
    served = rows[rows["served"]]
    kept = map(Kept.of, served["converters"], served["predicted_low"], served["predicted_high"])
    return served.assign(kept=list(kept))


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a table of text with one row for each as-of day."""
    aucs, lifts = _means(rows, "auc"), _means(rows, "lift")
    lines = []
    for day, served in _forecasts(rows).groupby("as_of"):
        line = {
            "As of": day,
            "Campaigns": str(len(served)),
            "With no converter": str((served["converters"] == 0).sum()),
        }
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
                "Within range": f"{(served['kept'] == Kept.WITHIN).sum()} of {len(served)}",
            }
        )
    return pd.DataFrame(lines)


def _lift_conclusion(rows: pd.DataFrame) -> str:
    means = _means(rows.assign(as_of="all"), "lift")
    if means.empty:
        return "Too few converted to say whether the reported lift held."
    by_name = means.loc["all"]
    reported, delivered = by_name.loc[_OURS]
    if delivered <= 1:
        answer = "The ranking did no better than chance"
    elif delivered < reported * _HELD_SHARE:
        answer = "The lift fell short"
    else:
        answer = "The lift held"
    rules = by_name.drop(_OURS)["lift"]
    comparison = "less" if rules.max() < delivered else "no less"
    return (
        f"{answer}: the best 5% converted {times(delivered)} as often as anyone, where {times(reported)} was "
        f"reported. The best simple rule ({rules.idxmax()}) got {comparison}, {times(rules.max())}."
    )


def conclusion(rows: pd.DataFrame) -> list[str]:
    """Return a few sentences that say whether what was reported came true, over all days and campaigns."""
    served = _forecasts(rows)
    predicted, converters = served["predicted_converters"].sum(), int(served["converters"].sum())
    results = Counter(served["kept"])
    findings = [
        f"Did the forecasts come true? {overall_answer(predicted, converters, results)}: {converters:,} converted, "
        f"where {about(predicted)} were predicted. Of {counted(len(served), 'result')}, {tally(results)}.",
        _lift_conclusion(rows),
    ]
    if len(empty := served[served["converters"] == 0]):
        ids = sorted(set(empty["campaign_id"]))
        names = ", ".join(ids[:_MOST_NAMED])
        if len(ids) > _MOST_NAMED:
            names += f" and {len(ids) - _MOST_NAMED} more"
        findings.append(
            f"Nobody converted after at least one of the days for {names}, where "
            f"{about(empty['predicted_converters'].sum())} were predicted."
        )
    return findings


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
        by_name["Lift"] = _by_day(rows, "lift", "Lift of the best 5%", "Lift (1 is anyone)", 1)
    return by_name


def render_backtest(rows: pd.DataFrame, label: str | None) -> str:
    """Return the HTML of `backtest.html`. `label` is a notice for the top, such as that the data is simulated."""
    rules = rows[~rows["served"]].groupby(["as_of", "campaign_id"])["auc"].max().rename("rule_auc")
    served = _forecasts(rows).join(rules, on=["as_of", "campaign_id"]).sort_values(["campaign_id", "as_of"])
    return TEMPLATES.get_template("backtest.html").render(
        conclusion=conclusion(rows),
        summary=summary(rows),
        charts=charts(rows),
        campaigns=records(served),
        horizons=sorted(set(rows["horizon_days"])),
        fewest=FEWEST_CONVERTERS,
        label=label,
    )
