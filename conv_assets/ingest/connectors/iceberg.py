"""Reads Apache Iceberg tables in a folder through `pyiceberg`, as of their current snapshot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from conv_assets.ingest.connectors.offer import Offer, reading_with
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Folder

_METADATA = r"metadata/v?(\d+)[^/]*\.metadata\.json"


def take(offer: Offer) -> None:
    """Claim each Iceberg table among the offered files as one input.

    Its current metadata file is the one that `version-hint.text` names, or else the one with the highest
    version.
    """
    for root, files in offer.take_tables(_METADATA):
        table = offer.folder / root
        versions = [
            match for name in files if (match := re.fullmatch(_METADATA, name.removeprefix(f"{root}/")))
        ]
        if f"{root}/metadata/version-hint.text" in files:
            hint = table.read_bytes("metadata/version-hint.text").decode().strip()
            versions = [
                version
                for version in versions
                if hint == version[1] or version[0].startswith(f"metadata/{hint}.")
            ] or versions
        newest = max(int(match[1]) for match in versions)
        current, *rivals = [match[0] for match in versions if int(match[1]) == newest]
        if rivals:
            raise InputError(
                f"{table.url()}: both {current} and {rivals[0]} claim to be current. Remove the stale one."
            )
        stamp = fingerprint([current, files[f"{root}/{current}"]])
        size = sum(file.size for file in files.values())
        offer.inputs.append(Input(root, table.url(), offer.feed, partial(_read, table, current), stamp, size))


@dataclass(frozen=True)
class _FolderFileIO:
    """Stands in for pyiceberg's `FileIO` and `InputFile`.

    Metadata holds the addresses at which the table was written. They are looked up in the table's folder, so
    that a copied table is read from its copy, and nothing outside the input is opened.
    """

    folder: Folder
    written_at: str
    location: str = ""

    def new_input(self, location: str) -> "_FolderFileIO":
        """Return the file in the table's folder that an address in its metadata stands for."""
        table_path, path = (
            re.sub(r"^\w+:/+|^/+", "", address) for address in (self.written_at.rstrip("/"), location)
        )
        if table_path and not path.startswith(f"{table_path}/"):
            raise InputError(
                f"{self.folder.url()}: the Iceberg table has a file outside its folder, {location}."
            )
        return _FolderFileIO(self.folder, self.written_at, path.removeprefix(f"{table_path}/"))

    def open(self, seekable: bool = True) -> IO[bytes]:
        """Open the file for reading."""
        return self.folder.open(self.location)


def _read(folder: Folder, current: str, source: Input) -> Iterator[Batch]:
    with reading_with("iceberg", source.url):
        from pyiceberg.serializers import FromInputFile
        from pyiceberg.table import DataScan

        file: Any = _FolderFileIO(folder, "", current)
        metadata = FromInputFile.table_metadata(file)
        files: Any = _FolderFileIO(folder, metadata.location)
        snapshot = metadata.current_snapshot()
        if snapshot and snapshot.summary and int(snapshot.summary.get("total-equality-deletes") or 0):
            raise InputError(
                f"{source.url}: the Iceberg table has equality deletes, which pyiceberg cannot apply. "
                "Compact it first, as with Spark's rewrite_data_files, or export its rows."
            )

        def read(names: list[str]) -> Any:
            scan = DataScan(metadata, files, selected_fields=tuple(names))
            return (cells.select(names) for cells in scan.to_arrow_batch_reader())

        yield from from_arrow(source, [field.name for field in metadata.schema().fields], read)
