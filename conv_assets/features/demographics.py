"""Turns rows of `users` into tokens: one for each readable column, with numbers and dates in bins."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features import term_keys
from conv_assets.features.arrays import TEXT, distinct, texts_of
from conv_assets.features.personal import look_personal
from conv_assets.features.terms import Tokens
from conv_assets.features.text import Tokeniser, holds_contact
from conv_assets.project.tables.lasting import describes_user

_CODE = re.compile(r"zip|postal|(code|(^|_)(id|dma|plz))$")
_AMOUNT = r"\D?[1-9]\d*0[01] ?\D ?\D?\d+(00|99)|-?\d+\.\d+|[1-9]\d{0,5}000"
"""Bands such as 25000-49999, fractions and round sums, which have as many digits as a phone number."""
_PREFIX = "demographic:"
_AGES = (18, 25, 35, 45, 55, 65)
_BINS = 8


def describe(users: pa.Table, tokeniser: Tokeniser) -> pa.Table:
    """Return `user_id` and, for each demographic column, the text `column=value` of every row.

    The text is empty where the value is missing, personal or blocked.
    """
    described = {}
    for column in filter(describes_user, users.column_names):
        rows, values = distinct(users[column])
        values = _binned(column.lower(), pc.utf8_lower(pc.utf8_trim_whitespace(values)), rows)
        names = pc.binary_join_element_wise(pa.scalar(column, TEXT), values, pa.scalar("=", TEXT))
        keep = (np.array(pc.binary_length(values)) > 0) & ~tokeniser.blocks(names)
        described[f"{_PREFIX}{column}"] = pa.DictionaryArray.from_arrays(rows, pc.if_else(keep, names, ""))
    return pa.table({"user_id": users["user_id"], **described})


def has_demographics(described: pa.Table) -> np.ndarray:
    """Return a mask of the rows of `describe`'s result that have any value."""
    has_value = np.zeros(len(described), bool)
    for column in described.drop_columns("user_id").columns:
        rows, names = distinct(column)
        has_value |= (np.array(pc.binary_length(names)) > 0)[rows]
    return has_value


def tokenise(described: pa.Table) -> Tokens:
    """Return the tokens of each row of `describe`'s result."""
    tokens = Tokens()
    for column in described.column_names:
        if column.startswith(_PREFIX):
            rows, names = distinct(described[column])
            tokens.add_single(term_keys.DEMOGRAPHIC, rows, names, np.ones(len(names), bool))
    return tokens


def _binned(column: str, values: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return the bin or text that each distinct value counts as. Contact data and street addresses become empty.

    `rows` has each user's position in `values`, so that the bins are quantiles of the users.
    """
    text = pd.Series(values, dtype="str").str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    text = text.str.replace(r"^(\d{4})-\d\d-\d\d([t ].*)?$", r"\1", regex=True)
    digits = text.str.replace(r"^[$€£] ?|,(?=\d{3}(\D|$))", "", regex=True).str.replace(",", ".")
    numbers = pd.to_numeric(digits.where(digits.str.fullmatch(r"-?(0|[1-9]\d{0,8})(\.\d+)?"))).to_numpy(float)
    numeric = ~np.isnan(numbers)
    cells = texts_of(text.tolist())
    text = text.mask((holds_contact(cells) & ~text.str.fullmatch(_AMOUNT)) | look_personal(cells), "")
    is_quantity = len(np.unique(numbers[numeric])) > max(12, 4 * (~numeric).sum()) and not _CODE.search(
        column
    )
    if is_quantity or column == "age":
        edges = _AGES if column == "age" else _edges(numbers[rows][numeric[rows]])
        bounds = [np.format_float_positional(edge, trim="-") for edge in edges]
        between = (f"{low} to under {high}" for low, high in pairwise(bounds))
        labels = np.array([f"under {bounds[0]}", *between, f"{bounds[-1]} or more"])
        text = text.mask(numeric, labels[np.searchsorted(edges, np.nan_to_num(numbers), "right")])
    return texts_of(text.tolist())


def _edges(numbers: np.ndarray) -> tuple[float, ...]:
    """Return the bins' edges: quantiles, rounded to a tenth of their spread's order of magnitude."""
    quantiles = np.quantile(numbers, np.arange(1, _BINS) / _BINS)
    spread = np.ptp(quantiles) or np.ptp(numbers)
    edges = np.round(quantiles, 1 - int(np.floor(np.log10(spread))))
    if np.array_equal(numbers, np.round(numbers)):
        edges = np.ceil(edges)
    # When most users have the least value, often 0, it gets a bin of its own.
    return tuple(np.unique(np.maximum(edges, numbers[numbers > numbers.min()].min())))
