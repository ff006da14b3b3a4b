"""Click and conversion rates for rows shaped like `ad_events`, and what each impression is worth."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from conv_assets.ingest import read_impressions
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.folder import drafting
from conv_assets.project.store.spreadsheet import with_ids_as_text
from conv_assets.response.impressions import ImpressionReader
from conv_assets.response.price_list import PriceList, exploration_streams
from conv_assets.response.pricer import Price
from conv_assets.response.sample import hash_fields

COLUMNS = list(Price._fields)
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def _noise(scope: Scope, thompson: bool, seed: int | None) -> Callable[[int], np.ndarray]:
    """Return a function that draws the noise of so many more rows. Draws follow the rows, however they are batched."""
    width = scope.settings.response.exploration if thompson else 0.0
    streams = exploration_streams(seed)
    return lambda rows: width * np.column_stack([stream.standard_normal(rows) for stream in streams])


def _predictions(
    scope: Scope, source: Path, thompson: bool, seed: int | None
) -> Iterator[tuple[pa.Table, dict[str, np.ndarray]]]:
    """Yield the file's cells in batches, as they were read, each with the values of its `COLUMNS`."""
    prices, noise = PriceList(scope), _noise(scope, thompson, seed)
    for batch in read_impressions(scope, source):
        rows = batch.clean
        campaign_ids, user_ids = (rows[name].fill_null("").to_numpy() for name in ("campaign_id", "user_id"))
        results = prices.price_rows(
            hash_fields(rows, prices.fields, prices.folds_booleans), campaign_ids, user_ids, noise(len(rows))
        )
        yield batch.original, dict(zip(COLUMNS, results, strict=True))


def predict(
    scope: Scope, frame: pd.DataFrame, thompson: bool = False, seed: int | None = None
) -> pd.DataFrame:
    """Return a copy of `frame` with the columns `p_click`, `p_conversion` (after a click) and `ecpm`.

    Args:
        scope: The project whose models to use.
        frame: Impressions, with the columns of `ad_events`. Its cells are read exactly as a file's would be.
        thompson: Whether to score each row with its own draw of the weights, and not with their means.
        seed: The same seed repeats the draws.

    Raises:
        InputError: There is no model, or the frame cannot be read.
    """
    if frame.columns.has_duplicates:
        raise InputError(f"The frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    user_ids = ImpressionReader(scope.settings.ingest).read_users(frame)
    prices = PriceList(scope, only_users=set(user_ids))
    reader = ImpressionReader(scope.settings.ingest, prices.fields, prices.folds_booleans)
    fields, campaign_ids = reader.read_fields(frame)
    results = prices.price_rows(fields, campaign_ids, user_ids, _noise(scope, thompson, seed)(len(frame)))
    return frame.assign(**dict(zip(COLUMNS, results, strict=True)))


def predict_file(
    scope: Scope, source: Path, out: Path, thompson: bool = False, seed: int | None = None
) -> int:
    """Do as `predict` does for a file of any size, and return the number of rows.

    `out` ends in .parquet, .csv or .tsv, and is written whole or not at all.
    """
    suffix = out.suffix.lower()
    if suffix not in (".parquet", *_DELIMITERS):
        raise InputError(f"{out}: the name must end in .parquet, .csv or .tsv.")
    if not source.is_file():
        raise InputError(f"{source} is not a file.")
    written, writer = 0, None
    try:
        with drafting(out) as draft, ExitStack() as stack:
            for cells, results in _predictions(scope, source, thompson, seed):
                table = cells.select([i for i, name in enumerate(cells.column_names) if name not in COLUMNS])
                for name, values in results.items():
                    table = table.append_column(name, pa.array(values, from_pandas=True))
                if suffix in _DELIMITERS:
                    table = with_ids_as_text(table)
                writer = writer or stack.enter_context(_writer(draft, table.schema))
                # Given an empty first chunk, Arrow's CSV writer writes out its uninitialised buffer.
                writer.write_table(table.combine_chunks())
                written += len(table)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror or error}.") from None
    return written


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter | csv.CSVWriter:
    delimiter = _DELIMITERS.get(path.suffix.lower())
    if delimiter is None:
        return pq.ParquetWriter(path, schema.remove_metadata())
    if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
        raise InputError(f"The column {nested[0]} holds lists or records. Write to a .parquet file instead.")
    return csv.CSVWriter(path, schema, write_options=csv.WriteOptions(delimiter=delimiter))
