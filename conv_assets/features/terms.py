"""From tokens to terms, which are the candidates for features, and how many users hold each.

An event is a list of tokens: its kind, then its words in order, then the rest. A term is a token, or two
neighbouring words. It is known by a 64-bit key, and only the terms that may be kept ever get a name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import TEXT, Lists, hashes, integers, kernel, run_offsets, texts_of

ROLES = ("gap", "kind", "word", "item", "url", "site", "category", "demographic")
GAP, KIND, WORD, ITEM, URL, SITE, CATEGORY, DEMOGRAPHIC = range(8)
TALLY = pa.schema([("key", pa.int64()), ("users", pa.int64()), ("name", TEXT)])


@dataclass
class Tokens:
    """Gathers the tokens of a batch of events, one field at a time."""

    texts: list[pa.Array] = field(default_factory=list)
    keys: list[np.ndarray] = field(default_factory=list)
    lists: list[Lists] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)

    def add(self, role: int, rows: np.ndarray, lists: Lists, texts: pa.Array) -> None:
        """Event i gets the `texts` at the positions in list `rows[i]`. An empty text is a gap."""
        if len(lists.values):
            self.rows.append(rows + sum(map(len, self.lists)))
            self.lists.append(Lists(lists.offsets, lists.values + sum(map(len, self.texts))))
            self.keys.append(np.where(integers(pc.binary_length(texts)) > 0, hashes(texts) & ~7 | role, GAP))
            self.texts.append(texts)

    def add_single(self, role: int, rows: np.ndarray, texts: pa.Array, keep: np.ndarray) -> None:
        """Event i gets `texts[rows[i]]`, if that is marked in `keep`."""
        each = Lists(np.arange(len(texts) + 1), np.arange(len(texts), dtype=np.int32))
        self.add(role, rows, each.where(keep & (integers(pc.binary_length(texts)) > 0)), texts)

    def finish(self, events: int) -> tuple[Lists, np.ndarray, pa.Array]:
        """Each event's tokens, and each token's key and text. A key's low bits are its role."""
        if not self.lists:
            return Lists.of([[]]).take(np.zeros(events, int)), np.zeros(0, np.int64), texts_of([])
        fields = Lists.concatenate(self.lists).take(np.column_stack(self.rows).ravel())
        tokens = Lists(fields.offsets[:: len(self.rows)].copy(), fields.values)
        return tokens, np.concatenate(self.keys), pa.concat_arrays(self.texts)


@kernel
def term_keys(offsets: np.ndarray, tokens: np.ndarray, token_keys: np.ndarray) -> np.ndarray:
    """Two keys a token: its own term's, and that of the bigram which it ends. 0 is no term."""
    keys = np.empty(2 * len(tokens), np.int64)
    for event in range(len(offsets) - 1):
        kind = last = 0
        for at in range(offsets[event], offsets[event + 1]):
            key = token_keys[np.uint64(tokens[at])]
            role = key & 7
            if role == KIND:
                kind = key * 0x2545F4914F6CDD1D
            elif role == WORD or role == ITEM:  # noqa: SIM109
                key ^= kind
            keys[2 * at] = key
            keys[2 * at + 1] = (
                (last ^ (last >> 29)) * 0x5851F42D4C957F2D + key if last and role == WORD else 0
            )
            last = key if role == WORD else 0
    return keys


def tally(tokens: Lists, keys: np.ndarray, texts: pa.Array, users: np.ndarray, limit: int) -> pa.Table:
    """The `limit` terms that most users hold, by key. A user's events must be next to each other."""
    terms = term_keys(tokens.offsets, tokens.values, keys)
    held, places = _once_a_user(2 * tokens.offsets[run_offsets(users)], terms)
    ordered = np.sort(held)
    runs = run_offsets(ordered)
    top = _largest(np.diff(runs), limit)
    chosen = ordered[runs[top]]
    place = np.empty(len(chosen) + 1, np.int64)
    place[KeyIndex.of(chosen).find(held)] = places
    return pa.table([chosen, np.diff(runs)[top], _names(tokens, keys, texts, place[:-1])], TALLY.names)


def _names(tokens: Lists, keys: np.ndarray, texts: pa.Array, places: np.ndarray) -> pa.Array:
    """`role:kind:text` for the terms at these places in `term_keys`."""
    at, paired = places // 2, places % 2 == 1
    token = tokens.values[at]
    first = tokens.values[tokens.offsets[np.searchsorted(tokens.offsets, at, "right") - 1]]
    role = keys[token] & 7
    kind = texts.take(pa.array(first, mask=(keys[first] & 7 != KIND) | ~np.isin(role, (WORD, ITEM))))
    before = texts.take(pa.array(tokens.values[at - 1], mask=~paired))
    text = pc.binary_join_element_wise(before, texts.take(token), pa.scalar(" ", TEXT), null_handling="skip")
    prefix = texts_of([*ROLES, "bigram"]).take(np.where(paired, len(ROLES), role))
    return pc.binary_join_element_wise(prefix, kind.fill_null(""), text, pa.scalar(":", TEXT))


def merge_tallies(tallies: Sequence[pa.Table], limit: int) -> pa.Table:
    if len(tallies) == 1:
        return tallies[0]
    table = pa.concat_tables([TALLY.empty_table(), *tallies])
    keys = integers(table["key"])
    order = np.argsort(keys, kind="stable")
    runs = run_offsets(keys[order])[:-1]
    users = np.add.reduceat(integers(table["users"])[order], runs)
    top = _largest(users, limit)
    return table.take(order[runs[top]]).set_column(1, "users", [users[top]])


def _largest(counts: np.ndarray, limit: int) -> np.ndarray:
    """The positions of the `limit` largest counts, in order. Of equal counts the first win."""
    if len(counts) <= limit:
        return np.arange(len(counts))
    least = np.sort(counts)[-limit]
    chosen = counts > least
    chosen[np.flatnonzero(counts == least)[: limit - chosen.sum()]] = True
    return np.flatnonzero(chosen)


@dataclass(frozen=True)
class KeyIndex:
    """A hash table over distinct keys."""

    keys: np.ndarray
    slots: np.ndarray

    @staticmethod
    def of(keys: np.ndarray) -> "KeyIndex":
        return KeyIndex(keys, _slots(keys, 4 << len(keys).bit_length()))

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """Each wanted key's position, or -1."""
        return _find(self.keys, self.slots, wanted)


@kernel
def _slots(keys: np.ndarray, size: int) -> np.ndarray:
    slots = np.full(size, -1, np.int32)
    for position, key in enumerate(keys):
        slot = (key >> 20) & (size - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = position
    return slots


@kernel
def _find(keys: np.ndarray, slots: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found, mask = np.empty(len(wanted), np.int32), len(slots) - 1
    # Two sweeps, since the first has no branch and so lets its cache misses overlap.
    for start in range(0, len(wanted), 1024):
        end = min(start + 1024, len(wanted))
        for at in range(start, end):
            found[at] = slots[(wanted[at] >> 20) & mask]
        for at in range(start, end):
            slot = wanted[at] >> 20
            while found[at] >= 0 and keys[found[at]] != wanted[at]:
                slot += 1
                found[at] = slots[slot & mask]
    return found


@kernel
def _once_a_user(offsets: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each user's distinct keys, and where each stood."""
    held, places, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32), 0
    seen = np.empty(4 * len(keys) + 16, np.int64)
    for user in range(len(offsets) - 1):
        size = 16
        while size < 2 * (offsets[user + 1] - offsets[user]):
            size *= 2
        seen[:size] = 0
        for at in range(offsets[user], offsets[user + 1]):
            key = keys[at]
            slot = (key >> 20) & (size - 1)
            while seen[slot] != 0 and seen[slot] != key:
                slot = (slot + 1) & (size - 1)
            held[count], places[count] = key, at
            count += (seen[slot] != key) & (key != 0)
            seen[slot] = key
    return held[:count], places[:count]
