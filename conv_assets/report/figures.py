"""Draws a campaign's charts from its evidence."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup
from pydantic import BaseModel

from conv_assets.evaluation.campaign import SERVABLE
from conv_assets.evaluation.measured import AucRow, Evidence, Lift
from conv_assets.report.charts import Series, dot_chart, line_chart, percent
from conv_assets.report.words import within
from conv_assets.seeds.rules import RULES
from conv_assets.training.registry import model_title

WIDTH = 380
"""The charts' width in pixels: narrow enough to read on a phone, and to fit two side by side on paper."""
_RULE_NAMES = {
    "most_active": "Most active users",
    "most_recent": "Most recent users",
    "rfm": "RFM",
    "co_purchase": "Co-purchase",
}
_TEST_NAMES = {
    "cold_start": "As a new campaign",
    "user_folds": "On other users",
    "out_of_time": "On later days",
    "out_of_time_most_active": "On later days",
}


def model_names() -> dict[str, str]:
    """Return the title of every model and rule, by name. It loads the plug-ins, so do not call it at import."""
    return {name: model_title(name) for name in SERVABLE} | _RULE_NAMES


def _series(
    name: str, rows: Sequence[BaseModel], xs: Sequence[object], y: str, baseline: bool = False
) -> Series:
    ys, lows, highs = ([getattr(row, column) for row in rows] for column in (y, f"{y}_low", f"{y}_high"))
    return Series(name, xs, ys, lows, highs, baseline)


def _lift_chart(
    evidence: Evidence, model_rows: Sequence[Lift], rule_rows: Sequence[Lift], title: str
) -> Markup:
    reaches = [row.reach for row in model_rows]
    rule = f"Best rule: {model_names()[evidence.best_rule]}"
    series = [_series("This model", model_rows, reaches, "lift")]
    if rule_rows:
        series.append(_series(rule, rule_rows, reaches, "lift", baseline=True))
    return line_chart(
        series,
        title=title,
        x_title="Share of users, best first",
        y_title="Lift (1× is anyone)",
        log_x=True,
        x_ticks=reaches,
        x_format=percent,
        y_format="{:g}×".format,
        reference=1,
        width=WIDTH,
        height=260,
    )


def _calibration_chart(evidence: Evidence) -> Markup:
    return line_chart(
        [_series("", evidence.calibration, [row.predicted for row in evidence.calibration], "observed")],
        title="Right forecasts lie on the dashed line",
        x_title=f"Predicted conversion rate{within(evidence.tested_days)}",
        y_title="Observed conversion rate",
        x_format=percent,
        y_format=percent,
        diagonal=True,
        joined=False,
        width=WIDTH,
        height=260,
    )


def _auc_chart(title: str, groups: Mapping[str, Sequence[AucRow]], names: Mapping[str, str]) -> Markup:
    series = [
        _series(name, rows, [names[row.model] for row in rows], "auc", name == "Baseline")
        for name, rows in groups.items()
    ]
    return dot_chart(
        series, title=title, value_title="AUC (0.5 is chance, 1 is perfect)", reference=0.5, width=WIDTH
    )


def campaign_charts(
    evidence: Evidence, pooled: Sequence[Lift] = (), pooled_rule: Sequence[Lift] = ()
) -> dict[str, Markup]:
    """Return the campaign's charts as SVG, by name. A chart with nothing measured is left out.

    `pooled` and `pooled_rule` are the pooled lifts of the model and the best rule. Without them, the test's are drawn.
    """
    charts = {}
    if pooled:
        charts["Lift"] = _lift_chart(evidence, pooled, pooled_rule, "Lift by size of audience")
    elif evidence.lift:
        # Reaches too narrow to expect a converter in are left out, since their intervals dwarf the rest.
        model_rows, rule_rows = (
            [row for row in rows if row.reach * evidence.tested_converters >= 0.5]
            for rows in (evidence.lift, evidence.rule_lift)
        )
        charts["Lift"] = _lift_chart(evidence, model_rows, rule_rows, "Lift in this run's test alone")
    if evidence.calibration:
        charts["Calibration"] = _calibration_chart(evidence)
    models, tests = (
        [row for row in rows if row.model in names and row.auc is not None]
        for rows, names in ((evidence.aucs, model_names()), (evidence.tests, _TEST_NAMES))
    )
    if models:
        groups = {
            "Served": [row for row in models if row.model == evidence.served],
            "Other models": [row for row in models if row.model not in (evidence.served, *RULES)],
            "Baseline": [row for row in models if row.model in RULES],
        }
        unseen = "on later days" if evidence.tested_on == "later_days" else "users it has not seen"
        charts["AUC"] = _auc_chart(f"How well each model ranks {unseen}", groups, model_names())
    if tests:
        groups = {
            "Global+local": [row for row in tests if not row.model.endswith("most_active")],
            "Baseline": [row for row in tests if row.model.endswith("most_active")],
        }
        charts["Other tests"] = _auc_chart("Other tests, beside the most active users", groups, _TEST_NAMES)
    return charts
