"""Reads a file shaped like `ad_events` for prediction, keeping every row and their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.cells import flatten_batch
from conv_assets.ingest.cleaning.clean import clean
from conv_assets.ingest.cleaning.coding import all_decoded
from conv_assets.ingest.cleaning.drops import BAD
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import default_feed
from conv_assets.ingest.files import suffix
from conv_assets.ingest.formats.batches import read_batches
from conv_assets.ingest.formats.readers import file_input
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder


@dataclass(frozen=True)
class Impressions:
    """A batch of rows, both as the file has them and cleaned. The two tables match row for row."""

    original: pa.Table
    """The file's own columns: typed as they were in Parquet, text otherwise."""
    clean: pa.Table
    """The columns of `ad_events` and the context. What is absent, unreadable or a placeholder is null."""


def read_impressions(scope: Scope, path: str | Path) -> Iterator[Impressions]:
    """Yield every row of the file, in batches that all have the same columns. The first may be empty."""
    located = Folder.at(str(path))
    parent, _, name = located.path.rpartition("/")
    feed = default_feed(scope.settings.ingest, "ad_events").model_copy(update={"partial_rows": True})
    file = file_input(Folder(located.fs, parent), name, feed)
    with scope.sql() as sql:
        names: list[str] = []
        # In other formats, the batches of one file can differ in their columns.
        if suffix(name) not in ("csv", "parquet") or name.lower().endswith(".zip"):
            names = list(
                {column: None for batch in read_batches(file) for column in batch.cells.column_names}
            )
        known = False
        for batch in read_batches(file):
            if malformed := batch.skipped.get("malformed row"):
                raise InputError(f"{file.url}, row {malformed[0]}: malformed row. {BAD['malformed row']}")
            if names:
                blank = pa.nulls(len(batch.rows), pa.string())
                given = batch.cells
                batch.cells = pa.table(
                    [given[title] if title in given.column_names else blank for title in names], names
                )
            layout = Layout(batch.cells.column_names, feed)
            known = bool(layout.known)
            if not known:
                break
            rows = all_decoded(clean(flatten_batch(batch, layout, file), layout, file, sql))
            placeholder = pc.equal(rows["_reason"], "placeholder user_id").fill_null(False)
            rows = rows.set_column(0, "user_id", pc.if_else(placeholder, None, rows["user_id"]))
            yield Impressions(
                batch.cells, rows.select([title for title in rows.column_names if title[0] != "_"])
            )
        if not known:
            raise InputError(
                f"{file.url} has none of the columns of ad_events, such as user_id and campaign_id."
            )
