"""Sharing users among campaigns for the greatest total worth: a transportation problem.

    maximise Σ w_uc x_uc   with   Σ_c x_uc ≤ room_u,   Σ_u x_uc ≤ size_c,   0 ≤ x_uc ≤ 1

Its dual has one price p_c ≥ 0 for each campaign. Given the prices, each user takes their best campaigns by
w_uc − p_c, so only the prices need be searched for. A penalty ½τ‖x‖² makes the dual smooth, as in LinkedIn's
DuaLip. It is minimised by L-BFGS for ever smaller τ, and the result is rounded to whole users.
"""

from dataclasses import dataclass

import numpy as np

from conv_assets.maths.jit import kernel

_COOLING, _FINEST, _MOST_LEVELS = 5.0, 1e-4, 11
_STEPS_PER_LEVEL, _USERS_OFF = 40, 0.3
_MOST_SWEEPS = 12


@dataclass(frozen=True)
class Offers:
    """The pairs of a user and a campaign that may be chosen, user by user."""

    starts: np.ndarray
    """(users + 1,): where each user's pairs begin."""
    campaigns: np.ndarray
    """(pairs,): numbered from 0."""
    worths: np.ndarray
    """(pairs,): positive. Exact ties slow the search, so the caller breaks them with a little noise."""
    room: np.ndarray
    """(users,): how many campaigns each may join, at least 1."""


@kernel
def _bar(surplus: np.ndarray, room: int, smoothing: float, best: np.ndarray) -> float:
    """A user's own price: a q ≥ 0 at which Σ clip((surplus − q) / smoothing, 0, 1) just fits their room."""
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
    bar = low
    for _ in range(40):  # Newton's method on a broken line, kept inside a bracket
        excess, slope = -float(room), 0
        for value in surplus:
            if value > bar:
                excess += min((value - bar) / smoothing, 1.0)
                slope += value - bar <= smoothing
        if abs(excess) < 1e-9 or (excess < 0 and bar == 0):
            break
        low, high = (bar, high) if excess > 0 else (low, bar)
        step = bar + excess * smoothing / max(slope, 1)
        bar = step if low < step < high else (low + high) / 2
    return bar


@kernel
def _respond(
    starts: np.ndarray,
    campaigns: np.ndarray,
    worths: np.ndarray,
    room: np.ndarray,
    prices: np.ndarray,
    smoothing: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """At these prices: the users' part of the dual, the demand for each campaign, and each user's own price."""
    total, demand, bars = 0.0, np.zeros(len(prices)), np.zeros(len(room))
    surplus, best, which = np.empty(len(prices)), np.empty(len(prices)), np.empty(len(prices), np.int64)
    for user in range(len(room)):
        count = 0
        for pair in range(starts[user], starts[user + 1]):
            surplus[count], which[count] = worths[pair] - prices[campaigns[pair]], campaigns[pair]
            count += surplus[count] > 0
        bars[user] = bar = _bar(surplus[:count], room[user], smoothing, best)
        total += bar * room[user]
        for k in range(count):
            if surplus[k] > bar:
                share = min((surplus[k] - bar) / smoothing, 1.0)
                demand[which[k]] += share
                total += share * (surplus[k] - bar - smoothing * share / 2)
    return total, demand, bars


def find_prices(offers: Offers, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The price of each campaign and of each user. A pair belongs to the optimum if it is worth more than both."""
    from scipy.optimize import minimize  # slow to import, and only a run with a cap comes here

    prices, arrays = np.zeros(len(sizes)), (offers.starts, offers.campaigns, offers.worths, offers.room)
    counts = np.bincount(offers.campaigns, minlength=len(sizes))
    if not counts.any():
        return prices, np.zeros(len(offers.room))
    typical = np.bincount(offers.campaigns, offers.worths, len(sizes))[counts > 0] / counts[counts > 0]
    sizes = np.minimum(sizes, counts + 1.0)

    def dual(scaled: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        total, demand, _ = _respond(*arrays, scaled * smoothing, smoothing)
        return total / smoothing + sizes @ scaled, sizes - demand

    levels = np.log(typical.max() / typical.min() / _FINEST) / np.log(_COOLING)
    for smoothing in typical.max() / _COOLING ** np.arange(min(levels + 1, _MOST_LEVELS)):
        options = {"maxfun": _STEPS_PER_LEVEL, "gtol": _USERS_OFF, "ftol": 0}
        bounds = [(0, None)] * len(sizes)
        found = minimize(
            dual, prices / smoothing, (smoothing,), "L-BFGS-B", True, bounds=bounds, options=options
        )
        prices = found.x * smoothing
    return prices, _respond(*arrays, prices, smoothing)[2]


@kernel
def _take(
    order: np.ndarray,
    users: np.ndarray,
    campaigns: np.ndarray,
    counted: np.ndarray,
    room: np.ndarray,
    sizes: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Give up these pairs, then take them in this order while both sides have room. Updates the last three."""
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
    """Which pairs are taken. No room and no size is exceeded.

    Pairs are taken in order of their worth over both prices. Then each campaign in turn chooses again among its
    own users and those with room to spare, so that it passes over nobody whom it could have had.

    Args:
        sizes: (campaigns,), whole numbers.
        counted: (pairs,): whether the pair counts towards its campaign's size. One that does not, such as a
            control user's, is chosen by the same rule, and uses up the user's room all the same.
        counted_shares: (campaigns,): the chance that a pair counts.
        ranked: All pairs' numbers, campaign by campaign, and best first within each.
    """
    prices, bars = find_prices(offers, sizes / counted_shares)
    users = np.repeat(np.arange(len(offers.room)), np.diff(offers.starts))
    taken = np.zeros(len(users), bool)
    state = users, offers.campaigns, counted, offers.room.copy(), sizes.astype(np.int64), taken
    _take(np.argsort(prices[offers.campaigns] + bars[users] - offers.worths, kind="stable"), *state)
    turns = np.split(ranked, np.flatnonzero(np.diff(offers.campaigns[ranked])) + 1)
    for _ in range(_MOST_SWEEPS):
        before = taken.copy()
        for turn in turns:
            _take(turn, *state)
        if np.array_equal(before, taken):
            break
    return taken
