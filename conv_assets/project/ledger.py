"""A table that the input cannot give again, and which is therefore stored twice."""

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.basics.errors import InputError
from conv_assets.project.scope import Scope
from conv_assets.store.encoding import compact


@dataclass(frozen=True)
class Ledger:
    """`store/ledgers/NAME.parquet` and its spare. Anyone may read it; a writer holds the service lock.

    It records which example it was written for, if any. Examples reuse each other's user ids, so one
    example starts without the ledger of another.
    """

    name: str
    schema: pa.Schema
    loss: str = "whoever has left the input since may return to the audiences"
    """What follows if both copies are removed."""

    @property
    def _copies(self) -> list[str]:
        return [f"{self.name}.parquet", f"{self.name}.spare.parquet"]

    def empty(self) -> pd.DataFrame:
        return self.schema.empty_table().to_pandas()

    def read(self, scope: Scope) -> pd.DataFrame | None:
        """The rows of the first copy that is sound. None if the ledger has never been written."""
        home = scope.store.ledger_root
        for copy in self._copies:
            with suppress(OSError, ValueError):
                content = pa.BufferReader(home.read_bytes(copy))
                rows = pq.ParquetFile(content, page_checksum_verification=True).read()
                example = (rows.schema.metadata or {}).get(b"example", b"").decode()
                is_foreign = example and scope.example() not in (None, example)
                return self.empty() if is_foreign else rows.to_pandas()
        if any(map(home.exists, self._copies)):
            raise InputError(
                f"{home.url(self._copies[0])} and its spare cannot be read. Restore one from a backup. "
                f"If you remove both, {self.loss}."
            )
        return None

    def rows(self, scope: Scope) -> pd.DataFrame:
        """As `read`, but with no rows if the ledger has never been written."""
        return self.empty() if (rows := self.read(scope)) is None else rows

    def mend(self, scope: Scope) -> None:
        """If one copy is damaged or behind, write both again."""
        home = scope.store.ledger_root
        if len(set(map(home.digest, self._copies))) > 1 and (rows := self.read(scope)) is not None:
            self.write(scope, rows)

    def write(self, scope: Scope, rows: pd.DataFrame) -> None:
        """Replace each copy that differs, one after the other."""
        table = pa.Table.from_pandas(rows, self.schema, preserve_index=False).combine_chunks()
        table = table.replace_schema_metadata({"example": scope.example() or ""})
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, write_page_checksum=True, **compact(self.schema))
        home, content = scope.store.ledger_root, buffer.getvalue().to_pybytes()
        for copy in self._copies:
            if not home.exists(copy) or home.read_bytes(copy) != content:
                home.replace_bytes(copy, content)
