"""The study's results as small tables of text, for its page, the terminal and the Dagster UI.

Each experiment has a function that gives blocks of rows: all of them or, if `brief`, those that bear on the paper's
claims. Figures in brackets are 95% intervals.
"""

from collections.abc import Iterable

import pandas as pd

from conv_assets.report.charts import number, percent

NAMES = {
    "logistic": "Logistic",
    "squared_hinge": "SVM, squared hinge",
    "hinge": "SVM, hinge",
    "l1_logistic": "L1 logistic",
    "naive_bayes": "Naive Bayes",
    "local": "Local",
    "merge": "Merge",
    "interaction": "Interaction",
    "joint": "Joint",
    "offset": "Offset",
}
_HEADLINE_SIZES = ("0", "100", "300", "all")


def groups(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["campaign_id"].isna()]


def _cells(rows: pd.DataFrame, figure: str, digits: int = 3) -> list[str]:
    spec = f"{'+' if figure == 'gain' else ''}.{digits}f"
    values = rows[[figure, f"{figure}_low", f"{figure}_high"]].itertuples(index=False)
    return ["" if pd.isna(v) else f"{v:{spec}} ({low:{spec}}, {high:{spec}})" for v, low, high in values]


def _grid(labels: Iterable[str], columns: Iterable[str], cells: Iterable[str]) -> pd.DataFrame:
    table: dict[str, dict[str, str]] = {}
    for label, column, cell in zip(labels, columns, cells, strict=True):
        table.setdefault(label, {})[column.capitalize()] = cell
    return pd.DataFrame.from_dict(table, orient="index")


def _by_group(rows: pd.DataFrame, label: str, figure: str) -> pd.DataFrame:
    """`label` is a format over the row's columns, and `name`: the model's."""
    labels = (label.format(name=NAMES[row["model"]], **row) for row in rows.to_dict("records"))
    return _grid(labels, rows["group"], _cells(rows, figure))


def _ranges(rows: pd.DataFrame, column: str, spec: str) -> dict[str, str]:
    values = rows.groupby("group", sort=False)[column]
    return {str(g).capitalize(): f"{v.min():{spec}} to {v.max():{spec}}" for g, v in values}


def sizes(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    measured = frame[frame["role"] == "measured"]
    rows = pd.concat([measured.assign(group="all"), measured])
    counts = {str(group).capitalize(): str(len(some)) for group, some in rows.groupby("group", sort=False)}
    table = {"Campaigns measured": counts, "Converters": _ranges(rows, "converters", ",")}
    return [pd.DataFrame.from_dict(table, orient="index")]


def algorithms(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    rows, main = groups(frame), frame["model"].iloc[0]
    own = rows["model"] == main
    return [
        _by_group(rows[own] if brief else rows, "{name}: AUC", "auc"),
        _by_group(rows[~own], f"{{name}} − {NAMES[main]}", "gain"),
    ]


def constants(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    models = groups(frame).groupby("model", sort=False)
    table = {f"{NAMES[str(model)]}: AUC over its grid": _ranges(rows, "auc", ".3f") for model, rows in models}
    return [pd.DataFrame.from_dict(table, orient="index")]


def seed_size(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    rows = groups(frame)
    rows = rows[rows["x"].isin(_HEADLINE_SIZES)] if brief else rows
    local, merge = (rows[rows["model"] == model] for model in ("local", "merge"))
    levels = [] if brief else [_by_group(each, "{name}: AUC, x = {x}", "auc") for each in (local, merge)]
    return levels + ([_by_group(merge, "Merge − local, x = {x}", "gain")] if len(merge) else [])


def interaction(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    return [_by_group(groups(frame), "Interaction − merge, x = {x}", "gain")]


def global_local(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    rows = groups(frame)
    local = rows["model"] == "local"
    return [
        _by_group(rows[local], "Local: AUC, x = {x}", "auc"),
        _by_group(rows[~local], "{name} − local, x = {x}", "gain"),
    ]


def _losses(frame: pd.DataFrame, labels: Iterable[str]) -> list[pd.DataFrame]:
    return [_grid(labels, frame["method"], _cells(frame, "normalised_log_loss", 4))]


def hashing(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    return _losses(frame, (f"{number(size)} bytes" for size in frame["model_bytes"]))


def sampling(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    return _losses(frame, map(percent, frame["share_kept"]))
