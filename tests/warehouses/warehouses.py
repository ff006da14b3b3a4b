"""A database of each kind, as its owner would fill and query it. None of this uses the product's code.

CONV_ASSETS_TEST_SERVERS names the folder with Postgres's programs, and CONV_ASSETS_TEST_EMULATORS the one with the
environments `bigquery` and `snowflake`.
"""

import io
import os
import sqlite3
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.operations import servers

LOGIN = "SHOP_DB"
PASSWORD = "s3cretword"


def needed(variable):
    if not (folder := os.environ.get(variable)):
        pytest.skip(f"needs {variable}, which .ci/run sets")
    return Path(folder)


@contextmanager
def emulator(name, port_count, folder):
    """Gives the ports on loopback at which it listens."""
    python, ports = needed("CONV_ASSETS_TEST_EMULATORS") / name / "bin/python", servers.free_ports(port_count)
    command = [python, "-I", Path(__file__).with_name("emulate.py"), name, *ports]
    environment = os.environ | {"TMPDIR": str(folder), "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
    with servers._process(command, folder / "log", cwd=folder, env=environment):
        for port in ports:
            servers._listening(port)
        yield ports


class Warehouse:
    """`append(name, rows)` creates or extends a table, and `query(sql)` returns tuples."""

    driver: str
    login: str

    @property
    def database(self):
        return f'driver = "{self.driver}", login_env = "{LOGIN}"'

    def source(self, *lines):
        return "\n".join(["[[ingest.sources]]", f"database = {{ {self.database} }}", *lines, ""])


class Dbapi(Warehouse):
    """A database that takes rows as literals, through its own Python driver."""

    def __init__(self, driver, login, connect):
        self.driver, self.login, self.connect = driver, login, connect

    def query(self, statement):
        with closing(self.connect()) as connection:
            (cursor := connection.cursor()).execute(statement)
            rows = list(map(tuple, cursor.fetchall())) if cursor.description else []
            connection.commit()
            return rows

    def append(self, name, rows):
        rows = pa.table(rows)
        time = "TIMESTAMP_TZ" if self.driver == "snowflake" else "TIMESTAMPTZ"
        types = {"int64": "BIGINT", "double": "FLOAT8", "bool": "BOOLEAN", "timestamp": time}
        columns = (
            f"{field.name} {types.get(str(field.type).partition('[')[0], 'TEXT')}" for field in rows.schema
        )
        self.query(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(columns)})")
        lines = (
            ", ".join("NULL" if cell is None else f"'{cell}'" for cell in row.values())
            for row in rows.to_pylist()
        )
        self.query(f"INSERT INTO {name} VALUES ({'), ('.join(lines)})")


def file_database(driver, folder):
    pytest.importorskip("adbc_driver_sqlite")
    path = str(folder / "shop.db")
    return Dbapi(driver, path, lambda: (sqlite3 if driver == "sqlite" else duckdb).connect(path))


def postgres_database(url):
    psycopg2 = pytest.importorskip("psycopg2")
    database = Dbapi("postgres", url.replace("@", f":{PASSWORD}@"), lambda: psycopg2.connect(url))
    database.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return database


def snowflake_database(port):
    connector = pytest.importorskip("snowflake.connector")
    name = f"shop{uuid.uuid4().hex}"
    options = {
        "user": "owner",
        "password": "made-up",
        "account": "shop",
        "database": name,
        "schema": "public",
    }
    options |= {"host": "127.0.0.1", "port": port, "protocol": "http"}
    options |= {"session_parameters": {"CLIENT_TELEMETRY_ENABLED": False}}
    options |= {"enable_server_session_keep_alive_auto_detection": False}
    login = f"mrreader:{PASSWORD}@127.0.0.1:{port}/{name}/public?account=acme&protocol=http&warehouse=small"
    return Dbapi("snowflake", login, lambda: connector.connect(**options))


class BigQuery(Warehouse):
    driver = "bigquery"

    def __init__(self):
        from google.auth.credentials import AnonymousCredentials

        self.api = pytest.importorskip("google.cloud.bigquery")
        self.login = f"acme-{uuid.uuid4().hex[:8]}.lake"
        self.client = self.api.Client(self.login.partition(".")[0], AnonymousCredentials())
        self.client.create_dataset("lake")

    def query(self, statement):
        config = self.api.QueryJobConfig(default_dataset=self.login)
        return [row.values() for row in self.client.query(statement, config).result()]

    def _field(self, field):
        is_list = pa.types.is_list(field.type)
        kind = field.type.value_type if is_list else field.type
        types = {"int64": "INTEGER", "double": "FLOAT", "bool": "BOOLEAN", "timestamp": "TIMESTAMP"}
        name = "RECORD" if pa.types.is_struct(kind) else types.get(str(kind).partition("[")[0], "STRING")
        fields = list(map(self._field, kind)) if name == "RECORD" else ()
        return self.api.SchemaField(field.name, name, "REPEATED" if is_list else "NULLABLE", fields=fields)

    def append(self, name, rows, partitioned_by=None):
        rows = pa.table(rows)
        table = self.api.Table(f"{self.login}.{name}", list(map(self._field, rows.schema)))
        if partitioned_by:
            table.time_partitioning = self.api.TimePartitioning(partitioned_by, "timestamp")
        self.client.create_table(table, exists_ok=True)
        pq.write_table(rows, file := io.BytesIO())
        config = self.api.LoadJobConfig(source_format="PARQUET", write_disposition="WRITE_APPEND")
        self.client.load_table_from_file(file, table, rewind=True, job_config=config).result()


def on(*drivers):
    """Run a test with a `warehouse` of each of these kinds."""
    return pytest.mark.parametrize("warehouse", drivers, indirect=True)
