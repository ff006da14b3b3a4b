"""Snowflake, through `snowflake-connector-python`."""

import base64
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import snowflake.connector
from snowflake.connector.constants import FIELD_ID_TO_NAME

from conv_assets.ingest.databases.base import (
    Connection,
    DatabaseError,
    check_row_count,
    counted,
    type_name,
    write_parquet,
)
from conv_assets.project.settings.ingest import Database

_LOGIN = re.compile(
    r"(snowflake://)?(?P<user>[^:?]*)(:(?P<password>.*))?@(?P<account>[^@/:?]+)(:(?P<port>\d+))?"
    r"(/(?P<database>[^/?]*)(/(?P<schema>[^/?]*))?)?(\?(?P<options>.*))?",
    re.S,
)
_DOMAIN = re.compile(r"\.snowflakecomputing\.\w+$")
_INT64_DIGITS = 18


def connection_options(login: str) -> dict[str, Any]:
    """Return the client's arguments for a login of the form `user:password@account/database/schema?name=value`.

    The options are the client's own. They may also be in camel case, as Snowflake's Go driver spells them. A key
    or a token selects its way of signing in.
    """
    if not (match := _LOGIN.fullmatch(login.strip())):
        raise DatabaseError("needs a login of the form user@account/database/schema?private_key_file=PATH.")
    options: dict[str, Any] = {
        name: unquote(part) for name, part in match.groupdict().items() if part and name != "options"
    }
    if "port" in options or _DOMAIN.search(options["account"]):
        options["host"] = options["account"]
        options["account"] = options["host"].partition(".")[0]
    for option in filter(None, (match["options"] or "").split("&")):
        name, _, value = option.partition("=")
        options[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()] = unquote(value)
    if region := options.pop("region", None):
        options["account"] += f".{region}"
    if "private_key" in options and "-----" not in options["private_key"]:
        try:
            options["private_key"] = base64.urlsafe_b64decode(options["private_key"] + "==")
        except ValueError:
            raise DatabaseError("has a private_key that is neither PEM nor base64.") from None
    if options.keys() & {"private_key", "private_key_file"}:
        options.setdefault("authenticator", "SNOWFLAKE_JWT")
    elif options.keys() & {"token", "token_file_path"}:
        options.setdefault("authenticator", "PROGRAMMATIC_ACCESS_TOKEN")
    return options


def _common_type(column: Any, sent: pa.DataType) -> pa.DataType:
    """Return the type for all batches of a column. Snowflake sends each batch's numbers in the narrowest type."""
    if FIELD_ID_TO_NAME[column.type_code] != "FIXED":
        return sent
    if column.scale:
        return pa.decimal128(38, column.scale)
    return pa.int64() if column.precision <= _INT64_DIGITS else pa.string()


class SnowflakeConnection(Connection):
    """A session with Snowflake, which sends no telemetry."""

    ERRORS = (snowflake.connector.Error,)

    def __init__(self, database: Database, login: str, writes: bool) -> None:
        super().__init__(database, login, writes)
        # The client would ask the metadata servers of three clouds where it runs. It has no argument against that.
        os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        fixed = {
            "autocommit": True,
            "arrow_number_to_decimal": True,
            "session_parameters": {"CLIENT_TELEMETRY_ENABLED": False},
            "enable_server_session_keep_alive_auto_detection": False,
        }
        try:
            self._connection = snowflake.connector.connect(**connection_options(login) | fixed)
        except (
            ValueError,
            TypeError,
        ) as error:  # The client raises these for some options of the wrong form.
            raise snowflake.connector.ProgrammingError(str(error)) from None

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            rows = list(map(tuple, cursor.fetchall()))
            check_row_count(len(rows), cursor.rowcount or 0)
            return rows

    def columns(self, relation: str) -> list[str]:
        with self._connection.cursor() as cursor:
            return [column.name for column in cursor.describe(f"SELECT * FROM {relation}") or ()]

    def read(self, relation: str, columns: list[str], condition: str) -> Iterator[pa.RecordBatch]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(map(self.quoted, columns))} FROM {relation} WHERE {condition}")
            yield from counted(self._batches(cursor), cursor.rowcount or 0)

    @staticmethod
    def _batches(cursor: Any) -> Iterator[pa.RecordBatch]:
        # Nanoseconds cannot hold a date such as 9999-12-31.
        for chunk in cursor.fetch_arrow_batches(force_microsecond_precision=True):
            types = map(_common_type, cursor.description, chunk.schema.types)
            yield from chunk.cast(pa.schema(zip(chunk.column_names, types, strict=True))).to_batches()

    def load(self, schema: str | None, table: str, rows: pa.RecordBatchReader) -> None:
        """The rows go through a Parquet file on a temporary stage, which ends with the session."""
        target = self.quoted(schema, table)
        stage = self.quoted(schema, f"CONV_ASSETS_{uuid.uuid4().hex.upper()}")
        columns = (f"{self.quoted(field.name)} {type_name(field.type)}" for field in rows.schema)
        self.execute(f"CREATE TABLE {target} ({', '.join(columns)})")
        self.execute(f"CREATE TEMPORARY STAGE {stage}")
        with TemporaryDirectory() as folder:
            write_parquet(rows, path := Path(folder) / "rows.parquet")
            self.execute(f"PUT {_literal(f'file://{path.as_posix()}')} @{stage} AUTO_COMPRESS = FALSE")
        self.execute(
            f"COPY INTO {target} FROM @{stage} FILE_FORMAT = (TYPE = PARQUET) "
            "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE PURGE = TRUE"
        )

    def stored_name(self, name: str) -> str:
        """Snowflake stores a name that was given without quotes in capitals."""
        return name.upper() if name.islower() else name

    def needs_capitals(self, schema: str | None, table: str) -> bool:
        """Capitals let users query a table without quotes.

        A table that exists under the name as given is kept, with its columns, since others read it. Release 0.2.0
        created such tables.
        """
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", table):
            return False
        in_schema = f"table_schema = {_literal(schema) if schema else 'CURRENT_SCHEMA()'}"
        return not self.count("information_schema.tables", f"{in_schema} AND table_name = {_literal(table)}")


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
