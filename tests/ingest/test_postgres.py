"""Postgres's own types and errors. CONV_ASSETS_TEST_SERVERS names the folder with Postgres's programs."""

import os
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from conv_assets.project.basics.errors import InputError
from tests.operations import servers

PROGRAMS = os.environ.get("CONV_ASSETS_TEST_SERVERS")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="needs the servers that .ci/run installs")
DATABASE = 'driver = "postgres", login_env = "SHOP_DB"'


@pytest.fixture(scope="module")
def cursor():
    driver = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with ExitStack() as stack:
        url = stack.enter_context(servers.postgres(Path(PROGRAMS))).replace("+psycopg2", "")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SHOP_DB", url.replace("@", ":s3cretword@"))
        yield stack.enter_context(stack.enter_context(driver.connect(url, autocommit=True)).cursor())


def test_types_of_its_own_and_a_change_to_an_old_row(data, cursor):
    key = uuid.UUID(int=7)
    cursor.execute("CREATE TYPE deed AS ENUM ('buy')")
    cursor.execute(
        "CREATE TABLE odd (user_id uuid, timestamp timestamptz, kind deed, value numeric, more jsonb)"
    )
    for day in ("2025-01-01", "2025-06-01"):
        cursor.execute(
            f"""INSERT INTO odd VALUES ('{key}', '{day} 01:00+01', 'buy', 1.250, '{{"Sku": 5}}')"""
        )
    data.settings(f"""
        [ingest]
        decimal = ","
        [[ingest.sources]]
        database = {{ {DATABASE} }}
        query = "SELECT * FROM odd -- all of it"
        table = "activity"
        columns = {{ item_id = "more.sku" }}
    """)
    first = data.rows("activity", "timestamp", "user_id", "kind", "value", "item_id")[0]
    assert first == ("2025-01-01T00:00:00", str(key), "buy", 1.25, "5")
    cursor.execute("UPDATE odd SET value = 2")
    assert data.rows("activity", "value") == [(2,), (2,)]


def test_a_login_that_fails_is_not_repeated(data, cursor, monkeypatch):
    data.settings(f'[[ingest.sources]]\ndatabase = {{ {DATABASE} }}\nfrom_table = "users"\ntable = "users"')
    login = os.environ["SHOP_DB"]
    for wrong in (login.replace("dagster", "mrnobody"), login.replace("s3cretword", "s3cretword%zz")):
        monkeypatch.setenv("SHOP_DB", wrong)
        with pytest.raises(InputError, match=r"\$SHOP_DB failed") as raised:
            data.ingest("users")
        assert not any(word in str(raised.value) for word in ("s3cretword", "mrnobody"))
