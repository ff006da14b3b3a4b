"""Gathers the rows of one shard, a range of the users' hashes, from all pieces.

Shards are not stored in this form. They are assembled whenever they are read, so that a new week adds one piece and
rewrites nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from conv_assets.features.arrays import TEXT, Lists, integers, offsets_of, run_offsets
from conv_assets.features.packed import Packed
from conv_assets.features.pieces import ProfilePiece
from conv_assets.features.sorted_files import span
from conv_assets.features.term_keys import KeyIndex, find_terms, index_keys
from conv_assets.features.windows import Ads, Days
from conv_assets.people.graph import ALWAYS

_EVENTS = pa.schema(
    {
        "user": pa.int64(),
        "day": pa.int32(),
        "spend": pa.float32(),
        "user_id": TEXT,
        "counts_from": pa.int32(),
        "counts_until": pa.int32(),
    }
)
_ADS = pa.schema(
    {
        "user": pa.int64(),
        "day": pa.int32(),
        "event": pa.int8(),
        "campaign": pa.int32(),
        "counts_from": pa.int32(),
    }
)

Shard = tuple[Days, Ads]
"""The activity and the ad events of a range of users."""


class ShardReader(Protocol):
    """Anything that the rows of a shard can be read from."""

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        """Return the rows of the shard with this number.

        Args:
            shard: The shard's number.
            users: The hashes of the users who are needed, in ascending order. The reader may leave out all others.
            since: The first day whose terms are needed. The reader may leave out the terms of earlier days.
        """


def _in_order(user: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts rows by user and day. It is quick for rows that come in runs sorted by user."""
    order = np.argsort(user, kind="stable")
    runs = run_offsets(user[order])
    rank = np.repeat(np.arange(len(runs) - 1), np.diff(runs))
    return order[np.argsort((rank << 32) + day[order], kind="stable")]


@dataclass(frozen=True)
class PieceReader:
    """Reads shards from the pieces, and translates their tokens to the numbers of terms. Other terms are dropped."""

    pieces: Sequence[ProfilePiece]
    shards: int
    keys: np.ndarray
    """The 64-bit key of each term to look for. A term's number is its position here."""
    campaigns: Sequence[str]
    """The ids of the campaigns that share their data. The ad events of others are left out."""
    ad_terms: np.ndarray
    """An array of `campaigns` × `EVENTS`: the number of the term that an ad event gives, or -1."""

    @cached_property
    def _index(self) -> KeyIndex:
        return index_keys(self.keys)

    def events(
        self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS
    ) -> tuple[pa.Table, Lists]:
        """Return a shard's rows of activity and demographics, in no order, and each row's terms.

        At least one row of each user has their `user_id`. For the arguments, see `ShardReader.read`.
        """
        hash_range = span(shard, self.shards, users)
        tables, terms = [_EVENTS.empty_table()], []
        for piece in self.pieces:
            if piece.facts.campaigns is not None:
                continue
            with_terms = piece.facts.until is None or piece.facts.until > since
            for rows, token_keys in piece.events(hash_range, users, with_terms):
                tables.append(rows.select(_EVENTS.names))
                if token_keys is None:
                    terms.append(Lists.empty(len(rows)))
                else:
                    tokens = Packed.from_column(rows["tokens"]).lists()
                    terms.append(find_terms(tokens, token_keys, self._index))
        return pa.concat_tables(tables), Lists.concatenate(terms)

    def ads(self, shard: int, users: np.ndarray | None = None) -> Ads:
        """Return a shard's ad events, sorted by user and day. For the arguments, see `ShardReader.read`."""
        campaign_numbers = {campaign: number for number, campaign in enumerate(self.campaigns)}
        tables = [_ADS.empty_table()]
        for piece in self.pieces:
            if piece.facts.campaigns is not None:
                positions = pa.array(list(map(campaign_numbers.get, piece.facts.campaigns)), pa.int32())
                for rows in piece.ads(span(shard, self.shards, users)):
                    tables.append(
                        rows.set_column(3, "campaign", positions.take(rows["campaign"])).drop_null()
                    )
        columns = [np.array(column) for column in pa.concat_tables(tables).columns]
        order = _in_order(*columns[:2])
        user, day, event, campaign, counts_from = (column[order] for column in columns)
        return Ads(user, day, event, campaign, self.ad_terms[campaign, event], counts_from)

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        """Return a shard's activity by day, and its ad events. See `ShardReader.read`."""
        return by_day(*self.events(shard, users, since)), self.ads(shard, users)


def by_day(events: pa.Table, terms: Lists) -> Days:
    """Aggregate the result of `PieceReader.events` to one row for each user, day and period of validity."""
    user, day = integers(events["user"]), integers(events["day"], np.int32)
    order = _in_order(user, day)
    counts_from = integers(events["counts_from"], np.int32)
    counts_until = integers(events["counts_until"], np.int32)
    runs = run_offsets(user[order], day[order], counts_from[order], counts_until[order])
    firsts, packed = order[runs[:-1]], Packed.of(terms, order)
    spend = np.add.reduceat(events["spend"].to_numpy()[order].astype(float), runs[:-1]).astype(np.float32)
    counts = np.diff(runs).astype(np.int32)
    return Days(
        user[firsts],
        day[firsts],
        counts,
        spend,
        packed.offsets[runs],
        packed.units,
        counts_from[firsts],
        counts_until[firsts],
    )


def renumbered(numbers: np.ndarray, shard: Shard) -> Shard:
    """Return the shard with `numbers[term]` in place of each term, and without the terms for which that is -1.

    The last of `numbers` must be -1, because ad events without a term have the term -1.
    """
    days, ads = shard
    terms = Packed(days.offsets, days.terms).renumbered(numbers)
    return days._replace(offsets=terms.offsets, terms=terms.units), ads._replace(term=numbers[ads.term])


def join_shards(shards: Iterable[Shard]) -> Shard:
    """Concatenate shards, which must be in order. The inputs' arrays are released as they are copied."""
    days, ads = zip(*((shard_days._asdict(), shard_ads) for shard_days, shard_ads in shards), strict=True)
    offsets = offsets_of(np.concatenate([np.diff(columns.pop("offsets")) for columns in days]))
    joined = {name: np.concatenate([columns.pop(name) for columns in days]) for name in list(days[0])}
    return Days(offsets=offsets, **joined), Ads(*map(np.concatenate, zip(*ads, strict=True)))
