"""Lossless encodings that make stored tables and arrays compress well."""

import json
from collections.abc import Collection, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from conv_assets.project.store.upgrades.arrays import byte_planes

_ENCODINGS = {
    **dict.fromkeys([pa.float32(), pa.float64()], "BYTE_STREAM_SPLIT"),
    **dict.fromkeys([pa.int32(), pa.int64()], "DELTA_BINARY_PACKED"),
    **dict.fromkeys([pa.string(), pa.large_string()], "DELTA_BYTE_ARRAY"),
}


def compact(schema: pa.Schema) -> dict[str, Any]:
    """Return the options of a Parquet writer that suit tables of ids, scores and ranks.

    Such values seldom repeat, so Parquet's default dictionary only adds to their size. Not every warehouse reads these
    encodings, so they are for the store, never for `output/`.
    """
    encodings = {field.name: _ENCODINGS[field.type] for field in schema if field.type in _ENCODINGS}
    others = [name for name in schema.names if name not in encodings]
    return {"compression": "zstd", "column_encoding": encodings, "use_dictionary": others}


def with_ranges(schema: pa.Schema) -> list[str]:
    """Return the columns whose least and greatest values are worth storing. For text that is a third of the writing."""
    return [field.name for field in schema if field.type not in (pa.string(), pa.large_string())]


def write_arrays(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """Write named arrays as an Arrow file, with one batch of bytes for each array, and dtypes and shapes as metadata.

    The bytes are split into planes, which compress better: the first byte of every number, then the second, and so on.

    NumPy's own file format is avoided, because NumPy reads their headers with `ast`, which in early releases of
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
    """Read a file that `write_arrays` wrote: all its arrays, or those whose names are in `only`."""
    arrays = {}
    with pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False)) as reader:
        layout = json.loads(reader.schema.metadata[b"layout"])
        for position, (name, (description, shape)) in enumerate(layout.items()):
            if only is None or name in only:
                dtype = descr_to_dtype(description)
                planes = byte_planes(reader.get_batch(position), dtype.itemsize)
                arrays[name] = np.stack(list(planes), axis=1).ravel().view(dtype).reshape(shape)
    return arrays
