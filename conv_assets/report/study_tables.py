"""Formats the study's results as small tables of text, for its page, the terminal and the Dagster UI.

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
    """Return the rows that sum up a group of campaigns, without those of single campaigns."""
    return frame[frame["campaign_id"].isna()]


def _cells(rows: pd.DataFrame, figure: str, digits: int = 3) -> list[str]:
    spec = f"{'+' if figure == 'gain' else ''}.{digits}f"
    values = rows[[figure, f"{figure}_low", f"{figure}_high"]].itertuples(index=False)
    return [
        "" if pd.isna(value) else f"{value:{spec}} ({low:{spec}}, {high:{spec}})"
        for value, low, high in values
    ]


def _grid(labels: Iterable[str], columns: Iterable[str], cells: Iterable[str]) -> pd.DataFrame:
    table: dict[str, dict[str, str]] = {}
    for label, column, cell in zip(labels, columns, cells, strict=True):
        table.setdefault(label, {})[column.capitalize()] = cell
    return pd.DataFrame.from_dict(table, orient="index")


def _by_group(rows: pd.DataFrame, label: str, figure: str) -> pd.DataFrame:
    """Tabulate a figure by group. `label` is a format string over a row's columns and `name`, the model's title."""
    labels = (label.format(name=NAMES[row["model"]], **row) for row in rows.to_dict("records"))
    return _grid(labels, rows["group"], _cells(rows, figure))


def _ranges(rows: pd.DataFrame, column: str, spec: str) -> dict[str, str]:
    values = rows.groupby("group", sort=False)[column]
    return {
        str(group).capitalize(): f"{of_group.min():{spec}} to {of_group.max():{spec}}"
        for group, of_group in values
    }


def sizes(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the number of measured campaigns of each size, and their range of converters."""
    measured = frame[frame["role"] == "measured"]
    rows = pd.concat([measured.assign(group="all"), measured])
    counts = {
        str(group).capitalize(): str(len(of_group)) for group, of_group in rows.groupby("group", sort=False)
    }
    table = {"Campaigns measured": counts, "Converters": _ranges(rows, "converters", ",")}
    return [pd.DataFrame.from_dict(table, orient="index")]


def algorithms(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the algorithms' AUC, and each one's gain over the first."""
    rows, main = groups(frame), frame["model"].iloc[0]
    is_main = rows["model"] == main
    return [
        _by_group(rows[is_main] if brief else rows, "{name}: AUC", "auc"),
        _by_group(rows[~is_main], f"{{name}} − {NAMES[main]}", "gain"),
    ]


def constants(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate each algorithm's range of AUC over its grid of penalties or smoothings."""
    models = groups(frame).groupby("model", sort=False)
    table = {f"{NAMES[str(model)]}: AUC over its grid": _ranges(rows, "auc", ".3f") for model, rows in models}
    return [pd.DataFrame.from_dict(table, orient="index")]


def seed_size(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the AUC of local and merge, and merge's gain, at each number of converters x."""
    rows = groups(frame)
    if brief:
        rows = rows[rows["x"].isin(_HEADLINE_SIZES)]
    local, merge = (rows[rows["model"] == model] for model in ("local", "merge"))
    blocks = []
    if not brief:
        blocks += [_by_group(of_model, "{name}: AUC, x = {x}", "auc") for of_model in (local, merge)]
    if len(merge):
        blocks.append(_by_group(merge, "Merge − local, x = {x}", "gain"))
    return blocks


def interaction(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the interaction model's gain over merge."""
    return [_by_group(groups(frame), "Interaction − merge, x = {x}", "gain")]


def global_local(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the AUC of local, and every other model's gain over it."""
    rows = groups(frame)
    local = rows["model"] == "local"
    return [
        _by_group(rows[local], "Local: AUC, x = {x}", "auc"),
        _by_group(rows[~local], "{name} − local, x = {x}", "gain"),
    ]


def _losses(frame: pd.DataFrame, labels: Iterable[str]) -> list[pd.DataFrame]:
    return [_grid(labels, frame["method"], _cells(frame, "normalised_log_loss", 4))]


def hashing(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the click model's loss by its size and method."""
    return _losses(frame, (f"{number(size)} bytes" for size in frame["model_bytes"]))


def sampling(frame: pd.DataFrame, brief: bool) -> list[pd.DataFrame]:
    """Tabulate the click model's loss by the share of rows kept and the way of sampling."""
    return _losses(frame, map(percent, frame["share_kept"]))
