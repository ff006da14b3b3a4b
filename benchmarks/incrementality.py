"""How often the intervals of `incrementality.csv` hold the truth in every week, on the simulated network.

Each trial lists the likeliest quarter of the users anew every week, by a noisy score and without earlier converters,
and reads the table every week. Trials take turns among four ways of holding users back. No model is trained.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.added import added_table
from conv_assets.audiences.incrementality.record import Record
from conv_assets.examples import SIZES, Simulation

WEEKS, _NETWORKS = 8, 5
DESIGNS = {
    "control": [(0.1, 0)] * WEEKS,
    "holdout": [(0, 0.1)] * WEEKS,
    "both": [(0.3, 0.2)] * WEEKS,
    "changing": [(share, 0) for share in (0.2, 0.2, 0.4, 0.4, 0.1, 0.1, 0.3, 0.3)],
}
"""Each week's control share and holdout share."""
_VALUE = (4.0, 1.0)
"""Of the logarithm of a conversion's value."""


@cache
def _chances(seed: int, users: int) -> np.ndarray:
    """(weeks, without and with the ad, campaigns, users)"""
    network = replace(SIZES["tiny"], users=users, campaigns=2, new_campaigns=0, weeks=WEEKS, seed=seed)
    simulation = Simulation(replace(network, buy_anyway=0.25, put_off=0.15))
    weeks = [
        simulation.weekly_conversions(week)[["without_ad", "with_ad"]].to_numpy().T for week in range(WEEKS)
    ]
    return np.reshape(weeks, (WEEKS, 2, network.campaigns, users))


def trial(seed: int, ads_work: bool, users: int) -> pd.DataFrame:
    """Every week's table, with the `true_conversions` and `true_revenue` that the ads were expected to add by then."""
    random, chances = np.random.default_rng(seed), _chances(seed % _NETWORKS, users)
    design, shape = list(DESIGNS.values())[seed % len(DESIGNS)], chances.shape[2:]
    ids, campaigns = np.arange(users), np.array(["a", "b"])
    draws, holdout_draws = random.random(shape), np.broadcast_to(random.random(users), shape)
    converted, entered, counts = np.zeros((3, *shape), bool)
    truth, lists, rows, conversions, tables = np.zeros(len(campaigns)), [], defaultdict(list), [], []
    for week, ((control_share, holdout_share), (without, shown)) in enumerate(
        zip(design, chances, strict=True)
    ):
        scores = (without + shown) * random.lognormal(0, 0.5, shape) * ~converted
        listed = scores > np.quantile(scores, 0.75, axis=1, keepdims=True)
        groups = np.select(
            [holdout_draws < holdout_share, draws < control_share], ["holdout", "control"], "audience"
        )
        for k, own in enumerate(listed):
            draw = np.where(groups[k] == "holdout", holdout_draws[k], draws[k])
            columns = {"user": ids, "group": groups[k], "score": scores[k].clip(0, 1), "draw": draw}
            rows[campaigns[k]].append(
                pd.DataFrame(
                    {name: each[own] for name, each in columns.items()} | {"list": len(lists), "rank": 0}
                )
            )
            lists.append((len(lists), campaigns[k], 7 * week, 28, control_share, holdout_share, True))
        reached = listed & (groups == "audience")
        counts, entered = (
            counts | (reached & ~entered),
            entered | listed,
        )  # released control users count in neither group
        chance = np.where(reached & ads_work, shown, without)
        truth += ((chance - without) * counts).sum(axis=1)
        k, user = np.nonzero(buys := random.random(shape) < chance)
        converted |= buys
        day = 7 * (week + random.random(len(user)))
        events = {
            "campaign_id": campaigns[k],
            "user": ids[user],
            "orders": 1,
            "timestamp": (day * 1e9).astype(int),
            "day": day.astype(int),
        }
        conversions.append(pd.DataFrame(events | {"value": random.lognormal(*_VALUE, len(user))}))
        names = ["list", "campaign_id", "as_of", "horizon_days", "control_share", "holdout_share", "is_final"]
        record = Record(
            pd.DataFrame(lists, columns=names), {id_: pd.concat(own) for id_, own in rows.items()}.__getitem__
        )
        table = added_table(record, pd.concat(conversions, ignore_index=True), 7 * week + 7)
        tables.append(table.assign(week=week + 1, true_conversions=[truth.sum(), *truth]))
    found = pd.concat(tables).reset_index(names="row").assign(seed=seed)
    return found.assign(true_revenue=found["true_conversions"] * np.exp(_VALUE[0] + _VALUE[1] ** 2 / 2))


def _figures(rows: pd.DataFrame) -> dict[str, Any]:
    figures, last = {}, rows[(rows["week"] == WEEKS) & (rows["scope"] == "total")]
    for measure in ("conversions", "revenue"):
        holds = rows[f"true_{measure}"].between(rows[f"added_{measure}_low"], rows[f"added_{measure}_high"])
        errors = last[f"added_{measure}"] - last[f"true_{measure}"]
        figures[measure] = {
            "intervals_that_always_hold": holds.groupby([rows["seed"], rows["row"]]).all().mean(),
            "trials_in_which_all_always_hold": holds.groupby(rows["seed"]).all().mean(),
            "final_truth": round(last[f"true_{measure}"].mean(), 1),
            "final_bias": round(errors.mean(), 1),
            "final_error": round(errors.std(), 1),
            "final_half_width": round(
                (last[f"added_{measure}_high"] - last[f"added_{measure}_low"]).mean() / 2, 1
            ),
        }
    return figures | {"final_verdicts": last["verdict"].value_counts().to_dict()}


def main(trials: int = 200, users: int = 8000) -> dict[str, Any]:
    return {
        name: _figures(pd.concat((trial(seed, ads_work, users) for seed in range(trials)), ignore_index=True))
        for name, ads_work in (("ads_work", True), ("ads_do_nothing", False))
    }
