"""Set operations on long lists of ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def is_in(texts: pd.Series | pd.Index, listed: pd.Series) -> np.ndarray:
    """Return whether each text is in `listed`. A missing text never is.

    This is `Series.isin` without its Python loop over `listed`.
    """
    sought = pa.array(texts.astype("str"), pa.large_string())
    known = pa.array(listed.astype("str"), pa.large_string())
    return np.array(pc.is_in(sought, known, skip_nulls=True), bool)
