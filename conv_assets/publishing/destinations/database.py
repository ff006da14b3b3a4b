"""The audiences and the evaluation as two tables in a database, replaced in one transaction.

The rows are first loaded into tables beside the real ones, because loading ends a transaction in some
warehouses. The real tables are then emptied and filled, never dropped, so grants and views on them last.
"""

import io
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pydantic import Field

from conv_assets.audiences import table
from conv_assets.ingest import databases
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.settings import ingest
from conv_assets.publishing import Run
from conv_assets.publishing.destinations.base import Destination, DestinationSettings, Published, State

_RECORD, _LOADING = "tables.json", "_loading"
_FILES = {"audiences": table.FILE, "evaluation": "evaluation.csv"}
_SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")


class DatabaseSettings(DestinationSettings, ingest.Database):
    """`[destinations.database]`"""

    db_schema: str | None = Field(default=None, alias="schema")
    table_prefix: str = "conv_assets_"


def _rows(file: Published) -> tuple[pa.RecordBatchReader, int]:
    """A published table's rows, and how many there are. Ids are as in the input, and text."""
    content = io.BytesIO(file.read())
    if file.path == table.FILE:
        parquet = pq.ParquetFile(content)
        return pa.RecordBatchReader.from_batches(
            table.SCHEMA, parquet.iter_batches()
        ), parquet.metadata.num_rows
    rows = pyarrow.csv.read_csv(
        content,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"campaign_id": pa.string()}),
    )
    columns = {name: rows[name] for name in rows.column_names}
    columns |= {name: cells.cast(pa.float64()) for name, cells in columns.items() if cells.type == pa.null()}
    ids = [_SPREADSHEET_GUARD.sub("", each) for each in rows["campaign_id"].to_pylist()]
    return pa.table(columns | {"campaign_id": pa.array(ids, pa.string())}).to_reader(), len(rows)


class Database(Destination):
    """Keeps `conv_assets_audiences` and `conv_assets_evaluation` equal to the published files."""

    Settings = DatabaseSettings
    settings: DatabaseSettings

    def tasks(self, run: Run) -> list["_Tables"]:
        files = Published.files(run)
        if missing := [path for path in _FILES.values() if path not in files]:
            raise InputError(f"The run in service has no {missing[0]}. Do `conv-assets run`.")
        return [
            _Tables(self, {self.settings.table_prefix + name: files[path] for name, path in _FILES.items()})
        ]


class _Tables:
    """The task of making each table, by name, hold its file's rows."""

    key = None

    def __init__(self, database: Database, files: dict[str, Published]) -> None:
        self._database, self._settings, self._files = database, database.settings, files
        self.version = fingerprint([self._settings.model_dump(), [file.checksum for file in files.values()]])

    def _sql_name(self, name: str) -> str:
        names = filter(None, [self._settings.db_schema, name])
        return ".".join(databases.quoted(self._settings, each) for each in names)

    def _is_there(self, cursor: Any) -> bool:
        """Whether this version was written, and nobody has dropped or emptied a table since."""
        last = self._database.home.read_record(_RECORD) or {}
        with suppress(cursor.connection.Error):
            return last.get("version") == self.version and all(
                cursor.execute(f"SELECT count(*) FROM {self._sql_name(name)}").fetchone()[0] == count
                for name, count in last["rows"].items()
            )
        return False

    def _replace(self, cursor: Any) -> dict[str, int]:
        """Returns each table's number of rows."""
        driver, counts, swap = self._settings.driver, {}, ["BEGIN TRANSACTION"]
        for name, file in self._files.items():
            rows, counts[name] = _rows(file)
            real, loaded = self._sql_name(name), self._sql_name(name + _LOADING)
            columns = ", ".join(databases.quoted(self._settings, column) for column in rows.schema.names)
            cursor.adbc_ingest(name + _LOADING, rows, db_schema_name=self._settings.db_schema)
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {real} AS SELECT * FROM {loaded} WHERE 1 = 0")
            swap += [
                f"DELETE FROM {real} WHERE 1 = 1",
                f"INSERT INTO {real} ({columns}) SELECT * FROM {loaded}",
            ]
        swap.append("COMMIT")
        # Without a session, BigQuery keeps a transaction only within one script.
        for statement in ["; ".join(swap)] if driver == "bigquery" else swap:
            cursor.execute(statement)
        return counts

    def _tidy(self, cursor: Any) -> None:
        """Undo an unfinished transaction, and drop the loading tables, lest they keep later opt-outs."""
        drops = (f"DROP TABLE IF EXISTS {self._sql_name(name + _LOADING)}" for name in self._files)
        for statement in ("ROLLBACK", *drops):
            with suppress(cursor.connection.Error):
                cursor.execute(statement)

    def advance(self) -> tuple[State, str]:
        settings, home = self._settings, self._database.home
        with (
            databases.connect(settings, create=True) as connection,
            connection.cursor() as cursor,
        ):
            if not self._is_there(cursor):
                (home / _RECORD).remove()  # after a kill, the tables may be of either version
                self._tidy(cursor)
                try:
                    counts = self._replace(cursor)
                finally:
                    self._tidy(cursor)
                home.replace_record(_RECORD, {"version": self.version, "rows": counts})
        rows = (home.read_record(_RECORD) or {})["rows"]
        return "delivered", " and ".join(f"{name} has {count:,} rows" for name, count in rows.items()) + "."

    def preview(self) -> str:
        if (self._database.home.read_record(_RECORD) or {}).get("version") == self.version:
            return "Nothing to send, unless the tables were changed."
        tables = (f"{self._sql_name(name)} by {_rows(file)[1]:,} rows" for name, file in self._files.items())
        return f"Replace {' and '.join(tables)}, in one transaction."
