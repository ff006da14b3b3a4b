"""Signing in to Snowflake, its names and its types."""

import base64
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import requests

from conv_assets.ingest.cleaning import reading
from conv_assets.project.basics.errors import InputError
from tests.destinations.test_database import publish
from tests.warehouses.warehouses import LOGIN, PASSWORD, on


@pytest.fixture
def sign_in(warehouse, snowflake_ports, data, monkeypatch):
    """Gives a function that reads a table with these options in place of a password. It returns the login request."""
    warehouse.append("users", {"user_id": ["a"]})
    data.settings(warehouse.source('from_table = "public.users"', 'table = "users"'))

    def read_with(options):
        monkeypatch.setenv(LOGIN, warehouse.login.replace(f":{PASSWORD}", "") + f"&{options}")
        assert data.rows("users", "user_id") == [("a",)]
        return requests.get(f"http://127.0.0.1:{snowflake_ports[0]}/last-login").json()["data"]

    return read_with


@on("snowflake")
def test_a_key_pair_signs_the_login(sign_in, tmp_path):
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    key, pkcs8 = rsa.generate_private_key(65537, 2048), serialization.PrivateFormat.PKCS8
    locked = serialization.BestAvailableEncryption(b"open+sesame")
    (path := tmp_path / "key.p8").write_bytes(key.private_bytes(serialization.Encoding.PEM, pkcs8, locked))
    plain = key.private_bytes(serialization.Encoding.DER, pkcs8, serialization.NoEncryption())
    for options in (
        f"private_key_file={path}&private_key_password=open+sesame",
        f"authenticator=SNOWFLAKE_JWT&privateKey={base64.urlsafe_b64encode(plain).decode()}",
    ):
        request = sign_in(options)
        header, claims, signature = request["TOKEN"].split(".")
        signed = f"{header}.{claims}".encode()
        key.public_key().verify(
            base64.urlsafe_b64decode(signature + "=="), signed, padding.PKCS1v15(), hashes.SHA256()
        )
        assert json.loads(base64.urlsafe_b64decode(claims + "=="))["sub"] == "ACME.MRREADER"
        assert request["AUTHENTICATOR"] == "SNOWFLAKE_JWT"
    with pytest.raises(InputError, match=r"\$SHOP_DB failed.*passphrase is wrong") as raised:
        sign_in(f"private_key_file={path}&private_key_password=wrongword")
    assert "wrongword" not in str(raised.value)


@on("snowflake")
@pytest.mark.parametrize(
    ("more", "way"), [("", "PROGRAMMATIC_ACCESS_TOKEN"), ("&authenticator=oauth", "OAUTH")]
)
def test_a_token_signs_in_and_nothing_else_is_sent(sign_in, more, way):
    request = sign_in(f"token=made+up%26token{more}")
    assert (request["AUTHENTICATOR"], request["TOKEN"]) == (way, "made+up&token")
    assert str(request["SESSION_PARAMETERS"]["CLIENT_TELEMETRY_ENABLED"]).lower() == "false"


def test_the_product_turns_off_the_clients_search_for_a_cloud(monkeypatch):
    """The client is replaced, so that nothing could be contacted if this failed."""
    connector = pytest.importorskip("snowflake.connector")
    from conv_assets.ingest.databases.snowflake import SnowflakeConnection

    variable, seen = "SNOWFLAKE_DISABLE_PLATFORM_DETECTION", []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(connector, "connect", lambda **options: seen.append(os.environ.get(variable)))
    SnowflakeConnection(None, "user:password@account", writes=False)
    assert seen == ["true"]


@pytest.mark.parametrize(
    ("login", "expected"),
    [
        (
            "ann:p@ss/w?rd%21@org-shop/sales/public?warehouse=small&role=ads",
            {
                "user": "ann",
                "password": "p@ss/w?rd!",
                "account": "org-shop",
                "database": "sales",
                "schema": "public",
            }
            | {"warehouse": "small", "role": "ads"},
        ),
        (
            "ann@shop.example:word@xy123.eu-west-1.snowflakecomputing.com/sales",
            {"user": "ann@shop.example", "password": "word", "account": "xy123", "database": "sales"}
            | {"host": "xy123.eu-west-1.snowflakecomputing.com"},
        ),
        (
            "ann:word@xy123?region=eu-west-1",
            {"user": "ann", "password": "word", "account": "xy123.eu-west-1"},
        ),
    ],
)
def test_the_parts_of_a_login(login, expected):
    snowflake = pytest.importorskip("conv_assets.ingest.databases.snowflake", exc_type=ImportError)
    assert snowflake.connection_options(login) == expected


@on("snowflake")
def test_later_runs_read_recent_and_edited_weeks_only(warehouse, data, monkeypatch):
    read, opened = reading.read_batches, []
    monkeypatch.setattr(reading, "read_batches", lambda source: opened.append(source) or read(source))
    times = [datetime(2025, 1, 6, 12, tzinfo=UTC) + timedelta(weeks=week) for week in range(5)]
    warehouse.append("events", {"user_id": list("abcde"), "timestamp": times})
    data.settings(warehouse.source('from_table = "events"', 'table = "activity"', "late_days = 0"))
    data.ingest("activity")
    warehouse.query("UPDATE events SET user_id = 'mended' WHERE user_id = 'b'")
    assert data.rows("activity", "user_id") == [(user,) for user in ("a", "c", "d", "e", "mended")]
    assert len(opened) == 5 + 2


@on("snowflake")
def test_types_and_batches_of_different_widths(warehouse, data, monkeypatch):
    """Snowflake sends each batch's integers in the narrowest type that holds them. The emulator does not."""
    import pyarrow as pa
    from snowflake.connector.cursor import SnowflakeCursor

    fetch = SnowflakeCursor.fetch_arrow_batches

    def narrowed(cursor, **options):
        [rows] = fetch(cursor, **options)
        return [rows[:1].set_column(0, "USER_ID", rows["USER_ID"][:1].cast(pa.int8())), rows[1:]]

    monkeypatch.setattr(SnowflakeCursor, "fetch_arrow_batches", narrowed)
    warehouse.query(
        "CREATE TABLE odd (user_id NUMBER(38, 0), timestamp TIMESTAMP_NTZ, value NUMBER(9, 2), more VARIANT)"
    )
    for user in (7, 5727816213491965430):
        warehouse.query(
            f"""INSERT INTO odd SELECT {user}, '2025-01-01 10:00', 1.25, PARSE_JSON('{{"Sku": 5}}')"""
        )
    data.settings(
        warehouse.source('from_table = "odd"', 'table = "activity"', 'columns = { item_id = "more.sku" }')
    )
    assert data.rows("activity", "user_id", "timestamp", "value", "item_id") == [
        (user, "2025-01-01T10:00:00", 1.25, "5") for user in ("5727816213491965430", "7")
    ]


@on("snowflake")
def test_new_tables_are_in_capitals_and_one_in_lower_case_is_still_filled(warehouse, office):
    columns = '"as_of" DATE, "campaign_id" TEXT, "user_id" TEXT, "score" FLOAT, "rank" INT, "group" TEXT'
    warehouse.query(f'CREATE TABLE "conv_assets_audiences" ({columns})')
    office.configured = {"database": {"driver": "snowflake", "login_env": LOGIN}}
    publish(office, ["a"])
    assert office.deliver() == ["delivered"], office.said
    assert warehouse.query('SELECT "user_id" FROM "conv_assets_audiences"') == [("a",)]
    # The emulator matches names without regard to case, so only its catalog shows how they are spelt.
    names = warehouse.query(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'PUBLIC'"
    )
    assert {table for table, _ in names} == {"conv_assets_audiences", "CONV_ASSETS_EVALUATION"}
    assert ("CONV_ASSETS_EVALUATION", "AUC") in names
