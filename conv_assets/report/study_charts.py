"""Draws the study's charts. Each experiment has a function that takes its rows and yields SVG."""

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
        Series(name(str(key)), group[x], group[y], group[f"{y}_low"], group[f"{y}_high"])
        for key, group in rows.groupby(by, sort=False)
    ]


def _sized(frame: pd.DataFrame) -> pd.DataFrame:
    rows = groups(frame)
    return rows[rows["group"] != "all"]


def _signed_number(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def _dots(
    rows: pd.DataFrame, by: str, figure: str, title: str, name: Callable[[str], str] = NAMES.__getitem__
) -> Markup:
    labelled = rows.assign(label=rows["group"].str.capitalize() + " (" + rows["campaigns"].astype(str) + ")")
    gain = figure == "gain"
    return dot_chart(
        _series(labelled, by, "label", figure, name),
        title=title,
        value_title="Difference in AUC" if gain else "AUC",
        value_format=_signed_number if gain else number,
        reference=0 if gain else 0.5,
    )


def sizes(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw each campaign's converters, as bars or, for many campaigns, as points by rank."""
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
    """Draw the AUC of each algorithm's local models, by campaign size and campaign by campaign."""
    rows, main = groups(frame), NAMES[frame["model"].iloc[0]]
    yield _dots(rows, "model", "auc", "Local models, with all their converters")
    if frame["model"].nunique() > 1:
        yield _dots(rows, "model", "gain", f"Each against {main}")
    by_campaign = frame.dropna(subset="campaign_id")
    by_campaign = by_campaign.assign(place=by_campaign.groupby("model").cumcount() + 1)
    if (count := by_campaign["place"].max()) > 1:
        yield line_chart(
            _series(by_campaign, "model", "place", "auc", NAMES.__getitem__),
            title="Campaign by campaign",
            x_title="Measured campaigns, largest first",
            y_title="AUC",
            x_ticks=range(1, count + 1, 1 + count // 13),
            reference=0.5,
        )


def constants(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw each algorithm's AUC against its penalty or smoothing."""
    for model, rows in _sized(frame).groupby("model", sort=False):
        yield line_chart(
            _series(rows, "group", "constant", "auc"),
            title=NAMES[str(model)],
            x_title=_CONSTANTS.get(str(model), "C, times the rows' mean squared length"),
            y_title="AUC",
            log_x=True,
        )


def seed_size(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw the AUC of local and merge models against the number of converters that they learned from."""
    rows = _sized(frame)
    local = _series(rows[rows["model"] == "local"], "group", "converters", "auc")
    yield line_chart(local, title="Local models, by campaign size", **_SEED_AXES)
    for group, of_group in rows.groupby("group", sort=False):
        if (of_group["model"] == "merge").any():
            series = _series(of_group, "model", "converters", "auc")
            yield line_chart(series, title=f"Local and merge: {group} campaigns", **_SEED_AXES)


def interaction(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw the interaction model's gain in AUC over merge."""
    yield _dots(groups(frame), "x", "gain", "Interaction against merge", "x = {}".format)


def global_local(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw every model's AUC, and its gain over local, at one seed size."""
    rows, x = groups(frame), frame["x"].iloc[0]
    rows = rows.sort_values("model", key=lambda models: models == "local", kind="stable")
    yield _dots(rows, "model", "auc", f"Every model at x = {x}")
    yield _dots(rows[rows["model"] != "local"], "model", "gain", f"Against local at x = {x}")


def _losses(frame: pd.DataFrame, title: str, x: str, x_title: str) -> Iterable[Markup]:
    if frame["normalised_log_loss"].notna().any():
        series = _series(frame.sort_values("method", kind="stable"), "method", x, "normalised_log_loss", str)
        yield line_chart(series, title=title, x_title=x_title, y_title=LOSS, log_x=True)


def hashing(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw the click model's loss against its size, with hashing and with a dictionary."""
    return _losses(frame, "Hashing against a dictionary", "model_bytes", "Model size in bytes")


def sampling(frame: pd.DataFrame) -> Iterable[Markup]:
    """Draw the click model's loss against the rows kept, for each way of sampling."""
    return _losses(frame, "Sampling negatives against sampling all rows", "examples", "Training rows kept")
