"""The inner loops over terms: computing their keys, and the hash tables that count them and look them up.

Events are processed in small batches. One pass computes a batch's keys and prefetches their slots, and a second uses
them. Cache misses then overlap, which about halves the CPU time, and no array of all the keys is ever made.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from conv_assets.features.arrays import Lists
from conv_assets.maths.jit import kernel

ROLES = ("gap", "kind", "word", "item", "url", "site", "category", "demographic")
"""What a token can be. Its role is stored in the low three bits of its key."""
GAP, KIND, WORD, ITEM, URL, SITE, CATEGORY, DEMOGRAPHIC = range(8)
_STEP = 32


class KeyIndex(NamedTuple):
    """An open-addressing hash table over distinct keys. A slot holds a key's position plus one, or 0 if it is free."""

    keys: np.ndarray
    slots: np.ndarray


def index_keys(keys: np.ndarray) -> KeyIndex:
    """Build a hash table over these distinct keys."""
    index = KeyIndex(keys, np.zeros(4 << len(keys).bit_length(), np.int32))
    _fill(*index)
    return index


def count_users(tokens: Lists, token_keys: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, ...]:
    """Count the users of every distinct term in these events.

    Args:
        tokens: Each event's tokens, as positions in `token_keys`.
        token_keys: The key of each token.
        users: Each event's user. A user's events must be next to each other.

    Returns:
        The terms' keys, their numbers of users, and an array of terms × 2 with the event and the place where each
            first occurs. A place is twice the position of the term's last token, plus one for a bigram.
    """
    most = 2 * len(tokens.values)
    slots = np.zeros(1 << most.bit_length(), np.int32)
    keys, holders, places = (
        np.empty(most, np.int64),
        np.empty((most, 2), np.int32),
        np.empty((most, 2), np.int32),
    )
    step = _room_for_a_step(tokens)
    count = _count(tokens.offsets, tokens.values, token_keys, step, users, keys, slots, holders, places)
    return keys[:count], holders[:count, 0], places[:count]


def find_terms(tokens: Lists, token_keys: np.ndarray, index: KeyIndex) -> Lists:
    """Return each event's distinct terms that are in the index, as positions in it."""
    offsets, terms = np.zeros_like(tokens.offsets), np.empty(2 * len(tokens.values), np.int32)
    step, seen_in = _room_for_a_step(tokens), np.full(len(index.keys) + 1, -1, np.int32)
    _find(tokens.offsets, tokens.values, token_keys, step, *index, seen_in, offsets, terms)
    offsets = np.maximum.accumulate(offsets)
    return Lists(offsets, terms[: offsets[-1]])


def _room_for_a_step(tokens: Lists) -> np.ndarray:
    """Allocate the buffer for one batch of events, with a row for each term: its key, event and place."""
    longest = np.diff(np.append(tokens.offsets[::_STEP], tokens.offsets[-1])).max()
    return np.empty((2 * longest + 1, 3), np.int64)


def _emit_prefetch(_: Any, array: Any, position: Any) -> Any:
    """Define `_prefetch(array, position)` for kernels: a hint to the processor to load that element into its cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        pointer, number = context.get_value_type(types.voidptr), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(prefetch, [builder.bitcast(address, pointer), number(0), number(3), number(1)])

    return types.void(array, position), emit


_prefetch: Any = intrinsic(_emit_prefetch)


@kernel
def _step(
    offsets: np.ndarray,
    tokens: np.ndarray,
    token_keys: np.ndarray,
    terms: np.ndarray,
    slots: np.ndarray,
    start: int,
) -> int:
    """Fill `terms` from the batch of events that begins at `start`, and return how many terms there are.

    The key of a word or item is mixed with that of the event's kind, so that searching for a word and buying it are
    different terms.
    """
    count, mask = 0, len(slots) - 1
    for event in range(start, min(start + _STEP, len(offsets) - 1)):
        kind = last = 0
        for at in range(offsets[event], offsets[event + 1]):
            key = token_keys[np.uint64(tokens[np.uint64(at)])]
            role = key & 7
            kind = key * 0x2545F4914F6CDD1D if role == KIND else kind
            key ^= kind if (role == WORD) | (role == ITEM) else 0
            pair = (last ^ (last >> 29)) * 0x5851F42D4C957F2D + key
            row = np.uint64(count)
            terms[row, 0], terms[row, 1], terms[row, 2] = key, event, 2 * at
            count += role != GAP
            row = np.uint64(count)
            terms[row, 0], terms[row, 1], terms[row, 2] = pair, event, 2 * at + 1
            count += (last != 0) & (role == WORD)
            last = key if role == WORD else 0
    for term in range(count):
        _prefetch(slots, (terms[term, 0] >> 20) & mask)
    return count


@kernel
def _fill(keys: np.ndarray, slots: np.ndarray) -> None:
    for position, key in enumerate(keys):
        slot = (key >> 20) & (len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = position + 1


@kernel
def _count(
    offsets: np.ndarray,
    tokens: np.ndarray,
    token_keys: np.ndarray,
    terms: np.ndarray,
    users: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    holders: np.ndarray,
    places: np.ndarray,
) -> int:
    """Fill `keys`, `holders` and `places` for `count_users`, and return the number of distinct terms.

    A row of `holders` has a term's number of users, and the event in which it was last seen.
    """
    count, mask, user_start = 0, len(slots) - 1, 0
    for start in range(0, len(users), _STEP):
        size = _step(offsets, tokens, token_keys, terms, slots, start)
        for row in range(size):
            term = slots[np.uint64((terms[row, 0] >> 20) & mask)] - 1
            _prefetch(keys, term)
            _prefetch(holders, 2 * term)
        for row in range(size):
            key, event = terms[row, 0], terms[row, 1]
            if users[event] != users[user_start]:
                user_start = event
            slot = (key >> 20) & mask
            while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
                slot = (slot + 1) & mask
            term = slots[slot] - 1
            if term < 0:
                term, count = count, count + 1
                slots[slot], keys[term] = count, key
                holders[term, 0], holders[term, 1] = 0, -1
                places[term, 0], places[term, 1] = event, terms[row, 2]
            holders[np.uint64(term), 0] += holders[np.uint64(term), 1] < user_start
            holders[np.uint64(term), 1] = event
    return count


@kernel
def _find(
    offsets: np.ndarray,
    tokens: np.ndarray,
    token_keys: np.ndarray,
    terms: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    seen_in: np.ndarray,
    ends: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Fill `ends` and `positions` for `find_terms`. The end of an event that has no terms stays 0."""
    count, mask = 0, len(slots) - 1
    for start in range(0, len(offsets) - 1, _STEP):
        size = _step(offsets, tokens, token_keys, terms, slots, start)
        for row in range(size):
            term = slots[np.uint64((terms[row, 0] >> 20) & mask)]
            _prefetch(keys, term - 1)
            _prefetch(seen_in, term)
        for row in range(size):
            key, event = terms[row, 0], terms[row, 1]
            slot = (key >> 20) & mask
            while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
                slot = (slot + 1) & mask
            term = slots[slot]
            positions[np.uint64(count)] = term - 1
            count += (term > 0) & (seen_in[np.uint64(term)] != event)
            seen_in[np.uint64(term)] = event
            ends[np.uint64(event + 1)] = count
