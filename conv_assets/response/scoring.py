"""The compiled code that turns one impression's hashed values into its click and conversion rates.

Each rate is a blend of the campaign's own rate, an *impression model*, and a *personal model* that also reads the
user's signals. A model's *feature* is one field or a conjunction of several, and its hashed value is the *column* of
its weight. A user's signals are stored as *codes* of one byte each.

`Pricer` calls this code for one impression, and `predict` in a loop. The data is packed into few arrays of records,
since each array that is passed slows a call.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from conv_assets.features.arrays import mix
from conv_assets.maths.jit import kernel
from conv_assets.response.hashing import MISSING, name_keys
from conv_assets.response.model import HashedModel

Array = np.ndarray
NO_USER = -1
WEIGHT = np.dtype([("key", np.int64), ("mean", np.float64), ("variance", np.float64)])
"""A slot of the hash table that holds the weights of all models. The key is the model's number and the column."""
STEP = np.dtype(
    [
        ("name_key", np.uint64),
        ("prior_variance", np.float64),
        ("model", np.int64),
        ("mask", np.uint32),
        ("field", np.int32),
        ("part", np.int32),
        ("is_first", np.bool_),
        ("is_last", np.bool_),
    ],
    align=True,
)
"""One field of one feature. A feature's steps mix its values into its key, and the last adds its weight to a part."""
PART = np.dtype(
    [
        ("intercept", np.float64),
        ("intercept_variance", np.float64),
        ("known_weight", np.float64),
        ("unknown_weight", np.float64),
        ("own_rate", np.float64),
    ]
)
"""One model's place in a campaign's blend. The parts are the impression model and the personal model for clicks, and
then both for conversions. `known_weight` and `unknown_weight` are its share of the blend for a known user and for any
other. The first of each pair also has the campaign's own rate, which is NaN if nothing was trained for that target."""
PARTS = 4
SIGNAL = np.dtype([("column", np.int64), ("hashes", np.uint32, 256)])
"""Where a signal is among a user's codes, and the hashed value of each code."""
_EMPTY = -1


def _holding_the_interpreter(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Make a kernel keep the interpreter lock. Winning it back from a busy thread takes far longer than the kernel."""
    if not is_jitted(compiled):
        return compiled
    dispatcher: Any = compiled
    return numba.njit(dispatcher.py_func, cache=dispatcher.stats.cache_path is not None, error_model="numpy")


def weight_table(models: Sequence[HashedModel]) -> Array:
    """Return the hash table of these models' weights. A model's number is its position."""
    weights = sum(len(model.columns) for model in models)
    table = np.zeros(1 << (2 * weights).bit_length(), WEIGHT)
    table["key"] = _EMPTY
    for number, model in enumerate(models):
        # A model's last weight is its intercept, which is in its `PART`.
        _insert(
            table, number << 32 | model.columns[:-1].astype(np.int64), model.mean[:-1], model.variance[:-1]
        )
    return table


def model_steps(model: HashedModel, number: int, part: int, fields: Sequence[str]) -> Array:
    """Return the steps that score a model. `fields` names an impression's values, and then its user's signals."""
    steps = [
        (
            key,
            variance,
            number,
            2**model.bits - 1,
            fields.index(name),
            part,
            name == feature[0],
            name == feature[-1],
        )
        for feature, key, variance in zip(
            model.features, name_keys(model.features), model.feature_variance, strict=True
        )
        for name in feature
    ]
    return np.array(steps, STEP)


@kernel
def _slot(table: Array, key: int) -> int:
    """Return the slot that has the key, or else the empty one where it belongs."""
    slot = (key ^ (key >> 32) * 0x9E3779B1) & (len(table) - 1)
    while table[slot].key != key and table[slot].key != _EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _insert(table: Array, keys: Array, means: Array, variances: Array) -> None:
    for position in range(len(keys)):
        weight = table[_slot(table, keys[position])]
        weight.key, weight.mean, weight.variance = keys[position], means[position], variances[position]


@kernel
def _blended(
    impression: Any, personal: Any, is_known: bool, scores: Array, variance: float, noise: float
) -> float:
    """Return the rate that the module `blending` defines, from a pair of parts and their scores without the intercepts.

    `noise` is in standard deviations of the impression model's score, so a campaign that is served at its own rate
    still explores.
    """
    rate = impression.own_rate
    for score, part in ((scores[0], impression), (scores[1], personal)):
        weight = part.known_weight if is_known else part.unknown_weight
        if weight:
            rate += weight * (1 / (1 + math.exp(-score - part.intercept)) - rate)
    if noise:
        odds_factor = math.exp(noise * math.sqrt(variance + impression.intercept_variance))
        rate = rate * odds_factor / (1 - rate + rate * odds_factor)
    return rate


@kernel
def _rates(
    values: Array,
    user: int,
    click_noise: float,
    conversion_noise: float,
    codes: Array,
    signals: Array,
    steps: Array,
    parts: Array,
    table: Array,
) -> tuple[float, float]:
    """Return the click rate and the conversion rate of one impression.

    Args:
        values: The impression's hashed fields.
        user: Its user's row of `codes`, or `NO_USER`.
        click_noise: A normal draw for Thompson sampling, times its width, or 0.
        conversion_noise: Likewise.
        codes: All users' signals.
        signals: The campaign's `SIGNAL` records.
        steps: Its `STEP` records.
        parts: Its `PART` records.
        table: The result of `weight_table`.
    """
    sums = np.zeros(2 * PARTS)  # each part's score, and then each part's variance
    key = np.uint64(0)
    for step in steps:
        if step.field < len(values):
            value = values[step.field]
        elif user == NO_USER:
            value = np.uint32(MISSING)
        else:
            signal = signals[step.field - len(values)]
            value = signal.hashes[codes[user, signal.column]]
        key = mix((step.name_key if step.is_first else key) ^ np.uint64(value))
        if step.is_last:
            weight = table[_slot(table, step.model << 32 | np.int64(key & step.mask))]
            sums[step.part] += weight.mean
            sums[PARTS + step.part] += step.prior_variance if weight.key == _EMPTY else weight.variance
    is_known = user != NO_USER
    return (
        _blended(parts[0], parts[1], is_known, sums[0:2], sums[PARTS], click_noise),
        _blended(parts[2], parts[3], is_known, sums[2:4], sums[PARTS + 2], conversion_noise),
    )


@_holding_the_interpreter
@kernel
def rates_of_one(
    codes: Array,
    signals: Array,
    steps: Array,
    parts: Array,
    table: Array,
    values: bytes,
    user: int,
    click_noise: float,
    conversion_noise: float,
) -> tuple[float, float]:
    """Do as `_rates`, with the hashed fields as four bytes each."""
    fields = np.frombuffer(values, np.uint32)
    return _rates(fields, user, click_noise, conversion_noise, codes, signals, steps, parts, table)


@kernel
def rates_of_rows(
    codes: Array,
    signals: Array,
    steps: Array,
    parts: Array,
    table: Array,
    values: Array,
    users: Array,
    noise: Array,
) -> Array:
    """Do as `_rates` for each row of `values`, `users` and `noise`, and return the rates as (2, rows)."""
    rates = np.empty((2, len(values)))
    for row in range(len(values)):
        rates[0, row], rates[1, row] = _rates(
            values[row], users[row], noise[row, 0], noise[row, 1], codes, signals, steps, parts, table
        )
    return rates


@_holding_the_interpreter
@kernel
def hash_bytes(content: bytes) -> int:
    """Return what `hashing.hash_texts` gives for the one text with this UTF-8: its 64-bit FNV-1a hash, mixed."""
    state = np.uint64(0xCBF29CE484222325)
    for byte in content:
        state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return np.int64(mix(state) >> np.uint64(32)) if len(content) else MISSING  # type: ignore[return-value]
