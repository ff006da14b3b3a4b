"""Judges forecasts of each campaign's converters, beside the naive forecast: "the last period again"."""

from typing import Any

import pandas as pd

from benchmarks._cases import Case


def judge_forecasts(case: Case, forecasts: pd.DataFrame) -> pd.DataFrame:
    """Add the `real` converters and the `naive` forecast to a table of `predicted`, `low` and `high` by campaign."""
    judged = forecasts.assign(real=case.converters(), naive=case.naive_forecast(), day=case.as_of)
    return judged.rename_axis("campaign").reset_index()


def summarise_forecasts(rows: pd.DataFrame) -> dict[str, Any]:
    """Return the figures of one data set. Errors are absolute, and summed over all its campaigns and days."""
    real = rows["real"].sum()
    error = (rows["predicted"] - rows["real"]).abs().sum()
    naive_error = (rows["naive"] - rows["real"]).abs().sum()
    by_day = rows.groupby("day")[["predicted", "real"]].sum()
    figures = {
        "campaign_days": len(rows),
        "error_over_naive": round(error / naive_error, 2),
        "error_over_real": round(error / real, 2),
        "predicted_over_real": round(rows["predicted"].sum() / real, 2),
        "predicted_over_real_by_day": (by_day["predicted"] / by_day["real"]).round(2).tolist(),
        "naive_over_real": round(rows["naive"].sum() / real, 2),
    }
    if rows["low"].notna().any():
        figures["intervals_held"] = round(rows["real"].between(rows["low"], rows["high"]).mean(), 2)
    return figures
