"""Sharing users among campaigns for the greatest total worth: a transportation problem.

    maximise Σ w_uc x_uc   with   Σ_c x_uc ≤ room_u,   Σ_u x_uc ≤ size_c,   0 ≤ x_uc ≤ 1

Its dual has one price p_c ≥ 0 for each campaign. Given the prices, each user takes their best campaigns by
w_uc − p_c, so only the prices need be searched for. A penalty ½τ‖x‖² makes the dual smooth, as in LinkedIn's
DuaLip. It is minimised by L-BFGS for ever smaller τ, and the result is rounded to whole users.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conv_assets.maths.jit import kernel

_COOLING = 5.0
"""τ is divided by this from one level to the next."""
_FINEST_SMOOTHING = 1e-4
"""The last τ, relative to the smallest mean worth of any campaign."""
_MOST_LEVELS = 11
_STEPS_PER_LEVEL = 40
_DEMAND_TOLERANCE = 0.3
"""A level is solved once each campaign's demand is within this many users of its size."""
_MOST_SWEEPS = 12


@dataclass(frozen=True)
class Offers:
    """The pairs of a user and a campaign that may be chosen, stored user by user like the rows of a CSR matrix."""

    starts: np.ndarray
    """(users + 1,): where each user's pairs begin."""
    campaigns: np.ndarray
    """(pairs,): numbered from 0."""
    worths: np.ndarray
    """(pairs,): positive. Exact ties slow the search, so the caller breaks them with a little noise."""
    room: np.ndarray
    """(users,): how many campaigns each may join, at least 1."""


@kernel
def _user_price(surplus: np.ndarray, room: int, smoothing: float, best: np.ndarray) -> float:
    """Find a price q ≥ 0 at which Σ clip((surplus − q) / smoothing, 0, 1) just fits one user's room.

    `surplus` holds the user's positive w_uc − p_c. `best` is scratch space for the `room` + 1 largest of them.
    """
    if len(surplus) <= room:
        return 0.0
    best[: room + 1] = 0.0
    for value in surplus:
        place = room
        if value > best[place]:
            while place and value > best[place - 1]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = value
    if best[room - 1] - best[room] >= smoothing:
        return (best[room - 1] - smoothing + best[room]) / 2
    low, high = max(best[room - 1] - smoothing, 0.0), best[room - 1]
    user_price = low
    for _ in range(40):  # Newton's method on a broken line, kept inside a bracket
        excess, slope = -float(room), 0
        for value in surplus:
            if value > user_price:
                excess += min((value - user_price) / smoothing, 1.0)
                slope += value - user_price <= smoothing
        if abs(excess) < 1e-9 or (excess < 0 and user_price == 0):
            break
        low, high = (user_price, high) if excess > 0 else (low, user_price)
        step = user_price + excess * smoothing / max(slope, 1)
        user_price = step if low < step < high else (low + high) / 2
    return user_price


@kernel
def _demand(
    starts: np.ndarray,
    campaigns: np.ndarray,
    worths: np.ndarray,
    room: np.ndarray,
    prices: np.ndarray,
    smoothing: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return, at these prices, the users' part of the dual, the demand for each campaign, and each user's price."""
    total, demand, user_prices = 0.0, np.zeros(len(prices)), np.zeros(len(room))
    surplus, best, candidates = np.empty(len(prices)), np.empty(len(prices)), np.empty(len(prices), np.int64)
    for user in range(len(room)):
        count = 0
        for pair in range(starts[user], starts[user + 1]):
            surplus[count], candidates[count] = worths[pair] - prices[campaigns[pair]], campaigns[pair]
            count += surplus[count] > 0
        user_prices[user] = user_price = _user_price(surplus[:count], room[user], smoothing, best)
        total += user_price * room[user]
        for place in range(count):
            if surplus[place] > user_price:
                share = min((surplus[place] - user_price) / smoothing, 1.0)
                demand[candidates[place]] += share
                total += share * (surplus[place] - user_price - smoothing * share / 2)
    return total, demand, user_prices


def solve_dual(
    offers: Offers, usage: sparse.sparray, limits: np.ndarray, tolerance: float = _DEMAND_TOLERANCE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve the dual for any linear limits on the campaigns' numbers of pairs: `usage @ numbers <= limits`.

    Args:
        offers: The pairs that may be chosen.
        usage: (limits, campaigns). How much of each limit one pair of each campaign uses. Entries should be near 1.
        limits: (limits,). They need not be whole.
        tolerance: By how much the use of a binding limit may differ from it.

    Returns:
        The campaigns' prices and their numbers of pairs at the optimum, both (campaigns,); and the users' prices.
    """
    from scipy.optimize import minimize  # slow to import, and only a run with a cap comes here

    campaign_count = usage.shape[1]
    arrays = (offers.starts, offers.campaigns, offers.worths, offers.room)
    counts = np.bincount(offers.campaigns, minlength=campaign_count)
    if not counts.any():
        return np.zeros(campaign_count), np.zeros(campaign_count), np.zeros(len(offers.room))
    mean_worths = (
        np.bincount(offers.campaigns, offers.worths, campaign_count)[counts > 0] / counts[counts > 0]
    )
    by_campaign = usage.T

    def dual(scaled: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        total, demand, _ = _demand(*arrays, by_campaign @ scaled * smoothing, smoothing)
        return total / smoothing + limits @ scaled, limits - usage @ demand

    limit_prices = np.zeros(len(limits))
    levels = np.log(mean_worths.max() / mean_worths.min() / _FINEST_SMOOTHING) / np.log(_COOLING)
    for smoothing in mean_worths.max() / _COOLING ** np.arange(min(levels + 1, _MOST_LEVELS)):
        result = minimize(
            dual,
            limit_prices / smoothing,
            args=(smoothing,),
            method="L-BFGS-B",
            jac=True,
            bounds=[(0, None)] * len(limits),
            options={"maxfun": _STEPS_PER_LEVEL, "gtol": tolerance, "ftol": 0},
        )
        limit_prices = result.x * smoothing
    prices = by_campaign @ limit_prices
    _, demand, user_prices = _demand(*arrays, prices, smoothing)
    return prices, demand, user_prices


def find_prices(offers: Offers, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve the dual. A pair belongs to the optimum if it is worth more than its campaign's and its user's prices.

    Args:
        offers: The pairs that may be chosen.
        sizes: (campaigns,). The most pairs that each campaign may take; need not be whole.

    Returns:
        The prices of the campaigns, (campaigns,), and of the users, (users,).
    """
    counts = np.bincount(offers.campaigns, minlength=len(sizes))
    prices, _, user_prices = solve_dual(offers, sparse.eye_array(len(sizes)), np.minimum(sizes, counts + 1.0))
    return prices, user_prices


@kernel
def _reassign(
    order: np.ndarray,
    users: np.ndarray,
    campaigns: np.ndarray,
    counted: np.ndarray,
    room: np.ndarray,
    sizes: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Release the pairs in `order`, then take them in that order while the user and the campaign both have room.

    Updates `room`, `sizes` and `taken` in place.
    """
    for pair in order:
        if taken[pair]:
            room[users[pair]] += 1
            sizes[campaigns[pair]] += counted[pair]
    for pair in order:
        taken[pair] = room[users[pair]] > 0 and sizes[campaigns[pair]] > 0
        if taken[pair]:
            room[users[pair]] -= 1
            sizes[campaigns[pair]] -= counted[pair]


def allocate(
    offers: Offers, sizes: np.ndarray, counted: np.ndarray, counted_shares: np.ndarray, ranked: np.ndarray
) -> np.ndarray:
    """Choose the pairs of the greatest total worth, without exceeding a user's room or a campaign's size.

    Pairs are taken in order of their worth over both prices. Then each campaign in turn chooses again among its own
    users and those with room to spare, so that it passes over nobody whom it could have had.

    Args:
        offers: The pairs that may be chosen.
        sizes: (campaigns,). The most counted pairs that each campaign may take, in whole numbers.
        counted: (pairs,). Whether the pair counts towards its campaign's size. One that does not, such as a control
            user's, is chosen by the same rule, and uses up the user's room all the same.
        counted_shares: (campaigns,). The chance that a pair counts.
        ranked: (pairs,). The positions of all pairs, campaign by campaign, and best first within each.

    Returns:
        (pairs,). Whether each pair is taken.
    """
    prices, user_prices = find_prices(offers, sizes / counted_shares)
    users = np.repeat(np.arange(len(offers.room)), np.diff(offers.starts))
    taken = np.zeros(len(users), bool)
    state = users, offers.campaigns, counted, offers.room.copy(), sizes.astype(np.int64), taken
    _reassign(
        np.argsort(prices[offers.campaigns] + user_prices[users] - offers.worths, kind="stable"), *state
    )
    pairs_by_campaign = np.split(ranked, np.flatnonzero(np.diff(offers.campaigns[ranked])) + 1)
    for _ in range(_MOST_SWEEPS):
        before = taken.copy()
        for pairs in pairs_by_campaign:
            _reassign(pairs, *state)
        if np.array_equal(before, taken):
            break
    return taken
