"""Whether the advice holds still and comes true: weekly runs on a real log, each judged on the 28 days after it.

The campaigns are products, from best sellers to those with a few buyers a month, and stay the same throughout. Each
week's run is `conv-assets run` with default settings, on a folder that holds nothing from its as-of day on.
"Spend" is right if the members then converted more often than all who could have been listed, and clearly right if
they did so at least twice as often.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._cases import DAY, Case, products, read_activity

_REPOSITORY = Path(__file__).parents[1]
_REPLAYS = {
    "online-retail": ("online-retail", "2011-06-06"),
    "ta-feng": ("ta-feng", "2000-12-18"),
    "online-retail-autumn": ("online-retail", "2011-09-12"),
}
"""Each replay's log and first as-of day. The rules of advice were developed on the first two."""
_LAST_RANK = 900
_CUSTOMER_STEP = {"ta-feng": 3}
"""Only every third of Ta-Feng's customers is taken, which makes its campaigns thin and its runs short."""
_CLEAR_LIFT = 2


def weekly_cases(name: str, shared: Path, campaigns: int, weeks: int) -> list[Case]:
    """Return the same campaigns as of successive Mondays. Their ranks by sales are evenly spaced on a square root."""
    log, first_day = _REPLAYS[name]
    activity = read_activity(log, shared)
    customers = np.sort(activity["user_id"].unique())[:: _CUSTOMER_STEP.get(log, 1)]
    activity = activity[activity["user_id"].isin(customers)]
    ranks = np.square(np.linspace(1, _LAST_RANK**0.5, campaigns)).astype(int)
    first = products(activity, pd.Timestamp(first_day), ranks, by_goal=True)
    return [replace(first, as_of=first.as_of + 7 * week * DAY) for week in range(weeks)]


def _replay(cases: list[Case], source: Path, folder: Path) -> None:
    """Run the version in `source` week after week, and copy each week's output to `folder/DAY`."""
    data = folder / "data"
    for case in cases:
        day = f"{case.as_of:%Y-%m-%d}"
        if (folder / day).exists():
            continue
        print(folder.name, day, file=sys.stderr, flush=True)
        case.write(data)
        # Every week's results are kept, so that they can be looked into afterwards. No guard may skip a week.
        (data / "settings.toml").write_text(f"[publishing]\nkeep_runs = {len(cases)}\n")
        command = [sys.executable, "-m", "conv_assets", "run", "--data", data, "--as-of", day, "--force"]
        environment = os.environ | {"PYTHONPATH": str(source)}
        subprocess.run(command, check=True, cwd=source, env=environment, stdout=sys.stderr)
        shutil.copytree(data / "output", folder / day)


def judge_week(case: Case, output: Path) -> pd.DataFrame:
    """Return a week's recommendations, with each list's `converters` and the number `due` from as many at random."""
    rows = pd.read_csv(output / "recommendations.csv", dtype={"campaign_id": str}).set_index("campaign_id")
    members = pd.read_parquet(output / "audiences.parquet").groupby("campaign_id")["user_id"].agg(list)
    for campaign_id, outcome in case.outcomes():
        converted = outcome["converted"]
        is_member = converted.index.isin(members.get(campaign_id, []))
        rows.loc[campaign_id, "converters"] = converted[is_member].sum()
        rows.loc[campaign_id, "due"] = converted.mean() * is_member.sum()
    return rows.reset_index().assign(as_of=case.as_of)


def _changes(rows: pd.DataFrame, values: pd.Series) -> int:
    """Count the weeks in which a campaign's value is not that of the week before. `rows` are in order of time."""
    before = values.groupby(rows["campaign_id"]).shift()
    return int((before.notna() & (before != values)).sum())


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    """Return the figures of one version on one log, from the rows of `judge_week` in order of time."""
    spend = rows[rows["status"] == "Spend"]
    others = rows[rows["status"] != "Spend"]
    direction = np.sign(rows["suggested_users"] - rows["users"]).fillna(0)
    with_lift = rows.dropna(subset="lift")
    lift_error = (with_lift["lift"] * with_lift["due"] - with_lift["converters"]).abs()
    return {
        "week_to_week_steps": len(rows) - rows["campaign_id"].nunique(),
        "status_changes": _changes(rows, rows["status"]),
        "size_advice_changes": _changes(rows, direction),
        "statuses": rows["status"].value_counts().to_dict(),
        "spend_right": int((spend["converters"] > spend["due"]).sum()),
        "spend_clearly_right": int((spend["converters"] / spend["due"] >= _CLEAR_LIFT).sum()),
        "delivered_lift_of_spend": round(float(spend["converters"].sum() / spend["due"].sum()), 2),
        "delivered_lift_of_others": round(float(others["converters"].sum() / others["due"].sum()), 2),
        "lifts_reported": len(with_lift),
        "lift_error": round(float(lift_error.sum() / with_lift["converters"].sum()), 3),
    }


def main(
    shared: Path = Path("../shared/data"),
    data_sets: str = ",".join(_REPLAYS),
    campaigns: int = 14,
    weeks: int = 7,
    release: Path | None = None,
    only: str = "ours,release",
    keep: Path | None = None,
) -> dict[str, Any]:
    """--release is a checkout of another version to compare with. With --keep DIR, no week there is run again."""
    sources = {"ours": _REPOSITORY, "release": release}
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in data_sets.split(","):
            cases = weekly_cases(name, shared, campaigns, weeks)
            for version in only.split(","):
                if source := sources[version]:
                    folder = (keep or Path(scratch)).resolve() / f"{name}-{campaigns}-{version}"
                    _replay(cases, source.resolve(), folder)
                    rows = [judge_week(case, folder / f"{case.as_of:%Y-%m-%d}") for case in cases]
                    results.setdefault(name, {})[version] = summarise(pd.concat(rows, ignore_index=True))
    return results
