"""Array files of format 1, which stored each array's bytes in memory order and not in planes."""

import numpy as np
import pyarrow as pa


def byte_planes(batch: pa.RecordBatch, itemsize: int) -> np.ndarray:
    """Return the bytes of one stored array, of any format, with the shape (itemsize, elements)."""
    content = batch[0].to_numpy()
    if batch.schema.names == ["planes"]:
        return content.reshape(itemsize, -1)
    return content.reshape(-1, itemsize).T
