"""Click and conversion rates for rows shaped like `ad_events`, and what each impression is worth."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from scipy.special import expit

from conv_assets.ingest import read_impressions
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.project.store.folder import drafting
from conv_assets.project.store.spreadsheet import with_ids_as_text
from conv_assets.project.tables import read_small_table
from conv_assets.response.sample import hash_fields
from conv_assets.response.training import TARGETS, ResponseModels

COLUMNS = ["p_click", "p_conversion", "ecpm"]
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def ecpm(pricing: np.ndarray, bid: np.ndarray, p_click: np.ndarray, p_conversion: np.ndarray) -> np.ndarray:
    """Return the expected price of a thousand impressions. All arguments are (rows,).

    `pricing` says what the `bid` pays for: "cpm" a thousand impressions, "cpc" a click and "cpa" a conversion.
    `p_conversion` is the rate after a click. The result is NaN without a bid, a pricing or a rate that it needs.
    """
    paid = {"cpm": 1.0, "cpc": 1000 * p_click, "cpa": 1000 * p_click * p_conversion}
    return bid * np.select([pricing == kind for kind in paid], list(paid.values()), np.nan)


class _RatePredictor:
    """Predicts clicks or conversions, batch by batch. Draws follow the rows, however a file is cut into batches."""

    def __init__(self, trained: ResponseModels, random: np.random.Generator, exploration: float) -> None:
        self.trained = trained
        self.random = random
        self.exploration = exploration
        self.model = cache(trained.model)

    def __call__(self, rows: pa.Table, campaign: np.ndarray, keys: list[str]) -> np.ndarray:
        """Return each row's rate, or NaN if its campaign has no model. `campaign` holds positions in `keys`."""
        groups = np.array([self.trained.group_of(key) for key in keys], object)
        noise = self.exploration * self.random.standard_normal(len(rows))
        scores = np.full(len(rows), np.nan)
        for group in set(groups.tolist()) - {None}:
            model = self.model(group)
            in_group = (groups == group)[campaign]
            fields = hash_fields(
                rows.filter(in_group), {name for feature in model.features for name in feature}
            )
            scores[in_group] = model.scores(fields, noise[in_group])
        return expit(scores)


def _predictions(
    scope: Scope, source: Path, thompson: bool, seed: int | None
) -> Iterator[tuple[pa.Table, dict[str, np.ndarray]]]:
    """Yield the file's cells in batches, as they were read, each with the values of its `COLUMNS`."""
    models = [ResponseModels(scope.store.get(f"{target}_model")) for target in TARGETS]
    if not any(model.groups for model in models):
        raise InputError(f"There is no model to predict with. {models[0].facts.status}")
    if seed is not None and seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    exploration = scope.settings.response.exploration if thompson else 0.0
    streams = np.random.default_rng(seed).spawn(len(models))
    rates = [
        _RatePredictor(model, random, exploration) for model, random in zip(models, streams, strict=True)
    ]
    prices = read_small_table(scope, "campaigns", ["campaign_id", "pricing", "bid"]).set_index("campaign_id")
    for batch in read_impressions(scope, source):
        campaign, ids = pd.factorize(batch.clean["campaign_id"].fill_null("").to_pandas())
        keys = [campaign_key(campaign_id) for campaign_id in ids]
        price = prices.reindex(ids)
        p_click, p_conversion = (rate(batch.clean, campaign, keys) for rate in rates)
        pricing = price["pricing"].to_numpy(object)[campaign]
        bid = price["bid"].to_numpy(float)[campaign]
        results = p_click, p_conversion, ecpm(pricing, bid, p_click, p_conversion)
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
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]) in ("mixed", "mixed-integer")]
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        source = Path(scratch) / "frame.parquet"
        frame.astype(dict.fromkeys(mixed, "str")).rename(columns=str).to_parquet(source, index=False)
        batches = [results for _, results in _predictions(scope, source, thompson, seed)]
    return frame.assign(**{name: np.concatenate([batch[name] for batch in batches]) for name in COLUMNS})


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
