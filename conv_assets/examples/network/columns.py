"""Arrow columns made from arrays, with no Python loop over rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.examples.network.parameters import START


def pick(values: Sequence[str] | pa.Array, index: np.ndarray, keep: np.ndarray | None = None) -> pa.Array:
    """Return `values[index]` as text, null where `keep` is false."""
    return pa.array(values, pa.string()).take(pa.array(index, mask=None if keep is None else ~keep))


def join(*texts: pa.Array | str) -> pa.Array:
    """Concatenate texts row by row. The result is null where any of them is null."""
    return pc.binary_join_element_wise(*texts, "")


def numbered(prefix: str, numbers: np.ndarray, width: int = 0) -> pa.Array:
    """Write each number after the prefix, padded with zeros to `width` digits."""
    return join(prefix, pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0"))


def timestamps(days: np.ndarray) -> pa.Array:
    """Convert days since `START` into UTC timestamps, in whole seconds."""
    return pa.array(START + (days * 86_400).astype("timedelta64[s]"), pa.timestamp("s", "UTC"))
