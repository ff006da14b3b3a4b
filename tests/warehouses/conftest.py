"""The fixture `warehouse`. A test names the drivers that it is for with `@on(...)`."""

import os

import pytest

from tests.destinations.conftest import office  # noqa: F401
from tests.destinations.platforms import confine
from tests.ingest.conftest import data, new_data  # noqa: F401
from tests.operations import servers
from tests.warehouses import warehouses


@pytest.fixture(scope="session")
def bigquery_ports(tmp_path_factory):
    with warehouses.emulator("bigquery", 2, tmp_path_factory.mktemp("bigquery")) as ports:
        yield ports


@pytest.fixture(scope="session")
def snowflake_ports(tmp_path_factory):
    with warehouses.emulator("snowflake", 1, tmp_path_factory.mktemp("snowflake")) as ports:
        yield ports


@pytest.fixture(scope="session")
def postgres_url():
    with servers.postgres(warehouses.needed("CONV_ASSETS_TEST_SERVERS")) as url:
        yield url.replace("+psycopg2", "")


@pytest.fixture
def warehouse(request, tmp_path, monkeypatch):
    """An empty database, whose login is in the environment.

    The clients get explicit endpoints, and find no login or setting of this machine's. Python's sockets reach only
    the emulator. Those of gRPC and of Snowflake's client are native, and are held by their endpoints alone.
    """
    driver, stopped = request.param, []
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("GOOGLE_", "BIGQUERY_", "SNOWFLAKE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    monkeypatch.setenv("SNOWFLAKE_HOME", str(tmp_path))
    monkeypatch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    if driver in ("bigquery", "snowflake"):
        ports = request.getfixturevalue(f"{driver}_ports")
        confine(ports, stopped, monkeypatch.setattr)
    if driver == "bigquery":
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{ports[0]}")
        monkeypatch.setenv("BIGQUERY_STORAGE_EMULATOR_HOST", f"127.0.0.1:{ports[1]}")
        database = warehouses.BigQuery()
    elif driver == "snowflake":
        database = warehouses.snowflake_database(*ports)
    elif driver == "postgres":
        database = warehouses.postgres_database(request.getfixturevalue("postgres_url"))
    else:
        database = warehouses.file_database(driver, tmp_path)
    monkeypatch.setenv(warehouses.LOGIN, database.login)
    yield database
    assert stopped == []
