"""BigQuery, through `google-cloud-bigquery` and its Storage Read API."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any

import google.auth
import grpc
import pyarrow as pa
from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery, bigquery_storage

from conv_assets.ingest.databases.base import (
    EVERY_ROW,
    Connection,
    DatabaseError,
    check_row_count,
    counted,
    type_name,
    write_parquet,
)
from conv_assets.project.settings.ingest import Database

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CONCURRENT_REQUESTS = 8


class BigQueryConnection(Connection):
    """A client that bills the login's project. The login is `project` or `project.dataset`.

    Attributes:
        max_bytes: BigQuery refuses a query that would be billed for more. None sets no limit.
    """

    ERRORS = (GoogleAPIError, GoogleAuthError, grpc.RpcError)

    def __init__(self, database: Database, login: str, writes: bool) -> None:
        super().__init__(database, login, writes)
        self._project, _, self._dataset = login.strip().partition(".")
        self._is_emulated = bool(os.environ.get("BIGQUERY_EMULATOR_HOST"))
        self._credentials = AnonymousCredentials() if self._is_emulated else google.auth.default(_SCOPES)[0]
        self._client = bigquery.Client(self._project, self._credentials)
        self.max_bytes: int | None = None

    @cached_property
    def _storage(self) -> bigquery_storage.BigQueryReadClient | None:
        """The client of the Storage Read API, or None for an emulator that lacks it."""
        client_class = bigquery_storage.BigQueryReadClient
        if not self._is_emulated:
            return client_class(credentials=self._credentials)
        if not (address := os.environ.get("BIGQUERY_STORAGE_EMULATOR_HOST")):
            return None
        return client_class(
            transport=client_class.get_transport_class("grpc")(channel=grpc.insecure_channel(address))
        )

    def close(self) -> None:
        self._client.close()
        if storage := vars(self).get("_storage"):
            storage.transport.close()

    def quoted(self, *names: str | None) -> str:
        return ".".join("`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`" for name in names if name)

    def _query(self, query: str, **options: Any) -> bigquery.QueryJob:
        config = bigquery.QueryJobConfig(**options)
        if self.max_bytes:
            config.maximum_bytes_billed = self.max_bytes
        return self._client.query(query, config)

    def _query_of_user(self, query: str, **options: Any) -> bigquery.QueryJob:
        """Start a query that may hold the user's SQL, in which the login's dataset need not be named."""
        dataset = bigquery.DatasetReference(self._project, self._dataset) if self._dataset else None
        return self._query(query, default_dataset=dataset, **options)

    def execute(self, statement: str) -> None:
        self._query(statement).result()

    def execute_atomically(self, statements: Sequence[str]) -> None:
        """Without a session, a transaction lasts for one script. BigQuery rolls it back if the script fails."""
        self.execute(";\n".join(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"]))

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        result = self._query(query).result()
        rows = [row.values() for row in result]
        check_row_count(len(rows), result.total_rows or 0)
        return rows

    def columns(self, relation: str) -> list[str]:
        job = self._query_of_user(f"SELECT * FROM {relation}", dry_run=True)
        return [field.name for field in job.schema or ()]

    def read(self, relation: str, columns: list[str], condition: str) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {', '.join(map(self.quoted, columns))} FROM {relation} WHERE {condition}"
        try:
            result = self._query_of_user(query).result()
        except GoogleAPICallError as error:
            if any(detail.get("reason") == "bytesBilledLimitExceeded" for detail in error.errors):
                raise DatabaseError(
                    "refused a query that would scan more than its source's max_gigabytes, and billed nothing. "
                    "Raise that limit, or filter on the table's partitioning column or _TABLE_SUFFIX."
                ) from None
            raise
        if result.total_rows != 0:
            # An emulator keeps no table of a query's result for the Storage Read API.
            storage = None if self._is_emulated else self._storage
            batches = result.to_arrow_iterable(storage, max_stream_count=1)
            yield from counted(batches, result.total_rows or 0)

    def tables(self, name: str) -> list[bigquery.Table]:
        """Return the metadata of a table, or of all whose names match one that ends in `*`. That costs nothing.

        `name` is `table`, `dataset.table` or `project.dataset.table`.
        """
        *place, table = name.strip("`").split(".")
        dataset = bigquery.DatasetReference(
            ".".join(place[:-1]) or self._project, self.target_schema(place[-1] if place else None)
        )
        if not table.endswith("*"):
            return [self._client.get_table(dataset.table(table))]
        listed = self._client.list_tables(dataset, page_size=1000)
        matching = [item.reference for item in listed if item.table_id.startswith(table[:-1])]
        if not matching:
            raise DatabaseError(f"has no table that matches {name}.")
        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(self._client.get_table, matching))

    def partitions(self, table: bigquery.Table) -> list[tuple[str, int, int, int]]:
        """Return the id, the rows, the bytes and the time of the last change of each of a table's partitions."""
        name = table.table_id.replace("\\", "\\\\").replace("'", "\\'")
        return self.fetch(
            "SELECT partition_id, total_rows, total_logical_bytes, UNIX_MILLIS(last_modified_time) "
            f"FROM {self.quoted(table.project, table.dataset_id)}.INFORMATION_SCHEMA.PARTITIONS "
            f"WHERE table_name = '{name}' AND partition_id IS NOT NULL"
        )

    def relation(self, table: bigquery.TableReference) -> str:
        """Return a table or view as a relation."""
        return f"{self.quoted(table.project, table.dataset_id, table.table_id)} AS src"

    def read_table(
        self, table: bigquery.TableReference, columns: list[str], condition: str, listed_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield rows as `read` does, but straight from a table's storage, without a query.

        `listed_rows` is how many the metadata promised. If fewer come, a query counts them, since rows may have
        been deleted meanwhile, or be hidden by a row access policy.
        """
        if self._storage is None:
            yield from self.read(self.relation(table), columns, condition)
            return
        restriction = "" if condition == EVERY_ROW else condition
        request = bigquery_storage.ReadSession(
            table=table.to_bqstorage(),
            data_format="ARROW",
            read_options={"selected_fields": columns, "row_restriction": restriction},
        )
        session = self._storage.create_read_session(
            parent=f"projects/{self._project}", read_session=request, max_stream_count=1
        )
        received = 0
        for stream in session.streams:
            schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
            for response in self._storage.read_rows(stream.name):
                message = pa.py_buffer(response.arrow_record_batch.serialized_record_batch)
                batch = pa.ipc.read_record_batch(message, schema).select(columns)
                received += len(batch)
                yield batch
        if received < listed_rows:
            check_row_count(received, self.count(self.relation(table), condition))

    def target_schema(self, schema: str | None) -> str:
        if not (schema or self._dataset):
            raise DatabaseError("needs a dataset. Give the login as project.dataset.")
        return schema or self._dataset

    def load(self, schema: str | None, table: str, rows: pa.RecordBatchReader) -> None:
        """The rows go through a load job, which is free."""
        config = bigquery.LoadJobConfig(
            source_format=bigquery.SourceFormat.PARQUET,
            schema=[bigquery.SchemaField(field.name, type_name(field.type)) for field in rows.schema],
        )
        target = bigquery.DatasetReference(self._project, self.target_schema(schema)).table(table)
        with TemporaryFile() as file:
            write_parquet(rows, file)
            self._client.load_table_from_file(file, target, rewind=True, job_config=config).result()
