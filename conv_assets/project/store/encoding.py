"""How tables and arrays are laid out in their files, so that they compress. Nothing is lost."""

import json
from collections.abc import Collection, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_ENCODINGS = {
    **dict.fromkeys([pa.float32(), pa.float64()], "BYTE_STREAM_SPLIT"),
    **dict.fromkeys([pa.int32(), pa.int64()], "DELTA_BINARY_PACKED"),
    **dict.fromkeys([pa.string(), pa.large_string()], "DELTA_BYTE_ARRAY"),
}


def compact(schema: pa.Schema) -> dict[str, Any]:
    """Options of a Parquet writer, for tables of ids, scores and ranks.

    Those seldom repeat, so Parquet's usual dictionary only adds to them. Not every warehouse reads these encodings:
    they are for the store, never for `output/`.
    """
    encodings = {each.name: _ENCODINGS[each.type] for each in schema if each.type in _ENCODINGS}
    others = [name for name in schema.names if name not in encodings]
    return {"compression": "zstd", "column_encoding": encodings, "use_dictionary": others}


def write_arrays(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """An Arrow file with a batch of bytes for each array, and their dtypes and shapes in its metadata.

    A batch is in planes: the first byte of every number, then the second, and so on. Like bytes compress better.

    NumPy's own files will not do. It reads their headers with `ast`, which in early releases of
    Python 3.11 fails now and then when two threads use it.
    """
    layout = {key: [dtype_to_descr(array.dtype), array.shape] for key, array in arrays.items()}
    schema = pa.schema({"planes": pa.uint8()}, metadata={"layout": json.dumps(layout)})
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_file(file, schema, options=options) as writer:
        for array in arrays.values():
            planes = array.ravel().view(np.uint8).reshape(-1, array.itemsize).T
            writer.write(pa.record_batch([planes.ravel()], schema))


def read_arrays(file: IO[bytes], only: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The reverse of `write_arrays`. Format version 1 has each array's bytes as one plane."""
    with pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False)) as reader:
        layout, in_planes = json.loads(reader.schema.metadata[b"layout"]), reader.schema.names == ["planes"]

        def read(batch: int, dtype: np.dtype, shape: list[int]) -> np.ndarray:
            planes = reader.get_batch(batch)[0].to_numpy().reshape(dtype.itemsize if in_planes else 1, -1)
            return np.stack(list(planes), axis=1).ravel().view(dtype).reshape(shape)

        return {
            key: read(batch, descr_to_dtype(dtype), shape)
            for batch, (key, (dtype, shape)) in enumerate(layout.items())
            if only is None or key in only
        }
