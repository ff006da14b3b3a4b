"""Consent that stands in a log, or in a file that no table reads."""

import json

import pyarrow as pa
import pytest

from conv_assets.ingest import check_input

ACTIVITY = "user_id,timestamp\na,2025-01-01\nb,2025-01-02\n"
ORDER = {
    "user_id": "a",
    "timestamp": "2025-01-01",
    "customer": {"email_marketing_consent": {"state": "unsubscribed"}},
}
OWN_SOURCE = '[[ingest.sources]]\nfiles = "activity.csv"\ntable = "activity"\n'


@pytest.fixture
def shop(data):
    """Its `users` states consent too, which must not excuse any other file."""
    data.put("campaigns.csv", "campaign_id,goal_kind\nc,*\n")
    data.put("users.csv", "user_id,consent\na,yes\nb,yes\n")
    return data


def finding(data):
    return next(found for found in check_input(data.project).findings if found.name == "consent_is_read")


@pytest.mark.parametrize(
    ("file", "content", "column", "key"),
    [
        ("activity.csv", "user_id,timestamp,Do Not Sell\na,2025-01-01,y\n", "Do Not Sell", "do_not_sell"),
        ("activity.csv", "user_id,timestamp,newsletter\na,2025-01-01,no\n", "newsletter", "newsletter"),
        ("activity.csv", "user_id,timestamp,status\na,2025-01-01,Unsubscribed\n", "status", "status"),
        ("activity.csv", "user_id,timestamp,kind\na,2025-01-01,Unsubscribed from List\n", "kind", "kind"),
        (
            "activity.jsonl",
            json.dumps(ORDER),
            "customer.email_marketing_consent.state",
            "customer_email_marketing_consent_state",
        ),
        (
            "activity.parquet",
            pa.Table.from_pylist([ORDER]),
            "customer.email_marketing_consent.state",
            "customer_email_marketing_consent_state",
        ),
        ("changes.csv", "email;changed;action\na@x.example;2025-01-01;opt-out\n", "action", "action"),
        ("crm.jsonl", '{"id": "a", "traits": {"opted_out": true}}', "traits.opted_out", "traits_opted_out"),
    ],
)
def test_it_is_an_error_until_it_is_ignored(shop, file, content, column, key):
    if not file.startswith("activity"):
        shop.put("activity.csv", ACTIVITY)
    shop.put(file, content)
    found = finding(shop)
    assert (found.passed, found.severity) == (False, "error")
    assert f"{file}: the column {column!r}" in found.message
    assert f'consent = {{ {key} = "ignore" }}' in found.message
    shop.settings(f'[ingest]\nconsent = {{ {key} = "ignore" }}')
    assert finding(shop).passed


def test_ordinary_columns_of_a_log_state_no_consent(shop):
    shop.put(
        "activity.csv",
        "user_id,timestamp,text,status,newsletter_id,gdpr,unsubscribe_url\n"
        "a,2025-01-01,unsubscribe,declined,1,1,https://x.example/u\n",
    )
    assert finding(shop).passed


def test_a_source_for_users_reads_it(shop):
    shop.put("activity.csv", "user_id,timestamp,Do Not Sell\na,2025-01-01,y\n")
    shop.settings(f"""{OWN_SOURCE}
        [[ingest.sources]]
        files = "activity.csv"
        table = "users"
        only_mapped = true
        columns = {{ valid_from = "timestamp", do_not_sell = "Do Not Sell" }}""")
    assert finding(shop).passed
    assert shop.rows("users", "user_id", "consent") == [("a", False), ("b", True)]


def test_a_source_for_opt_outs_reads_only_the_column_that_it_selects_by(shop):
    shop.settings(f"""{OWN_SOURCE}
        [[ingest.sources]]
        files = "activity.csv"
        table = "opt_outs"
        only = {{ kind = ["unsubscribe"] }}""")
    shop.put("activity.csv", "user_id,timestamp,kind\na,2025-01-01,unsubscribe\nb,2025-01-01,view\n")
    assert finding(shop).passed
    shop.put(
        "activity.csv", "user_id,timestamp,kind,opt_in\na,2025-01-01,unsubscribe,\nb,2025-01-01,view,no\n"
    )
    assert "'opt_in'" in finding(shop).message
