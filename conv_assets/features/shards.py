"""One shard of profiles: its users' rows from every piece, brought together and stored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features import pieces
from conv_assets.features.arrays import TEXT, Lists, integers, offsets_of, run_offsets
from conv_assets.features.packed import Packed, numbers_in
from conv_assets.features.sorted_files import read_span, span, write_sorted
from conv_assets.features.term_keys import KeyIndex, find_terms
from conv_assets.features.windows import ALWAYS, CLICK, CONVERSION, VIEW, Ads, Days
from conv_assets.maths.jit import kernel
from conv_assets.store import Artifact, Folder

_EVENTS = pa.schema([("user", pa.int64()), ("day", pa.int32()), ("spend", pa.float32()), ("user_id", TEXT)])
_ADS = pa.schema([("user", pa.int64()), ("day", pa.int32()), ("event", pa.int8()), ("campaign", pa.int32())])


@dataclass(frozen=True)
class Plan:
    """What every shard is built from. Terms are the shortlist, then two for each of `campaigns`."""

    folder: Folder
    shards: int
    token_pieces: list[Artifact]
    ad_pieces: list[Artifact]
    shortlist: KeyIndex
    campaigns: dict[str, int]
    """The position of each campaign that shares its data."""
    opt_outs: np.ndarray
    window_start: int

    @property
    def terms(self) -> int:
        return len(self.shortlist.keys) + 2 * len(self.campaigns)


def write_shard(plan: Plan, shard: int) -> tuple[int, np.ndarray]:
    """Returns the number of profiled users and, for each term, how many hold it and have not opted out."""
    days, held, user_ids = _gather_days(plan, shard)
    ads = _gather_ads(plan, shard)
    stored = {"user": days.user, "day": days.day, "events": days.events, "spend": days.spend}
    packed = Packed(days.offsets, days.terms).to_column()
    write_sorted(plan.folder, f"days/{shard}.parquet", pa.table(stored | {"packed": packed}))
    write_sorted(plan.folder, f"ads/{shard}.parquet", pa.table(ads._asdict()))
    plan.folder.write_table(f"users/{shard}.parquet", _users(days, ads, user_ids, plan.window_start))
    holders = np.zeros(plan.terms, np.int64)
    clicks = ads.term >= 0
    for user, offsets, terms in (
        (days.user, held.offsets, held.values),
        (ads.user[clicks], np.arange(clicks.sum() + 1), ads.term[clicks]),
    ):
        runs = run_offsets(user)
        _add_holders(offsets[runs], terms, ~np.isin(user[runs[:-1]], plan.opt_outs), holders)
    return len(user_ids), holders


def read_shard(folder: Folder, first: int, last: int, shard: int) -> tuple[Days, Ads]:
    """Its rows for a span of users."""
    days, ads = (read_span(folder, f"{name}/{shard}.parquet", first, last) for name in ("days", "ads"))
    user, day, events = (np.array(days[name]) for name in ("user", "day", "events"))
    if "packed" in days.column_names:
        spend, held = np.array(days["spend"]), Packed.from_column(days["packed"])
    else:  # format version 1 recorded no spend, and gave each term four bytes
        spend, held = np.zeros(len(day), np.float32), Packed.of(Lists(*numbers_in(days["terms"], np.int32)))
    return Days(user, day, events, spend, held.offsets, held.units), Ads(*map(np.array, ads.columns))


def join_shards(shards: Iterable[tuple[Days, Ads]]) -> tuple[Days, Ads]:
    """They must be in order. Their arrays are let go as they are joined."""
    days, ads = zip(*((own._asdict(), shown) for own, shown in shards), strict=True)
    offsets = offsets_of(np.concatenate([np.diff(each.pop("offsets")) for each in days]))
    joined = {name: np.concatenate([each.pop(name) for each in days]) for name in list(days[0])}
    return Days(offsets=offsets, **joined), Ads(*map(np.concatenate, zip(*ads, strict=True)))


def _in_order(user: np.ndarray, day: np.ndarray) -> np.ndarray:
    """The order of rows by user and day. It is quick for rows that come in runs sorted by user."""
    order = np.argsort(user, kind="stable")
    runs = run_offsets(user[order])
    rank = np.repeat(np.arange(len(runs) - 1), np.diff(runs))
    return order[np.argsort((rank << 32) + day[order], kind="stable")]


def _gather_days(plan: Plan, shard: int) -> tuple[Days, Lists, pa.ChunkedArray]:
    """The days, their terms before packing, and the users' ids."""
    gathered, found = [_EVENTS.empty_table()], []
    for piece in plan.token_pieces:
        for number, rows in pieces.read_rows(piece, *span(shard, plan.shards)):
            keys = pieces.read_token_keys(piece, number)
            found.append(find_terms(Packed.from_column(rows["tokens"]).lists(), keys, plan.shortlist))
            gathered.append(rows.select(_EVENTS.names))
    events = pa.concat_tables(gathered)
    user, day = integers(events["user"]), integers(events["day"], np.int32)
    order = _in_order(user, day)
    held, runs = Lists.concatenate(found).take(order), run_offsets(user[order], day[order])
    firsts = order[runs[:-1]]
    spend = np.add.reduceat(events["spend"].to_numpy()[order].astype(float), runs[:-1]).astype(np.float32)
    packed = Packed.of(held := Lists(held.offsets[runs], held.values))
    days = Days(
        user[firsts], day[firsts], np.diff(runs).astype(np.int32), spend, packed.offsets, packed.units
    )
    named = events.filter(pc.is_valid(events["user_id"]))
    return days, held, named["user_id"].take(np.unique(named["user"].to_numpy(), return_index=True)[1])


def _gather_ads(plan: Plan, shard: int) -> Ads:
    gathered = [_ADS.empty_table()]
    for piece in plan.ad_pieces:
        positions = pa.array(
            [plan.campaigns.get(campaign) for campaign in pieces.PieceFacts.of(piece).campaigns], pa.int32()
        )
        for _, rows in pieces.read_rows(piece, *span(shard, plan.shards)):
            gathered.append(rows.set_column(3, "campaign", positions.take(rows["campaign"])).drop_null())
    columns = [np.array(column) for column in pa.concat_tables(gathered).columns]
    order = _in_order(*columns[:2])
    user, day, event, campaign = (column[order] for column in columns)
    term = len(plan.shortlist.keys) + 2 * campaign + (event - CLICK)
    return Ads(user, day, event, campaign, np.where(event == VIEW, -1, term))


def _known_from(days: Days, ads: Ads, starts: np.ndarray, first_day: np.ndarray) -> np.ndarray:
    """The first as-of day on which each user is known to have had a profile.

    Demographics bear no date, so they count from the user's first view or click. Counted from the start, they
    would bring in people who were added to `users` only because they later converted.
    """
    known = np.where(first_day == ALWAYS, -ALWAYS, first_day + 1)
    shown = ads.event != CONVERSION
    exposed, firsts = np.unique(ads.user[shown], return_index=True)
    _, ours, theirs = np.intersect1d(days.user[starts], exposed, assume_unique=True, return_indices=True)
    described = days.day[starts[ours]] == ALWAYS
    np.minimum.at(known, ours[described], ads.day[shown][firsts[theirs[described]]])
    return known


def _users(days: Days, ads: Ads, user_ids: pa.ChunkedArray, window_start: int) -> pa.Table:
    runs = run_offsets(days.user)
    starts = runs[:-1]
    recent = np.where(days.day >= window_start, days.events, 0).astype(np.int64)
    first_active = np.minimum(starts + (days.day[starts] == ALWAYS), runs[1:] - 1)
    users = {
        "user_id": user_ids,
        "first_day": days.day[first_active],
        "known_from": _known_from(days, ads, starts, days.day[first_active]),
        "events": np.diff(offsets_of(recent)[runs]),
        "busiest_day_events": np.maximum.reduceat(recent, starts),
    }
    return pa.table(users).sort_by("user_id")


@kernel
def _add_holders(offsets: np.ndarray, held: np.ndarray, counted: np.ndarray, holders: np.ndarray) -> None:
    seen_by = np.full(len(holders), -1, np.int32)
    for user in range(len(counted)):
        if counted[user]:
            for at in range(offsets[user], offsets[user + 1]):
                term = np.uint64(held[at])
                holders[term] += seen_by[term] != user
                seen_by[term] = user
