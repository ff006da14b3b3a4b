"""Groups the files under `input/` into sources, and reads the first rows of each group."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from conv_assets.ingest import files
from conv_assets.ingest.cleaning.cells import as_text
from conv_assets.ingest.connectors import CONNECTORS, Offer
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats import nested
from conv_assets.ingest.formats.batches import Input, read_batches
from conv_assets.ingest.formats.readers import EncodingError
from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.archives import archived_opt_outs
from conv_assets.ingest.guessing.column import is_date, is_email, words_of
from conv_assets.ingest.guessing.presets import preset_of
from conv_assets.ingest.guessing.sample import FileSample, path_has_words
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder
from conv_assets.project.tables import SCHEMAS

_SAMPLE_ROWS = 50_000
_SAMPLE_FILES = 8
_MOST_SERIES_IN_FOLDER = 30
"""A folder with more kinds of file name than this has names that were made by a program, and is one source."""
_NUMBERING = re.compile(r"(?<![\d.][A-Za-z]{2})\d[\d_-]*")
_ORDER_LINES = re.compile(r"(^|_)(items|lines|products)$")


def sample_input(folder: Folder) -> dict[str, FileSample | InputError]:
    """Return a sample, or why there is none, for each folder and each series of files such as `orders_*.csv`."""
    names = [name for name in files.walk(folder) if files.table_root(name) or files.may_be_table(name)]
    samples: dict[str, FileSample | InputError] = {}
    for pattern in _series({name.partition("/")[0] for name in names}):
        whole = _try_sample(folder, pattern)
        inside = [name for name in names if name.startswith(f"{pattern}/")]
        samples |= _unlike_parts(folder, whole, inside) or {pattern: whole}
    return samples


def _series(names: Iterable[str]) -> list[str]:
    """Return one pattern for the names that differ only in their numbers, and each other name as it is."""
    series: dict[str, list[str]] = {}
    for name in sorted(names):
        series.setdefault(_NUMBERING.sub("*", name), []).append(name)
    return [pattern if len(members) > 1 else members[0] for pattern, members in series.items()]


def _unlike_parts(
    folder: Folder, whole: FileSample | InputError, names: list[str]
) -> dict[str, FileSample | InputError]:
    """Sample each series of a folder that holds different exports. Return nothing if it is one source."""
    patterns = _series(names)
    if not 1 < len(patterns) <= _MOST_SERIES_IN_FOLDER or any(map(files.table_root, names)):
        return {}
    if any(files.names_table(names[0].partition("/")[0], table) for table in SCHEMAS if table != "opt_outs"):
        return {}
    if isinstance(whole, FileSample) and preset_of(whole) not in (None, "shopify"):
        return {}  # These presets tell their own files apart.
    parts = {pattern: _try_sample(folder, pattern) for pattern in patterns}
    kinds = {
        (frozenset(part.header), part.is_named(roles.OPT_OUT_FILES))
        for part in parts.values()
        if isinstance(part, FileSample)
    }
    return parts if len(kinds) > 1 else {}


def _try_sample(folder: Folder, pattern: str) -> FileSample | InputError:
    try:
        try:
            sample = _sample(folder, pattern, {})
        except EncodingError:
            sample = _sample(folder, pattern, {"encoding": "cp1252"})
        if _lacks_header(sample):
            header = [f"column_{number}" for number in range(1, len(sample.header) + 1)]
            renamed = _sample(folder, pattern, sample.reading | {"header": header})
            if renamed.header == header:  # Parquet and JSON name their columns in any case.
                return renamed
    except InputError as error:
        return error
    return sample


def _lacks_header(sample: FileSample) -> bool:
    """Tell whether what was taken for the header is the first row of data."""
    names = [name.strip() for name in sample.header if name.strip()]
    if any(role.knows(column) for role in roles.ALL for column in sample.columns):
        return False
    if len(names) == len(sample.columns) == 1:
        # A title has no digit or @, and stands above cells that have.
        looks_like_id = re.compile(r"\d|@").search
        column = sample.columns[0]
        is_title = any(role.rank(column) is not None for role in roles.ALL) or column.mostly(looks_like_id)
        return bool(looks_like_id(column.name)) or not is_title
    return any(is_email(name) or is_date(name) for name in names)


def _sample(folder: Folder, pattern: str, reading: dict[str, Any]) -> FileSample:
    """Read the first rows of some files that are spread over the series."""
    known_names = {f"role_{number}": tuple(role.names.split()) for number, role in enumerate(roles.ALL)}
    probe = Feed(files=pattern, table="activity", columns=known_names, partial_rows=True, **reading)
    offer = Offer(folder, probe, *files.matching(folder, pattern))
    for take in CONNECTORS:
        take(offer)
    inputs = sorted(offer.inputs, key=lambda source: source.name)
    chosen = inputs[:: len(inputs) // _SAMPLE_FILES + 1]
    frames = [
        frame for source in chosen if (frame := _first_rows(source, _SAMPLE_ROWS // len(chosen))) is not None
    ]
    if not frames:
        raise InputError("It is empty.")
    if not path_has_words(pattern, roles.OPT_OUT_FILES):
        for source in inputs:
            if warning := archived_opt_outs(folder, source.name):
                raise InputError(f"{warning} Unpack it, and run init again.")
    rows = pd.concat(frames, ignore_index=True).astype("str")
    sample = FileSample(pattern, rows, list(rows.columns), reading)
    if preset_of(sample):
        return sample
    # A source can map only the columns that all its files have.
    shared = [name for name in rows.columns if all(name in frame for frame in frames)]
    if len(shared) < min(2, *(len(frame.columns) for frame in frames)):
        raise InputError("Its files have different columns. Give each kind of file a name of its own.")
    return FileSample(pattern, _flattened(rows[shared], probe), shared, reading)


def _first_rows(source: Input, limit: int) -> pd.DataFrame | None:
    frames: list[pd.DataFrame] = []
    for batch in read_batches(source):
        if batch.cells.num_columns:
            frames.append(as_text(batch.cells, source))
        if sum(map(len, frames)) >= limit:
            break
    if source.name.lower().endswith(".zip") and len({tuple(frame) for frame in frames if frame.empty}) > 1:
        raise InputError("It holds files with different columns. Unpack it, and run init again.")
    return pd.concat(frames, ignore_index=True).head(limit) if frames else None


def _flattened(rows: pd.DataFrame, feed: Feed) -> pd.DataFrame:
    """Give each nested value a column that is named by its path, and each line of a nested order a row."""
    names = [name for name in rows.columns if rows[name].str.match(r'\[?\s*\{\s*"').any()]
    if not names:
        return rows
    decoder = nested.json_decoder(feed)
    records = [
        {name: nested.unpacked(cell, decoder) for name, cell in record.items()}
        for record in rows[names].to_dict("records")
    ]
    values = pd.json_normalize(records)
    for name in values.columns:
        if _ORDER_LINES.search(words_of(name)) and values[name].map(_is_list_of_records).any():
            lines = values.pop(name).explode()
            fields = pd.json_normalize([line if isinstance(line, dict) else {} for line in lines])
            values = values.join(fields.set_axis(lines.index).add_prefix(f"{name}{nested.EACH}."))
            break
    texts = {name: nested.as_texts(list(values[name]), feed).to_pandas() for name in values.columns}
    flat = pd.DataFrame(texts, dtype="str").replace("", None).set_axis(values.index)
    return rows.drop(columns=names).join(flat.dropna(axis="columns", how="all")).reset_index(drop=True)


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(element, dict) for element in value)
