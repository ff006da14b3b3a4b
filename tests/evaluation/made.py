"""Evidence made to order, for tests that need no training."""

import numpy as np

from conv_assets.evaluation.lift import FINE_REACHES, REACHES, lift_table
from conv_assets.evaluation.measured import Evidence


def curve(lifts, converters=400, users=40_000):
    """Measured on users whose true lift is `lifts[reach]` in the stretch of the ranking that ends at that reach."""
    reaches = np.array([0, *lifts, 1])
    found = np.cumsum([0, *(np.diff(reaches)[:-1] * list(lifts.values()))])
    places = np.interp((np.arange(converters) + 0.5) / converters, [*found, 1], reaches)
    labels, zeros = np.isin(np.arange(users), (places * users).astype(int)), np.zeros(users, int)
    table = lift_table(
        labels, -np.arange(users, dtype=float), np.ones(users), zeros, zeros, None, FINE_REACHES
    )
    measured = {
        "curve": table.to_dict("list"),
        "lift": table[table["reach"].isin(REACHES)].to_dict("records"),
    }
    return measured | {"tested_converters": converters, "tested_users": users}


def evidence(converters=100, auc=0.7, baseline=0.55, **changes):
    return Evidence.model_validate(
        {
            "converters": converters,
            "served": "merge",
            "aucs": [
                {"model": "merge", "auc": auc, "auc_low": auc - 0.03, "auc_high": auc + 0.03},
                {"model": "most_active", "auc": 0.4},
                {"model": "co_purchase", "auc": baseline},
            ],
            "best_rule": "co_purchase",
            "over_rule": {"lead": auc - baseline, "error": 0.02},
            "telling": {"suspects": 0, "features": []},
            "tested_on": "later_days",
            "tested_from": "2025-02-03",
            "tested_days": 28,
            "tested_converters": converters,
            "tested_users": 10_000,
            "forecast_rate": 0.01,
            "roster": "",
            "has_views": False,
            **{name: {} for name in ("tracking", "curve", "rule_curve")},
            **{name: [] for name in ("tests", "lift", "rule_lift", "calibration")},
        }
        | changes
    )
