"""Postgres, SQLite and DuckDB, through their ADBC drivers."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
from adbc_driver_manager import dbapi

from conv_assets.ingest.databases.base import Connection, DatabaseError, counted
from conv_assets.project.settings.ingest import Database


class AdbcConnection(Connection):
    """A connection to Postgres by its URL, or to the SQLite or DuckDB file at a path."""

    ERRORS = (dbapi.Error,)

    def __init__(self, database: Database, login: str, writes: bool) -> None:
        super().__init__(database, login, writes)
        driver = import_module(f"adbc_driver_{database.driver.replace('postgres', 'postgresql')}.dbapi")
        if database.driver != "postgres" and not writes and not Path(login).is_file():
            raise DatabaseError("is not a file.")
        if database.driver == "duckdb":
            options = {"path": login, "access_mode": "READ_WRITE" if writes else "READ_ONLY"}
            self._connection = dbapi.connect(
                driver=import_module("adbc_driver_duckdb").driver_path(),
                entrypoint="duckdb_adbc_init",
                db_kwargs=options | {"autoinstall_known_extensions": "false"},
                autocommit=True,
            )
        else:
            self._connection = driver.connect(login, autocommit=True)

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)

    def _fetch_table(self, query: str) -> pa.Table:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetch_arrow_table()

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self._fetch_table(query).columns), strict=True))

    def _schema(self, relation: str) -> pa.Schema:
        return self._fetch_table(f"SELECT * FROM {relation} WHERE 1 = 0").schema

    def columns(self, relation: str) -> list[str]:
        return self._schema(relation).names

    def read(self, relation: str, columns: list[str], condition: str) -> Iterator[pa.RecordBatch]:
        """ADBC does not say how many rows a result has, so they are counted first, in the same snapshot."""
        schema = self._schema(relation)
        cells = ", ".join(self._cell(schema.field(name)) for name in columns)
        isolation = " ISOLATION LEVEL REPEATABLE READ" if self.database.driver == "postgres" else ""
        self.execute(f"BEGIN TRANSACTION{isolation}")
        expected = self.count(relation, condition)
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT {cells} FROM {relation} WHERE {condition}")
            yield from counted(cursor.fetch_record_batch(), expected)
        self.execute("ROLLBACK")

    def _cell(self, field: pa.Field) -> str:
        """Return SQL that selects a column, as text if its type needs that.

        SQLite's columns have no one type, and Postgres sends a UUID or an enum as bytes.
        """
        column, driver = self.quoted(field.name), self.database.driver
        is_opaque = isinstance(field.type, pa.BaseExtensionType) or field.type == pa.binary()
        if driver == "sqlite" or (driver == "postgres" and is_opaque):
            return f"coalesce(CAST({column} AS TEXT), '') AS {column}"
        return column

    def load(self, schema: str | None, table: str, rows: pa.RecordBatchReader) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(table, rows, db_schema_name=schema)
