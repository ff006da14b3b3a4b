"""`max_per_user`: the users are shared among the campaigns for the greatest total worth, over shards.

1. Each campaign's price is found on a sample of the users (see `maths.allocation`).
2. One pass over the shards offers each user at those prices. A pair of user and campaign that wins by far more than
   the sample could be wrong is *settled*, and one that loses by that much is dropped. The rest are *contested*.
3. The contested pairs are solved together, for the places that the settled ones leave.
4. A campaign may find all its contested users taken. While one is short, it is offered the best users who have room.

A small case is contested whole. Only a block of users is ever scored for all campaigns at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.ranking import Shortlists, Target
from conv_assets.audiences.selection.scoring import CANDIDATE, Appraisal, Block, Scorer
from conv_assets.maths.allocation import Offers, allocate, find_prices
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine

_BLOCK_PAIRS, _SAMPLE_PAIRS = 4_000_000, 3_000_000
_SURELY_CONTESTED = 600_000
"""The pairs on either side of the campaigns' cut-offs, all together, however good the sample."""
_SOLVED_AT_ONCE = 5_000_000
_DEVIATIONS = 4.0
_NOISE = 1e-3


@dataclass(frozen=True)
class _Market:
    targets: list[Target]
    lists: Shortlists
    users: int
    cap: int
    salts: np.ndarray
    """For each campaign, what turns a user's draw into the noise that breaks ties."""

    def noisy(self, worths: np.ndarray, draws: np.ndarray, campaigns: np.ndarray | int) -> np.ndarray:
        return worths * (1 + _NOISE * np.modf(draws * self.salts[campaigns])[0])

    def blocks(self, scorer: Scorer, number: int) -> Iterator[tuple[list[Appraisal], np.ndarray, np.ndarray]]:
        """For each block: its appraisals; the worths (campaigns, users), 0 where barred; and each user's room."""
        for block in scorer.blocks(number, _BLOCK_PAIRS / len(self.targets)):
            yield self._appraised(scorer, block)

    def _appraised(self, scorer: Scorer, block: Block) -> tuple[list[Appraisal], np.ndarray, np.ndarray]:
        room, draws = self.cap - block.shard.places[block.rows], block.shard.draws[block.rows]
        seen = list(scorer.appraise(block, range(len(self.targets))))
        worths = np.zeros((len(seen), len(room)))
        for k, target in enumerate(self.targets):
            worths[k] = np.where(
                target.qualified(seen[k]) & (room > 0), self.noisy(seen[k].worths, draws, k), 0
            )
        return seen, worths, room.clip(1, len(seen))

    def give(self, name: str, found: Mapping[int, list[np.ndarray]]) -> None:
        """Add these candidates to their campaigns' lists, and note by shard whose room that takes."""
        for batch in self.lists.batches:
            self.lists.write(name, batch, found)
        pieces = [(k, each) for k, own in found.items() for each in own]
        pairs = np.concatenate([np.zeros(0, CANDIDATE), *(each for _, each in pieces)])
        campaigns = np.repeat(np.array([k for k, _ in pieces], np.int32), [len(each) for _, each in pieces])
        for shard in np.unique(pairs["shard"]):
            here = pairs["shard"] == shard
            given = np.stack([pairs["row"][here], campaigns[here]])
            self.lists.folder.write_arrays(f"given/{shard}/{name}", {"given": given})

    def given(self, shard: int) -> np.ndarray:
        """(2, pairs): the user's row and the campaign, for all that `give` has noted of the shard."""
        home = self.lists.folder / f"given/{shard}"
        return np.hstack(
            [np.zeros((2, 0), int), *(home.read_arrays(name)["given"] for name in home.children())]
        )


class _Contested:
    """Gathers one shard's pairs for `_contest`."""

    def __init__(self) -> None:
        self._columns = defaultdict[str, list[np.ndarray]](list)

    def add(self, seen: Appraisal, rows: np.ndarray, room: np.ndarray) -> None:
        """The users at these places in the block. `room` is that of all its users."""
        self._columns["pairs"].append(seen.candidates(rows))
        self._columns["campaigns"].append(np.full(len(rows), seen.k, np.int32))
        self._columns["room"].append(room[rows].astype(np.int32))

    def write(self, market: _Market, shard: int) -> int:
        """Returns the number of pairs."""
        arrays = {name: np.concatenate(each) for name, each in self._columns.items()}
        market.lists.folder.write_arrays(f"contested/{shard}", arrays)
        return len(arrays.get("room", ()))


def _sample_prices(scorer: Scorer, market: _Market) -> tuple[np.ndarray, int]:
    """The prices, and the number of users that they rest on."""
    shards, sizes, worths, rooms = (
        range(scorer.population.profiles.shards),
        np.zeros(len(market.targets)),
        [],
        [],
    )
    for seen, matrix, room in (each for number in shards for each in market.blocks(scorer, number)):
        sizes += [target.share_of(each) for target, each in zip(market.targets, seen, strict=True)]
        worths.append(matrix.T)
        rooms.append(room)
        if sum(each.size for each in worths) >= _SAMPLE_PAIRS:
            break
    sample = np.concatenate(worths)
    users, campaigns = np.nonzero(sample)
    starts = np.searchsorted(users, np.arange(len(sample) + 1))
    offers = Offers(starts, campaigns.astype(np.int32), sample[users, campaigns], np.concatenate(rooms))
    return find_prices(offers, sizes)[0], len(sample)


def _leads(worths: np.ndarray, room: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """How far each price could rise before the user turns elsewhere or, if negative, must fall to win them."""
    surplus, users = worths - prices[:, None], np.arange(len(room))
    best = np.zeros((len(prices) + 1, len(room)))
    best[:-1] = np.sort(surplus, axis=0)[::-1]
    last_taken, first_passed = (best[place, users].clip(0) for place in (room - 1, room))
    return surplus - np.where(surplus > first_passed, first_passed, last_taken)


def _offer_shard(
    scorer: Scorer, number: int, market: _Market, prices: np.ndarray, sampled: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Write the shard's settled and contested pairs.

    Returns each campaign's `Target.tally` and settled members, and the shard's users and contested pairs.
    """
    campaigns, users = len(market.targets), 0
    tallies, settled, contested = np.zeros((campaigns, 2)), defaultdict(list), _Contested()
    for seen, worths, room in market.blocks(scorer, number):
        leads, bands, users = _leads(worths, room, prices), [], users + len(room)
        least = int(_SURELY_CONTESTED / campaigns * len(room) / market.users) + 1
        for k, target in enumerate(market.targets):
            tallies[k] += target.tally(seen[k])
            rows = np.flatnonzero(worths[k])
            by_lead = rows[np.argsort(-leads[k, rows])]
            edge = min(int(target.share_of(seen[k])), int(np.count_nonzero(leads[k, rows] > 0)))
            doubt = max(least, int(_DEVIATIONS * ((edge * (1 + len(room) / sampled)) ** 0.5 + 1)))
            sure, band = np.split(by_lead[: edge + doubt], [max(edge - doubt, 0)])
            # The sample says little of a small audience's price, and that misleads its rivals about the best users.
            top = rows if len(rows) <= least else rows[np.argpartition(-worths[k, rows], least)[:least]]
            bands.append(np.setdiff1d(np.concatenate([band, top]), sure))
            settled[k].append(seen[k].candidates(sure))
            room[sure] -= 1
        for k, band in enumerate(bands):
            contested.add(seen[k], band[room[band] > 0], room)
    market.give(str(number), settled)
    members = [
        sum(np.count_nonzero(each["group"] == MEMBER) for each in settled[k]) for k in range(campaigns)
    ]
    return tallies, np.array(members), users, contested.write(market, number)


def _offer_rest(scorer: Scorer, number: int, market: _Market, short: list[int], depth: float) -> int:
    """Contest, for each `short` campaign, the shard's share of its `depth` best users who still have room.

    Returns the number of pairs.
    """
    (rows, campaigns), contested = market.given(number), _Contested()
    for block in scorer.blocks(number):
        places = block.shard.places + np.bincount(rows, minlength=len(block.shard))
        room, most = market.cap - places[block.rows], int(depth * len(block.rows) / market.users) + 1
        for seen in scorer.appraise(block, short):
            is_own = np.isin(block.rows, rows[campaigns == seen.k])
            free = np.flatnonzero(market.targets[seen.k].qualified(seen) & (room > 0) & ~is_own)
            best = free if len(free) <= most else free[np.argpartition(-seen.worths[free], most)[:most]]
            contested.add(seen, best, room.clip(max=len(short)))
    return contested.write(market, number)


def _contest(market: _Market, name: str, shards: list[int], sizes: np.ndarray) -> np.ndarray:
    """Share out these shards' contested pairs, in files of this name. Returns how many members each campaign won."""
    files = list(filter(None, (market.lists.folder.read_arrays(f"contested/{number}") for number in shards)))
    if not files:
        return np.zeros(len(sizes), int)
    pairs, campaigns, room = (
        np.concatenate([each.pop(n) for each in files]) for n in ("pairs", "campaigns", "room")
    )
    users = pairs["shard"].astype(np.int64) << 32 | pairs["row"]
    order = np.argsort(users, kind="stable")
    pairs, campaigns, room = pairs[order], campaigns[order], room[order]
    starts = np.append(np.flatnonzero(np.diff(users[order], prepend=-1)), len(pairs))
    worths = market.noisy(pairs["worth"], pairs["draw"], campaigns)
    counted, shares = pairs["group"] == MEMBER, np.array([target.member_share for target in market.targets])
    ranked = np.lexsort([pairs["draw"], -pairs["worth"], campaigns])
    taken = allocate(
        Offers(starts, campaigns, worths, room[starts[:-1]].astype(int)), sizes, counted, shares, ranked
    )
    won = ranked[taken[ranked]]
    each = np.split(pairs[won], np.searchsorted(campaigns[won], np.arange(1, len(sizes))))
    market.give(name, {k: [own] for k, own in enumerate(each)})
    return np.bincount(campaigns[taken & counted], minlength=len(sizes))


def _fill(engine: Engine, scorer: Any, market: _Market, shards: int, empty: np.ndarray) -> None:
    """Give away each campaign's `empty` places, until none is left or nobody who qualifies for one has room.

    Each is offered enough users for all the empty places, since they may all want the same ones. So one pass
    is as a rule enough.
    """
    member_share = min(target.member_share for target in market.targets)
    for turn in count():
        if not (short := np.flatnonzero(empty).tolist()):
            return
        depth = min(2 * empty.sum() / member_share, _SOLVED_AT_ONCE / len(short))
        offer = partial(_offer_rest, market=market, short=short, depth=depth)
        if not sum(tracked(engine.map(offer, [scorer] * shards, range(shards)), shards, "Filling places")):
            return
        empty = empty - next(
            engine.map(partial(_contest, market, f"rest-{turn}", list(range(shards))), [empty])
        )


def share_users(
    engine: Engine, scorer: Any, population: Population, targets: list[Target], lists: Shortlists, cap: int
) -> np.ndarray:
    """Write to `lists` the users whom each campaign gets, and return each campaign's `Target.tally`.

    `scorer` is the engine's handle on a `Scorer`. Where too many pairs are contested to solve at once, runs of
    shards are solved in turn, each for its share of the places.
    """
    users, shards = population.profiles.facts.rows, population.profiles.shards
    salts = 1e5 * (1 + uniform([order.campaign.id for order in population.orders], "noise"))
    market, prices, sampled = _Market(targets, lists, users, cap, salts), np.zeros(len(targets)), users
    if users * len(targets) > _SURELY_CONTESTED:
        ((prices, sampled),) = engine.map(partial(_sample_prices, market=market), [scorer])
    offer = partial(_offer_shard, market=market, prices=prices, sampled=sampled)
    offered = tracked(engine.map(offer, [scorer] * shards, range(shards)), shards, "Scoring shards")
    tallies, settled, counts, pairs = map(np.array, zip(*offered, strict=True))
    sizes, won = np.array([target.size for target in targets]), np.zeros(len(targets), int)
    runs = np.array_split(np.arange(shards), min(pairs.sum() // _SOLVED_AT_ONCE + 1, shards))
    for run in tracked(runs, len(runs), "Sharing users"):
        done = slice(run[-1] + 1)
        due = np.round(sizes * counts[done].sum() / max(users, 1)).astype(int) - settled[done].sum(axis=0)
        places = (np.minimum(due, sizes - settled.sum(axis=0)) - won).clip(0)
        won += next(engine.map(partial(_contest, market, f"won-{run[0]}", run.tolist()), [places]))
    wanted = np.minimum(sizes, tallies.sum(axis=0)[:, 1]).astype(int)
    _fill(engine, scorer, market, shards, (wanted - settled.sum(axis=0) - won).clip(0))
    return tallies.sum(axis=0)
