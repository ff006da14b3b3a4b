"""Set operations on long lists of ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def among(texts: pd.Series | pd.Index, listed: pd.Series) -> np.ndarray:
    """`Series.isin` without its Python loop over `listed`. A missing text is among none."""
    sought, known = (pa.array(each.astype("str"), pa.large_string()) for each in (texts, listed))
    return np.array(pc.is_in(sought, known, skip_nulls=True), bool)
