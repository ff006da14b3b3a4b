"""The study's charts: a function for each experiment, from its results."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from markupsafe import Markup

from conv_assets.report.charts import Series, dot_chart, line_chart, number
from conv_assets.report.response import LOSS
from conv_assets.report.study_tables import NAMES, groups

_MOST_BARS = 20
_CONSTANTS = {"l1_logistic": "C, over the largest that keeps all weights zero", "naive_bayes": "Smoothing"}
_SEED_AXES: dict[str, Any] = {
    "x_title": "Converters learned from, per campaign",
    "y_title": "AUC",
    "log_x": True,
    "reference": 0.5,
}


def _series(
    rows: pd.DataFrame, by: str, x: str, y: str, name: Callable[[str], str] = str.capitalize
) -> list[Series]:
    return [
        Series(name(str(key)), some[x], some[y], some[f"{y}_low"], some[f"{y}_high"])
        for key, some in rows.groupby(by, sort=False)
    ]


def _sized(frame: pd.DataFrame) -> pd.DataFrame:
    rows = groups(frame)
    return rows[rows["group"] != "all"]


def _dots(
    rows: pd.DataFrame, by: str, figure: str, title: str, name: Callable[[str], str] = NAMES.__getitem__
) -> Markup:
    labelled = rows.assign(label=rows["group"].str.capitalize() + " (" + rows["campaigns"].astype(str) + ")")
    gain = figure == "gain"
    return dot_chart(
        _series(labelled, by, "label", figure, name),
        title=title,
        value_title="Difference in AUC" if gain else "AUC",
        value_format=lambda value: "+" * (gain and value > 0) + number(value),
        reference=0 if gain else 0.5,
    )


def sizes(frame: pd.DataFrame) -> Iterable[Markup]:
    kinds = frame.groupby(frame["group"].fillna("not measurable").str.capitalize(), sort=False)
    title = "Converters by campaign"
    if len(frame) > _MOST_BARS:
        series = [Series(str(kind), rows["rank"], rows["converters"]) for kind, rows in kinds]
        yield line_chart(
            series,
            title=title,
            log_y=True,
            joined=False,
            x_title="Campaigns, largest first",
            y_title="Converters",
        )
    elif len(frame):
        label = frame["rank"].astype(str) + ". " + frame["name"]
        series = [Series(str(kind), label[rows.index], rows["converters"]) for kind, rows in kinds]
        yield dot_chart(series, title=title, value_title="Converters", bars=True)


def algorithms(frame: pd.DataFrame) -> Iterable[Markup]:
    rows, main = groups(frame), NAMES[frame["model"].iloc[0]]
    yield _dots(rows, "model", "auc", "Local models, with all their converters")
    if frame["model"].nunique() > 1:
        yield _dots(rows, "model", "gain", f"Each against {main}")
    each = frame.dropna(subset="campaign_id")
    each = each.assign(place=each.groupby("model").cumcount() + 1)
    if (count := each["place"].max()) > 1:
        yield line_chart(
            _series(each, "model", "place", "auc", NAMES.__getitem__),
            title="Campaign by campaign",
            x_title="Measured campaigns, largest first",
            y_title="AUC",
            x_ticks=range(1, count + 1, 1 + count // 13),
            reference=0.5,
        )


def constants(frame: pd.DataFrame) -> Iterable[Markup]:
    for model, rows in _sized(frame).groupby("model", sort=False):
        yield line_chart(
            _series(rows, "group", "constant", "auc"),
            title=NAMES[str(model)],
            x_title=_CONSTANTS.get(str(model), "C, times the rows' mean squared length"),
            y_title="AUC",
            log_x=True,
        )


def seed_size(frame: pd.DataFrame) -> Iterable[Markup]:
    rows = _sized(frame)
    local = _series(rows[rows["model"] == "local"], "group", "converters", "auc")
    yield line_chart(local, title="Local models, by campaign size", **_SEED_AXES)
    for group, some in rows.groupby("group", sort=False):
        if (some["model"] == "merge").any():
            series = _series(some, "model", "converters", "auc")
            yield line_chart(series, title=f"Local and merge: {group} campaigns", **_SEED_AXES)


def interaction(frame: pd.DataFrame) -> Iterable[Markup]:
    yield _dots(groups(frame), "x", "gain", "Interaction against merge", "x = {}".format)


def global_local(frame: pd.DataFrame) -> Iterable[Markup]:
    rows, x = groups(frame), frame["x"].iloc[0]
    rows = rows.sort_values("model", key=lambda models: models == "local", kind="stable")
    yield _dots(rows, "model", "auc", f"Every model at x = {x}")
    yield _dots(rows[rows["model"] != "local"], "model", "gain", f"Against local at x = {x}")


def _losses(frame: pd.DataFrame, title: str, x: str, x_title: str) -> Iterable[Markup]:
    if frame["normalised_log_loss"].notna().any():
        series = _series(frame.sort_values("method", kind="stable"), "method", x, "normalised_log_loss", str)
        yield line_chart(series, title=title, x_title=x_title, y_title=LOSS, log_x=True)


def hashing(frame: pd.DataFrame) -> Iterable[Markup]:
    return _losses(frame, "Hashing against a dictionary", "model_bytes", "Model size in bytes")


def sampling(frame: pd.DataFrame) -> Iterable[Markup]:
    return _losses(frame, "Sampling negatives against sampling all rows", "examples", "Training rows kept")
