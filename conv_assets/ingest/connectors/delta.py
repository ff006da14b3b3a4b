"""Reads Delta Lake tables through `deltalake`, since only a table's log knows which files and rows are current."""

from collections.abc import Iterator

import pyarrow as pa

from conv_assets.ingest.connectors.offer import Offer, reading_with
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.project.basics.keys import fingerprint


def take(offer: Offer) -> None:
    """Claim each Delta table among the offered files as one input, which changes when its log does."""
    for root, files in offer.take_tables("_delta_log/.*"):
        log = {name: stamp for name, stamp in files.items() if "/_delta_log/" in name}
        size = sum(stamp.size for stamp in files.values())
        offer.inputs.append(Input(root, offer.folder.url(root), offer.feed, _read, fingerprint(log), size))


def _read(source: Input) -> Iterator[Batch]:
    with reading_with("delta", source.url):
        from deltalake import DeltaTable

        table = DeltaTable(source.url)
        header = [field.name for field in table.schema().fields]
        yield from from_arrow(
            source, header, lambda names: pa.RecordBatchReader.from_stream(table.scan(names))
        )
