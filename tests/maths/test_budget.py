import numpy as np
import pandas as pd
import pytest

from conv_assets.maths.allocation import Offers
from conv_assets.maths.budget import fill_budget, scale_to_budget, shared_demand
from tests.maths.test_allocation import case, optimum

KINDS = ["mixed", "proportional", "same campaigns", "few kinds of user", "far apart", "filtered"]


def budgeted_case(kind, seed):
    """Return a case with costs up to a hundredfold apart, and a budget from tight to more than can be spent."""
    worths, room, ceilings, random = case(kind, seed)
    costs = 10 ** random.uniform(-2, 0, len(ceilings))
    return worths, room, ceilings, costs, costs @ ceilings * random.choice([0.1, 0.4, 0.8, 1.5])


@pytest.mark.parametrize("kind", KINDS)
def test_whole_users_come_within_one_user_of_the_linear_program(kind):
    for seed in range(4):
        worths, _, ceilings, costs, budget = budgeted_case(kind, seed)
        users, campaigns = np.nonzero(worths)
        tiers = pd.DataFrame({"campaign": campaigns, "users": 1, "worth": worths[users, campaigns]})
        sizes = fill_budget(tiers, ceilings, costs, budget)
        assert costs @ sizes <= budget * (1 + 1e-9) and (sizes <= ceilings).all()
        descending = np.vstack([-np.sort(-worths, axis=0), np.zeros(len(costs))])
        total = sum(descending[:size, campaign].sum() for campaign, size in enumerate(sizes))
        best_left_out = descending[sizes, range(len(costs))][sizes < ceilings].max(initial=0)
        best = optimum(worths, [len(costs)] * len(worths), ceilings, costs, budget)
        assert total + best_left_out >= best * (1 - 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_sizes_of_campaigns_that_share_users_are_those_of_the_linear_program(kind):
    for seed in range(4):
        worths, room, ceilings, costs, budget = budgeted_case(kind, seed)
        users, campaigns = np.nonzero(worths)
        offers = Offers(
            np.searchsorted(users, np.arange(len(room) + 1)), campaigns, worths[users, campaigns], room
        )
        demand, _ = shared_demand(offers, ceilings, costs, budget)
        affordable = np.minimum(demand, ceilings) * min(budget / (costs @ demand), 1)
        assert optimum(worths, room, affordable) >= 0.99 * optimum(worths, room, ceilings, costs, budget)
        sizes = scale_to_budget(demand, ceilings, costs, budget)
        assert costs @ sizes <= budget * (1 + 1e-9) and (sizes <= ceilings).all()
        assert (sizes >= np.floor(affordable)).all()


def test_a_budget_is_spent_to_the_last_cent():
    tiers = pd.DataFrame({"campaign": [0, 1], "users": 9, "worth": [9.0, 0.1]})
    assert fill_budget(tiers, np.array([9, 9]), np.array([0.7, 0.1]), 1.0).tolist() == [1, 3]
