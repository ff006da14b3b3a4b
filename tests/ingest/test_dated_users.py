"""Rows of `users` that say from when they hold."""

from datetime import datetime

import pytest

from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.users import HISTORY


def test_today_each_column_has_its_latest_value(data):
    data.put(
        "users/tiers.csv",
        "user_id,valid_from,tier,email\n"
        "a,2025-02-01,bronze,\na,2025-01-01,gold,a@x.example\na,2099-01-01,platinum,\n"
        "b,2025-01-01,gold,\nb,2025-02-01,,\n",
    )
    data.put("users/moves.csv", "user_id,valid_from,city\na,2025-03-01,Graz\n")
    data.put("users/ages.csv", "user_id,age\na,30\nc,40\n")
    assert data.rows("users", "user_id", "tier", "city", "age", "email") == [
        ("a", "bronze", "Graz", "30", "a@x.example"),
        ("b", None, None, None, None),
        ("c", None, None, "40", None),
    ]


def test_valid_from_is_mapped_and_read_like_any_time(data):
    data.put("crm.csv", "Customer;Changed;Tier\na;03/02/2025 10:00;gold\n")
    data.settings("""
        [[ingest.sources]]
        files = "crm.csv"
        table = "users"
        date_order = "dmy"
        time_zone = "Europe/Vienna"
        columns = { user_id = "Customer", valid_from = "Changed" }""")
    assert data.rows("users", "valid_from", "tier") == [(datetime(2025, 2, 3, 9), "gold")]


@pytest.mark.parametrize(("cell", "remedy"), [("45672.5", "time_unit"), ("soon", "2025-01-31")])
def test_a_valid_from_that_is_no_time_stops_the_run(data, cell, remedy):
    data.put("users.csv", f"user_id,valid_from,tier\na,1970-01-01,gold\nb,{cell},gold\n")
    with pytest.raises(InputError, match=f"valid_from.*{remedy}"):
        data.ingest("users")


def test_a_dbt_snapshot_loses_its_bookkeeping_and_a_deleted_user_their_values(data):
    data.put(
        "users.csv",
        """user_id,tier,consent,dbt_scd_id,dbt_updated_at,dbt_valid_from,dbt_valid_to,is_current
a,silver,no,x1,2025-01-01,2025-01-01,2025-02-01,false
a,gold,yes,x2,2025-02-01,2025-02-01,,true
deleted,gold,yes,x3,2025-01-01,2025-01-01,2025-03-01,false
open,gold,yes,x4,2025-01-01,2025-01-01,9999-12-31,true
""",
    )
    assert data.rows("users", "user_id", "tier", "consent") == [
        ("a", "gold", True),
        ("deleted", None, None),
        ("open", "gold", True),
    ]
    history = data.ingest("users").folder.read_table(HISTORY).to_pylist()
    assert [tuple(row.values()) for row in history] == [
        ("a", datetime(2025, 1, 1), "silver"),
        ("a", datetime(2025, 2, 1), "gold"),
        ("deleted", datetime(2025, 1, 1), "gold"),
        ("deleted", datetime(2025, 3, 1), ""),
        ("open", datetime(2025, 1, 1), "gold"),
    ]
