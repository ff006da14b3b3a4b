"""What sources and the database destination need from a connection, whichever client is behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.project.settings.ingest import Database

EVERY_ROW = "1 = 1"


class DatabaseError(Exception):
    """A fault that this package finds itself. The message continues the sentence "The database ..."."""


def check_row_count(received: int, expected: int) -> None:
    """Raise `DatabaseError` if a read gave fewer rows than the database counted for it."""
    if received < expected:
        raise DatabaseError(
            f"sent only {received:,} of {expected:,} rows, so nothing of that read was stored. Run again."
        )


def counted(batches: Iterable[pa.RecordBatch], expected: int) -> Iterator[pa.RecordBatch]:
    """Yield the batches, and then raise `DatabaseError` if they held fewer than `expected` rows."""
    received = 0
    for batch in batches:
        received += len(batch)
        yield batch
    check_row_count(received, expected)


def type_name(kind: pa.DataType) -> str:
    """Return the type of a published column in BigQuery and in Snowflake. In both, `FLOAT` has 64 bits."""
    if pa.types.is_integer(kind):
        return "INTEGER"
    if pa.types.is_floating(kind):
        return "FLOAT"
    if pa.types.is_boolean(kind):
        return "BOOLEAN"
    return "DATE" if pa.types.is_date(kind) else "STRING"


def write_parquet(rows: pa.RecordBatchReader, file: Path | IO[bytes]) -> None:
    """Write the rows to a Parquet file for a warehouse to load, one batch at a time."""
    with pq.ParquetWriter(file, rows.schema) as writer:
        for batch in rows:
            writer.write_batch(batch)


class Connection(ABC):
    """An open connection, on which each statement commits by itself.

    A `relation` is SQL that can follow `FROM`, and is named `src`.
    """

    ERRORS: ClassVar[tuple[type[Exception], ...]]
    """The errors that the client raises."""

    def __init__(self, database: Database, login: str, writes: bool) -> None:
        self.database = database

    @abstractmethod
    def close(self) -> None:
        """Close the connection."""

    @abstractmethod
    def execute(self, statement: str) -> None:
        """Run a statement that gives no rows."""

    @abstractmethod
    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        """Return all rows of a small result. Raises `DatabaseError` if the client notices that some are missing."""

    @abstractmethod
    def columns(self, relation: str) -> list[str]:
        """Return the names of a relation's columns, without reading its rows."""

    @abstractmethod
    def read(self, relation: str, columns: list[str], condition: str) -> Iterator[pa.RecordBatch]:
        """Yield these columns of the rows that meet the condition, in batches of one schema.

        Raises:
            DatabaseError: After the last batch, if there were fewer rows than the database counted.
        """

    @abstractmethod
    def load(self, schema: str | None, table: str, rows: pa.RecordBatchReader) -> None:
        """Create a table that holds these rows."""

    def quoted(self, *names: str | None) -> str:
        """Quote an identifier, or the parts of a qualified one. A part that is None is left out."""
        return ".".join('"' + name.replace('"', '""') + '"' for name in names if name)

    def stored_name(self, name: str) -> str:
        """Return the database's spelling of a name that the user gave for an existing schema or table."""
        return name

    def target_schema(self, schema: str | None) -> str | None:
        """Return the schema in which to create tables, given the user's setting. None is the connection's own."""
        return schema and self.stored_name(schema)

    def needs_capitals(self, schema: str | None, table: str) -> bool:
        """Return whether a table that we create, and its columns, should be named in capitals."""
        return False

    def count(self, relation: str, condition: str = EVERY_ROW) -> int:
        """Return the number of rows that meet the condition."""
        [(rows,)] = self.fetch(f"SELECT count(*) FROM {relation} WHERE {condition}")
        return int(rows)

    def execute_atomically(self, statements: Sequence[str]) -> None:
        """Run the statements in one transaction."""
        self.execute("BEGIN TRANSACTION")
        try:
            for statement in statements:
                self.execute(statement)
            self.execute("COMMIT")
        except BaseException:
            with suppress(*self.ERRORS):
                self.execute("ROLLBACK")
            raise
