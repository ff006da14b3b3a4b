import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from conv_assets.maths.allocation import Offers, allocate


def optimum(worths, room, sizes, costs=None, budget=None):
    """Of the linear program over a users × campaigns matrix, by HiGHS."""
    users, campaigns = np.nonzero(worths)
    limits = sparse.vstack(
        [
            sparse.coo_array((np.ones(len(side)), (side, np.arange(len(side)))), (count, len(side)))
            for side, count in zip((users, campaigns), worths.shape, strict=True)
        ]
    )
    bounds = np.r_[room, sizes]
    if budget:
        limits, bounds = sparse.vstack([limits, sparse.coo_array([costs[campaigns]])]), np.r_[bounds, budget]
    scale = worths.max()
    return -linprog(-worths[users, campaigns] / scale, limits, bounds, bounds=(0, 1)).fun * scale


def case(kind, seed):
    random = np.random.default_rng(seed)
    users, campaigns = random.choice([12, 60, 400]), random.integers(2, 9)
    logits = random.normal(size=(users, 1)) * 1.5 + random.normal(size=campaigns) - 4
    own = random.normal(size=(users, campaigns))
    worths = {
        "mixed": np.exp(logits + own),
        "proportional": np.exp(logits),
        "same campaigns": np.exp(logits[:, :1]).repeat(campaigns, 1),
        "few kinds of user": np.exp(logits + own)[random.integers(0, 4, users)],
        "far apart": np.exp(logits + own) * 10.0 ** random.integers(-3, 4, campaigns),
        "filtered": np.exp(logits + own) * (random.random(own.shape) < 0.4),
    }[kind]
    sizes = random.integers(1, users // random.choice([1, 3, 6]), campaigns)
    return worths, random.integers(1, random.integers(2, 5), users), sizes, random


@pytest.mark.parametrize(
    "kind", ["mixed", "proportional", "same campaigns", "few kinds of user", "far apart", "filtered"]
)
def test_the_plan_keeps_all_limits_and_is_within_one_percent_of_the_linear_program(kind):
    for seed in range(8):
        worths, room, sizes, random = case(kind, seed)
        users, campaigns = np.nonzero(worths)
        exact = worths[users, campaigns]
        noisy = exact * (1 + 1e-3 * random.random(len(exact)))
        offers = Offers(np.searchsorted(users, np.arange(len(room) + 1)), campaigns, noisy, room)
        ranked = np.lexsort([-exact, campaigns])
        taken = allocate(offers, sizes, np.ones(len(exact), bool), np.ones(len(sizes)), ranked)
        assert (np.bincount(users, taken, len(room)) <= room).all()
        assert (np.bincount(campaigns, taken, len(sizes)) <= sizes).all()
        assert exact[taken].sum() >= 0.99 * optimum(worths, room, sizes)
