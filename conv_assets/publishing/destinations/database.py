"""Delivers the audiences and the evaluation to two tables of a database, replacing both in one transaction.

The rows are first loaded into staging tables, because loading ends a transaction in some warehouses. The target
tables are then emptied and filled, never dropped, so that grants and views on them remain.
"""

import io
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from conv_assets.audiences import table
from conv_assets.ingest.databases import Connection, connect
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.publishing import Run
from conv_assets.publishing.destinations.base import Destination, PublishedFile, State
from conv_assets.publishing.destinations.settings import DatabaseSettings

_RECORD, _STAGING_SUFFIX = "tables.json", "_loading"
_FILES = {"audiences": table.FILE, "evaluation": "evaluation.csv"}
_SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")


def _read_rows(file: PublishedFile) -> tuple[pa.RecordBatchReader, int]:
    """Return a published table's rows and their number. Ids are text, exactly as in the input."""
    content = io.BytesIO(file.read())
    if file.path == table.FILE:
        parquet = pq.ParquetFile(content)
        reader = pa.RecordBatchReader.from_batches(table.SCHEMA, parquet.iter_batches())
        return reader, parquet.metadata.num_rows
    rows = pyarrow.csv.read_csv(
        content,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"campaign_id": pa.string()}),
    )
    columns = {name: rows[name] for name in rows.column_names}
    columns |= {name: cells.cast(pa.float64()) for name, cells in columns.items() if cells.type == pa.null()}
    ids = [_SPREADSHEET_GUARD.sub("", campaign_id) for campaign_id in rows["campaign_id"].to_pylist()]
    return pa.table(columns | {"campaign_id": pa.array(ids, pa.string())}).to_reader(), len(rows)


class DatabaseDestination(Destination):
    """Keeps `conv_assets_audiences` and `conv_assets_evaluation` equal to the published files."""

    Settings = DatabaseSettings
    settings: DatabaseSettings

    def tasks(self, run: Run) -> list["_TablesTask"]:
        """Return the one task that replaces both tables."""
        files = PublishedFile.files(run)
        if missing := [path for path in _FILES.values() if path not in files]:
            raise InputError(f"The run in service has no {missing[0]}. Do `conv-assets run`.")
        return [
            _TablesTask(
                self, {self.settings.table_prefix + name: files[path] for name, path in _FILES.items()}
            )
        ]


class _Target:
    """One of the destination's tables, and its staging table.

    Attributes:
        table: The table's name in SQL.
    """

    def __init__(self, connection: Connection, schema: str | None, name: str) -> None:
        self._connection = connection
        self._schema = schema
        self._spell = str.upper if connection.needs_capitals(schema, name) else str
        self._staging_name = self._spell(name + _STAGING_SUFFIX)
        self._staging = connection.quoted(schema, self._staging_name)
        self.table = connection.quoted(schema, self._spell(name))

    def stage(self, rows: pa.RecordBatchReader, count: int) -> list[str]:
        """Load the `count` rows into the staging table, and return the statements that put them in the table."""
        connection, table, staging = self._connection, self.table, self._staging
        names = [self._spell(name) for name in rows.schema.names]
        schema = pa.schema(zip(names, rows.schema.types, strict=True))
        renamed = pa.RecordBatchReader.from_batches(schema, (batch.rename_columns(names) for batch in rows))
        self.drop_staging()
        connection.load(self._schema, self._staging_name, renamed)
        if (loaded := connection.count(staging)) != count:
            raise InputError(
                f"The database took {loaded:,} of {count:,} rows for {table}, which stays as it was."
            )
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM {staging} WHERE 1 = 0")
        columns = ", ".join(map(connection.quoted, names))
        return [
            f"DELETE FROM {table} WHERE 1 = 1",
            f"INSERT INTO {table} ({columns}) SELECT * FROM {staging}",
        ]

    def drop_staging(self) -> None:
        """Drop the staging table, which could otherwise retain people who opt out later."""
        self._connection.execute(f"DROP TABLE IF EXISTS {self._staging}")


class _TablesTask:
    """The task of filling each table with the rows of its file. `files` is keyed by table name."""

    key = None

    def __init__(self, database: DatabaseDestination, files: dict[str, PublishedFile]) -> None:
        self._database = database
        self._settings = database.settings
        self._files = files
        self.version = fingerprint([self._settings.model_dump(), [file.checksum for file in files.values()]])

    def _targets(self, connection: Connection) -> dict[str, _Target]:
        """Return where each file's rows go, by the table's name in the settings."""
        schema = connection.target_schema(self._settings.db_schema)
        return {name: _Target(connection, schema, name) for name in self._files}

    def _is_up_to_date(self, connection: Connection, targets: dict[str, _Target]) -> bool:
        """Return whether this version was written, and nobody has dropped or emptied a table since."""
        last = self._database.home.read_record(_RECORD) or {}
        with suppress(*connection.ERRORS):
            return last.get("version") == self.version and all(
                connection.count(targets[name].table) == count for name, count in last["rows"].items()
            )
        return False

    def _replace(self, connection: Connection, targets: dict[str, _Target]) -> dict[str, int]:
        """Replace the rows of all tables, and return the number of rows by table."""
        counts = {}
        swap = []
        for name, target in targets.items():
            rows, counts[name] = _read_rows(self._files[name])
            swap += target.stage(rows, counts[name])
        connection.execute_atomically(swap)
        return counts

    def advance(self) -> tuple[State, str]:
        """Replace the tables unless they are up to date."""
        home = self._database.home
        with connect(self._settings, writes=True) as connection:
            targets = self._targets(connection)
            if not self._is_up_to_date(connection, targets):
                (home / _RECORD).remove()  # after a kill, the tables may be of either version
                try:
                    counts = self._replace(connection, targets)
                finally:
                    for target in targets.values():
                        with suppress(*connection.ERRORS):
                            target.drop_staging()
                home.replace_record(_RECORD, {"version": self.version, "rows": counts})
        rows = (home.read_record(_RECORD) or {})["rows"]
        return "delivered", " and ".join(f"{name} has {count:,} rows" for name, count in rows.items()) + "."

    def preview(self) -> str:
        """Describe the replacement."""
        if (self._database.home.read_record(_RECORD) or {}).get("version") == self.version:
            return "Nothing to send, unless the tables were changed."
        prefix = f"{self._settings.db_schema}." if self._settings.db_schema else ""
        tables = (f"{prefix}{name} by {_read_rows(file)[1]:,} rows" for name, file in self._files.items())
        return f"Replace {' and '.join(tables)}, in one transaction."
