"""Ledgers: tables that cannot be rebuilt from the input, and that are therefore stored in two copies."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.project.basics.errors import InputError
from conv_assets.project.digests import DigestKey
from conv_assets.project.scope import Scope
from conv_assets.project.store.encoding import compact
from conv_assets.project.store.upgrades.ledgers import has_plain_ids, upgrade_ledger


def _metadata(stored: pa.Table, name: str) -> str | None:
    value = (stored.schema.metadata or {}).get(name.encode())
    return None if value is None else value.decode()


@dataclass(frozen=True)
class Ledger:
    """`store/ledgers/NAME.parquet` and its spare copy. Readers need no lock; a writer holds the service lock.

    A ledger names people only by keyed digests, and its metadata says under which key. The metadata also names the
    example data set that it was written for, if any. Examples reuse each other's user ids, so the ledger of one
    example reads as empty under another.
    """

    name: str
    schema: pa.Schema
    loss: str = "whoever has left the input since may return to the audiences"
    """What happens if both copies are removed, as a clause for the error message."""

    @property
    def _copies(self) -> list[str]:
        return [f"{self.name}.parquet", f"{self.name}.spare.parquet"]

    def empty(self) -> pd.DataFrame:
        """Return a frame with the ledger's columns and no rows."""
        return self.schema.empty_table().to_pandas()

    def _stored(self, scope: Scope) -> pa.Table | None:
        """Return the first copy that is sound, or None if the ledger has never been written."""
        home = scope.store.ledger_root
        for copy in self._copies:
            with suppress(OSError, ValueError):
                content = pa.BufferReader(home.read_bytes(copy))
                return pq.ParquetFile(content, page_checksum_verification=True).read()
        if any(map(home.exists, self._copies)):
            raise InputError(
                f"{home.url(self._copies[0])} and its spare cannot be read. Restore one from a backup. "
                f"If you remove both, {self.loss}."
            )
        return None

    def is_outdated(self, scope: Scope) -> bool:
        """Return whether the ledger is stored in an older form, so that `rewrite` should be called."""
        stored = self._stored(scope)
        return stored is not None and has_plain_ids(stored)

    def read(self, scope: Scope) -> pd.DataFrame | None:
        """Return the rows in today's form, or None if the ledger has never been written."""
        if (stored := self._stored(scope)) is None:
            return None
        example, key = _metadata(stored, "example"), DigestKey.read(scope)
        if example and scope.example() not in (None, example):
            return self.empty()
        if has_plain_ids(stored):
            return upgrade_ledger(
                self.name, stored, self.schema, key, lambda name: replace(self, name=name)._stored(scope)
            ).to_pandas()
        if _metadata(stored, "key") != key.name:
            raise InputError(
                f"{scope.store.ledger_root.url('key.json')} is lost, or is not the key that {self._copies[0]} was "
                "written with. Restore the whole folder from one backup."
            )
        return stored.to_pandas()

    def rows(self, scope: Scope) -> pd.DataFrame:
        """Return the rows, or an empty frame if the ledger has never been written."""
        return self.empty() if (rows := self.read(scope)) is None else rows

    def mend(self, scope: Scope) -> None:
        """Write both copies again if one is damaged or behind."""
        if len(set(map(scope.store.ledger_root.digest, self._copies))) > 1:
            self.rewrite(scope)

    def rewrite(self, scope: Scope) -> None:
        """Write both copies in today's form, if there are any."""
        if (rows := self.read(scope)) is not None:
            self.write(scope, rows)

    def write(self, scope: Scope, rows: pd.DataFrame) -> None:
        """Store the rows. The copies are replaced one after the other, so a kill leaves at least one intact."""
        table = pa.Table.from_pandas(rows, self.schema, preserve_index=False).combine_chunks()
        if (key := DigestKey.read(scope)).is_provisional:
            raise RuntimeError("A ledger is written without the service lock, which creates the key.")
        table = table.replace_schema_metadata({"example": scope.example() or "", "key": key.name})
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, write_page_checksum=True, **compact(self.schema))
        home, content = scope.store.ledger_root, buffer.getvalue().to_pybytes()
        for copy in self._copies:
            if not home.exists(copy) or home.read_bytes(copy) != content:
                home.replace_bytes(copy, content)
