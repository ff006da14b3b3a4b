"""A shard is a span of users. Its rows are not stored: they are gathered from every piece when they are read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from conv_assets.features.arrays import TEXT, Lists, integers, offsets_of, run_offsets
from conv_assets.features.packed import Packed
from conv_assets.features.pieces import Piece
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


class Reader(Protocol):
    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        """The rows of the shard with this number.

        It may leave out all but `users`, which are hashes in ascending order, and the terms of the days before `since`.
        """


def _in_order(user: np.ndarray, day: np.ndarray) -> np.ndarray:
    """The order of rows by user and day. It is quick for rows that come in runs sorted by user."""
    order = np.argsort(user, kind="stable")
    runs = run_offsets(user[order])
    rank = np.repeat(np.arange(len(runs) - 1), np.diff(runs))
    return order[np.argsort((rank << 32) + day[order], kind="stable")]


@dataclass(frozen=True)
class Source:
    """The pieces, and which terms are looked for in them. Terms that are not are left out of what is read."""

    pieces: Sequence[Piece]
    shards: int
    keys: np.ndarray
    """Each term's key, by its number."""
    campaigns: Sequence[str]
    """Those that share their data. The ad events of others are left out."""
    ad_terms: np.ndarray
    """(`campaigns`, `EVENTS`): the term that an ad event gives, or -1."""

    @cached_property
    def _index(self) -> KeyIndex:
        return index_keys(self.keys)

    def events(
        self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS
    ) -> tuple[pa.Table, Lists]:
        """Activity and demographics in no order, and each row's terms. Some row of each user has their `user_id`.

        For the arguments, see `Reader`.
        """
        gathered, found, hashes = [_EVENTS.empty_table()], [], span(shard, self.shards, users)
        for piece in self.pieces:
            if piece.facts.campaigns is None:
                with_terms = piece.facts.until is None or piece.facts.until > since
                for rows, keys in piece.events(hashes, users, with_terms):
                    gathered.append(rows.select(_EVENTS.names))
                    found.append(
                        Lists.empty(len(rows))
                        if keys is None
                        else find_terms(Packed.from_column(rows["tokens"]).lists(), keys, self._index)
                    )
        return pa.concat_tables(gathered), Lists.concatenate(found)

    def ads(self, shard: int, users: np.ndarray | None = None) -> Ads:
        gathered, places = [_ADS.empty_table()], {campaign: k for k, campaign in enumerate(self.campaigns)}
        for piece in self.pieces:
            if piece.facts.campaigns is not None:
                positions = pa.array(list(map(places.get, piece.facts.campaigns)), pa.int32())
                for rows in piece.ads(span(shard, self.shards, users)):
                    gathered.append(
                        rows.set_column(3, "campaign", positions.take(rows["campaign"])).drop_null()
                    )
        columns = [np.array(column) for column in pa.concat_tables(gathered).columns]
        order = _in_order(*columns[:2])
        user, day, event, campaign, counts_from = (column[order] for column in columns)
        return Ads(user, day, event, campaign, self.ad_terms[campaign, event], counts_from)

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        return by_day(*self.events(shard, users, since)), self.ads(shard, users)


def by_day(events: pa.Table, terms: Lists) -> Days:
    """The result of `Source.events`, summed by user and day."""
    user, day = integers(events["user"]), integers(events["day"], np.int32)
    order, counts_from = _in_order(user, day), integers(events["counts_from"], np.int32)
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
    """With `numbers[term]` in place of each term, or none where that is -1. The last of `numbers` must be -1."""
    days, ads = shard
    terms = Packed(days.offsets, days.terms).renumbered(numbers)
    return days._replace(offsets=terms.offsets, terms=terms.units), ads._replace(term=numbers[ads.term])


def join_shards(shards: Iterable[Shard]) -> Shard:
    """They must be in order. Their arrays are let go as they are joined."""
    days, ads = zip(*((own._asdict(), shown) for own, shown in shards), strict=True)
    offsets = offsets_of(np.concatenate([np.diff(each.pop("offsets")) for each in days]))
    joined = {name: np.concatenate([each.pop(name) for each in days]) for name in list(days[0])}
    return Days(offsets=offsets, **joined), Ads(*map(np.concatenate, zip(*ads, strict=True)))
