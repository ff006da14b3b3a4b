"""Delivers the audiences and the evaluation to two tables of a database, replacing both in one transaction.

The rows are first loaded into staging tables, because loading ends a transaction in some warehouses. The target
tables are then emptied and filled, never dropped, so that grants and views on them remain.
"""

import io
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from conv_assets.audiences import table
from conv_assets.ingest import databases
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


class _TablesTask:
    """The task of filling each table with the rows of its file. `files` is keyed by table name."""

    key = None

    def __init__(self, database: DatabaseDestination, files: dict[str, PublishedFile]) -> None:
        self._database = database
        self._settings = database.settings
        self._files = files
        self.version = fingerprint([self._settings.model_dump(), [file.checksum for file in files.values()]])

    def _sql_name(self, name: str) -> str:
        names = filter(None, [self._settings.db_schema, name])
        return ".".join(databases.quoted(self._settings, part) for part in names)

    def _is_up_to_date(self, cursor: Any) -> bool:
        """Return whether this version was written, and nobody has dropped or emptied a table since."""
        last = self._database.home.read_record(_RECORD) or {}
        with suppress(cursor.connection.Error):
            return last.get("version") == self.version and all(
                cursor.execute(f"SELECT count(*) FROM {self._sql_name(name)}").fetchone()[0] == count
                for name, count in last["rows"].items()
            )
        return False

    def _replace(self, cursor: Any) -> dict[str, int]:
        """Replace the rows of all tables, and return the number of rows by table."""
        counts = {}
        swap = ["BEGIN TRANSACTION"]
        for name, file in self._files.items():
            rows, counts[name] = _read_rows(file)
            target, staging = self._sql_name(name), self._sql_name(name + _STAGING_SUFFIX)
            columns = ", ".join(databases.quoted(self._settings, column) for column in rows.schema.names)
            cursor.adbc_ingest(name + _STAGING_SUFFIX, rows, db_schema_name=self._settings.db_schema)
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {target} AS SELECT * FROM {staging} WHERE 1 = 0")
            swap += [
                f"DELETE FROM {target} WHERE 1 = 1",
                f"INSERT INTO {target} ({columns}) SELECT * FROM {staging}",
            ]
        swap.append("COMMIT")
        if self._settings.driver == "bigquery":  # without a session, a transaction lasts for one script
            swap = ["; ".join(swap)]
        for statement in swap:
            cursor.execute(statement)
        return counts

    def _clean_up(self, cursor: Any) -> None:
        """Roll back an unfinished transaction, and drop the staging tables, which could retain later opt-outs."""
        drops = (f"DROP TABLE IF EXISTS {self._sql_name(name + _STAGING_SUFFIX)}" for name in self._files)
        for statement in ("ROLLBACK", *drops):
            with suppress(cursor.connection.Error):
                cursor.execute(statement)

    def advance(self) -> tuple[State, str]:
        """Replace the tables unless they are up to date."""
        settings, home = self._settings, self._database.home
        with (
            databases.connect(settings, create=True) as connection,
            connection.cursor() as cursor,
        ):
            if not self._is_up_to_date(cursor):
                (home / _RECORD).remove()  # after a kill, the tables may be of either version
                self._clean_up(cursor)
                try:
                    counts = self._replace(cursor)
                finally:
                    self._clean_up(cursor)
                home.replace_record(_RECORD, {"version": self.version, "rows": counts})
        rows = (home.read_record(_RECORD) or {})["rows"]
        return "delivered", " and ".join(f"{name} has {count:,} rows" for name, count in rows.items()) + "."

    def preview(self) -> str:
        """Describe the replacement."""
        if (self._database.home.read_record(_RECORD) or {}).get("version") == self.version:
            return "Nothing to send, unless the tables were changed."
        tables = (
            f"{self._sql_name(name)} by {_read_rows(file)[1]:,} rows" for name, file in self._files.items()
        )
        return f"Replace {' and '.join(tables)}, in one transaction."
