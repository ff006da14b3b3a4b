"""Sizing audiences for the greatest total worth under one budget.

    maximise Σ w_uc x_uc   with   Σ cost_c x_uc ≤ budget,   Σ_u x_uc ≤ ceiling_c,   0 ≤ x_uc ≤ 1

This is a fractional knapsack problem, so taking users in order of worth per cost solves it. If each user also has room
for only a few campaigns, the budget becomes one more price in the dual of `allocation`.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.maths.allocation import Offers, solve_dual

_DEMAND_TOLERANCE = 0.02
"""In users. It is small because the sizes are the result here, and one dear user may cost many cheap ones."""
_ROUNDING = 1e-10
"""The share by which a sum of costs may exceed the budget, so that a budget of 0.3 buys three users at 0.1."""


def fill_budget(tiers: pd.DataFrame, ceilings: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Return how many users each campaign takes if the budget goes to the greatest worth per cost first.

    Money that is too little for a dear campaign's next user goes to cheaper campaigns.

    Args:
        tiers: One row for each group of equal users: their `campaign`, the number of `users`, and the `worth` of one.
        ceilings: (campaigns,). The most users that each campaign may take.
        costs: (campaigns,). The positive cost of one user.
        budget: What all may cost together.
    """
    yields = tiers["worth"].to_numpy() / costs[tiers["campaign"].to_numpy()]
    tiers = tiers.iloc[np.argsort(-yields, kind="stable")]
    campaigns, users = tiers["campaign"].to_numpy(), tiers["users"].to_numpy()
    users_ahead = tiers.groupby("campaign")["users"].cumsum().to_numpy() - users
    users = np.clip(ceilings[campaigns] - users_ahead, 0, users)

    sizes = np.zeros(len(costs))
    while True:
        left = budget * (1 + _ROUNDING) - costs @ sizes
        is_affordable = costs[campaigns] <= left
        campaigns, users = campaigns[is_affordable], users[is_affordable]
        spent_ahead = np.r_[0, np.cumsum(users * costs[campaigns])[:-1]]
        taken = np.clip((left - spent_ahead) // costs[campaigns], 0, users)
        if not taken.any():
            return sizes.astype(int)
        sizes += np.bincount(campaigns, taken, len(costs))
        users = users - taken


def shared_demand(
    offers: Offers, ceilings: np.ndarray, costs: np.ndarray, budget: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the problem in which users have limited room. The arguments are those of `fill_budget`.

    Returns:
        Each campaign's number of users at the optimum, which need not be whole; and its price, which no pair of
        less worth could pay. Both have shape (campaigns,).
    """
    counts = np.bincount(offers.campaigns, minlength=len(costs))
    usage = sparse.vstack([sparse.eye_array(len(costs)), sparse.csr_array([costs / costs.mean()])])
    limits = np.r_[np.minimum(ceilings, counts + 1.0), min(budget, costs @ (counts + 1.0)) / costs.mean()]
    prices, demand, _ = solve_dual(offers, usage, limits, _DEMAND_TOLERANCE)
    return demand, prices


def scale_to_budget(demand: np.ndarray, ceilings: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Return whole sizes in proportion to `demand` that spend the budget, as far as the whole `ceilings` allow."""
    scales = np.r_[0, np.sort(ceilings[demand > 0] / demand[demand > 0])]
    spent = np.minimum(np.outer(scales, demand), ceilings) @ costs
    sizes = np.minimum(np.interp(budget, spent, scales) * demand, ceilings)
    whole = np.floor(sizes).astype(int)
    # The largest remainders are rounded up. What a dear campaign cannot use then goes to the largest audiences.
    for users, priority in ((1, sizes - whole), (ceilings, demand)):
        tiers = pd.DataFrame({"campaign": range(len(costs)), "users": users, "worth": priority * costs})
        whole += fill_budget(tiers, ceilings - whole, costs, budget - costs @ whole)
    return whole
