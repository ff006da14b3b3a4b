"""The files that hold lines of orders, and what their names and rows say about which was exported later."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from conv_assets.ingest.formats.batches import Input
from conv_assets.project.store import Artifact
from conv_assets.project.tables.facts import FileFacts

_SHARD_NUMBER = re.compile(r"part-\d{5}|0{6}\d{6}|data_\d+_\d+_\d+|\d{4}_part_\d+")
"""How Spark, BigQuery, Snowflake and Redshift number the files of one export."""
_NUMBERS = re.compile(r"[\s_(-]*\d+\)?")


def describe_files(inputs: Sequence[Input], cleaned: Sequence[Artifact]) -> pa.Table:
    """Return a row for each Parquet file of order lines in these cleaned files, with these columns:

    - `_url`: the Parquet file.
    - `_file`: a number for its input.
    - `_export`: a number for the export that the input belongs to, ascending by name with numbers compared by value.
      The shards of an export, and the weeks of a database's table, have the same one.
    - `_name_pattern`: a number that is shared by exports whose names differ only in digits, such as
      `orders_2025-03-03.csv` and `orders_2025-03-10.csv`. Their names tell which of them is later.
    - `_row_order_is_known`: whether the rows stand as they were exported. It is false for a database and for shards.
    """
    export_names = [_SHARD_NUMBER.sub("#", source.name) for source in inputs]
    exports = {name: number for number, name in enumerate(sorted(set(export_names), key=_natural_order))}
    inputs_by_export = Counter(export_names)
    patterns: dict[str, int] = {}
    rows = []
    for number, (source, artifact, name) in enumerate(zip(inputs, cleaned, export_names, strict=True)):
        described = {
            "_file": number,
            "_export": exports[name],
            "_name_pattern": patterns.setdefault(_NUMBERS.sub("", name), len(patterns)),
            "_row_order_is_known": inputs_by_export[name] == 1 and not source.feed.database,
        }
        for file, segment in FileFacts.of(artifact).segments.items():
            if segment.has_orders:
                rows.append({"_url": artifact.folder.url(file), **described})
    return pa.Table.from_pylist(rows)


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Return a sort key by which `orders.csv` comes before `orders (2).csv`, and that before `orders (10).csv`."""
    stem = re.sub(r"(\.[A-Za-z]\w*)+$", "", name)
    parts = [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", stem)]
    return [*parts, (name, 0)]
