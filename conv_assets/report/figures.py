"""A campaign's charts, from the `meta` of its `evidence/KEY` artifact."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from conv_assets.evaluation.rules import RULES
from conv_assets.report.charts import Series, dot_chart, line_chart, percent

Evidence = Mapping[str, Any]
MODEL_NAMES = {
    "local": "Local",
    "merge": "Merge",
    "interaction": "Interaction",
    "global_local": "Global+local",
    "trees": "Trees",
    "blend": "Blend",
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


def times(lift: float) -> str:
    return f"{lift:.1f}×" if lift < 10 else f"{lift:.0f}×"


def within(evidence: Evidence) -> str:
    """The period of the measured conversion rates, to follow those words."""
    days = evidence["tested_days"]
    return f" within {days} day{'s' * (days > 1)}" if days else ""


def _series(name: str, rows: Sequence[Mapping[str, Any]], x: str, y: str, baseline: bool = False) -> Series:
    xs, ys, lows, highs = ([row[key] for row in rows] for key in (x, y, f"{y}_low", f"{y}_high"))
    return Series(name, xs, ys, lows, highs, baseline)


def _lift_chart(evidence: Evidence) -> Markup:
    """Leaves out reaches too narrow to expect a converter in, whose intervals would dwarf the rest."""
    ours, theirs = (
        [row for row in evidence[name] if row["reach"] * evidence["tested_converters"] >= 0.5]
        for name in ("lift", "rule_lift")
    )
    return line_chart(
        [
            _series("This model", ours, "reach", "lift"),
            _series(MODEL_NAMES[evidence["best_rule"]], theirs, "reach", "lift", baseline=True),
        ],
        title="How much better than showing ads to anyone",
        x_title="Reach: share of users, best first",
        y_title="Lift (1× is anyone)",
        log_x=True,
        x_ticks=[row["reach"] for row in ours],
        x_format=percent,
        y_format="{:g}×".format,
        reference=1,
    )


def _calibration_chart(evidence: Evidence) -> Markup:
    return line_chart(
        [_series("", evidence["calibration"], "predicted", "observed")],
        title="Calibration: right forecasts lie on the dashed line",
        x_title=f"Predicted conversion rate{within(evidence)}",
        y_title="Observed conversion rate",
        x_format=percent,
        y_format=percent,
        diagonal=True,
        joined=False,
    )


def _auc_chart(title: str, groups: Mapping[str, Sequence[Mapping[str, Any]]]) -> Markup:
    series = [_series(name, rows, "label", "auc", name == "Baseline") for name, rows in groups.items()]
    return dot_chart(series, title=title, value_title="AUC (0.5 is chance, 1 is perfect)", reference=0.5)


def campaign_charts(evidence: Evidence) -> dict[str, Markup]:
    """SVG by name. A chart with nothing measured is left out."""
    charts = {}
    if evidence["lift"]:
        charts["Lift"] = _lift_chart(evidence)
    if evidence["calibration"]:
        charts["Calibration"] = _calibration_chart(evidence)
    models, tests = (
        [
            row | {"label": names[row["model"]]}
            for row in rows
            if row["model"] in names and row["auc"] is not None
        ]
        for rows, names in ((evidence["aucs"], MODEL_NAMES), (evidence["tests"], _TEST_NAMES))
    )
    if models:
        groups = {
            "Served": [row for row in models if row["served"]],
            "Other models": [row for row in models if not row["served"] and row["model"] not in RULES],
            "Baseline": [row for row in models if row["model"] in RULES],
        }
        unseen = "on later days" if evidence["tested_on"] == "later_days" else "users it has not seen"
        charts["AUC"] = _auc_chart(f"How well each model ranks {unseen}", groups)
    if tests:
        groups = {
            "Global+local": [row for row in tests if not row["model"].endswith("most_active")],
            "Baseline": [row for row in tests if row["model"].endswith("most_active")],
        }
        charts["Other tests"] = _auc_chart("Global+local in other tests, and the most active", groups)
    return charts
