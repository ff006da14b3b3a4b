"""Consent, under our name and under those of shops and CRMs."""

import json
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.ingest import check_input
from conv_assets.project import tables
from conv_assets.project.basics.errors import InputError
from conv_assets.stages import graph

EVERYONE = ["a", "b", "c", "unlisted"]


def listed(data):
    data.ingest("users")
    graph.opt_outs(data.project)
    everyone = pd.Series(EVERYONE)
    return everyone[~Refusals.read(data.project).lack_consent(everyone)].tolist()


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("consent", ("Yes", "maybe", ""), ["a"]),
        ("marketing_consent", ("TRUE", "false", "1.0"), ["a", "c"]),
        ("Accepts Marketing", ("yes", "no", ""), ["a"]),
        ("optIn", ("opted_in", "pending", "0"), ["a"]),
        ("ad_personalization", ("GRANTED", "DENIED", "granted"), ["a", "c"]),
        ("Do Not Contact", ("", "true", "false"), ["a", "c", "unlisted"]),
        ("opted_out", ("0", "2025-01-03", ""), ["a", "c", "unlisted"]),
        ("status", ("subscribed", "unsubscribed", "cleaned"), ["a"]),
        ("Status", ("subscribed", "cleaned", "pending"), ["a"]),
        ("Email Status", ("active", "Unsubscribed", "active"), ["a", "c", "unlisted"]),
        ("email_marketing_consent.state", ("subscribed", "not_subscribed", "redacted"), ["a"]),
        ("Accepts Email Marketing", ("yes", "no", "yes"), ["a", "c"]),
        (
            "subscriptions__email__marketing__consent",
            ("SUBSCRIBED", "UNSUBSCRIBED", "NEVER_SUBSCRIBED"),
            ["a"],
        ),
        ("Email Suppressions", ("[]", "USER_SUPPRESSED", ""), ["a", "c", "unlisted"]),
        ("status", ("active", "pending", "declined"), EVERYONE),
        ("option", ("yes", "no", ""), EVERYONE),
    ],
)
def test_a_plain_column_is_honoured_and_is_no_demographic(data, column, cells, expected):
    data.put(
        "users.csv", f"user_id,{column}\n" + "".join(f"{u},{c}\n" for u, c in zip("abc", cells, strict=True))
    )
    assert listed(data) == expected
    assert tables.states_consent(data.project) == (expected != EVERYONE)
    extra = set(tables.read_small_table(data.project, "users")) - {
        *tables.SCHEMAS["users"].names,
        "consent",
        "consent_at",
    }
    assert extra == ({column} if expected == EVERYONE else set())


@pytest.mark.parametrize(
    "column", ["accepts_sms_marketing", "HasOptedOutOfEmail", "newsletter", "consent_date", "plan"]
)
def test_a_doubtful_column_stops_the_run_until_a_setting_settles_it(data, column):
    data.put("users.csv", f"user_id,{column}\na,subscribed\nb,unsubscribed\nc,\n")
    with pytest.raises(InputError, match=rf"users\.csv.*consent = . {column.lower()} = "):
        data.ingest("users")
    for role, expected in {"grants": ["a"], "refuses": ["c", "unlisted"], "ignore": EVERYONE}.items():
        data.settings(f'[ingest]\nconsent = {{ {column} = "{role}" }}')
        assert listed(data) == expected
        assert column.lower() not in tables.read_small_table(data.project, "users")


def test_a_doubtful_column_stops_the_run_only_once_it_is_filled(data):
    data.put("users.csv", "user_id,Promotional Consent\na,\nb,\n")
    assert listed(data) == EVERYONE
    data.put("users.csv", "user_id,Promotional Consent\na,\nb,opt_out\n")
    with pytest.raises(InputError, match="promotional_consent may state consent"):
        data.ingest("users")


def test_a_no_in_any_row_or_column_stands(data):
    data.put(
        "users/shop.csv", "user_id,consent,consent_date,do_not_sell\na,yes,2025-01-01,\nb,yes,,\nc,yes,,y\n"
    )
    data.put("users/crm.csv", "user_id,marketing_consent\nb,no\n")
    data.put("users/ages.csv", "user_id,age\na,30\nd,40\n")
    assert data.rows("users", "user_id", "consent") == [("a", True), ("b", False), ("c", False), ("d", None)]


def test_check_fails_when_nobody_consents(data):
    data.put("activity.csv", "user_id,timestamp\na,2025-01-01\n")
    data.put("campaigns.csv", "campaign_id,goal_kind\nc,*\n")
    data.put("users.csv", "user_id,consent\na,sure\n")
    report = check_input(data.project)
    assert ([f.name for f in report.findings if not f.passed], report.passed) == (["someone_consents"], False)


def klaviyo_subscriptions(email, sms="NEVER_SUBSCRIBED", suppressed=False):
    suppression = [{"reason": "USER_SUPPRESSED", "timestamp": "2025-01-02T00:00:00Z"}] if suppressed else []
    return {
        "email": {
            "marketing": {
                "consent": email,
                "can_receive_email_marketing": email != "UNSUBSCRIBED",
                "consent_timestamp": "2025-01-01T00:00:00Z",
                "double_optin": False,
                "method": "FORM",
                "suppression": suppression,
            }
        },
        "sms": {"marketing": {"consent": sms, "can_receive_sms_marketing": sms == "SUBSCRIBED"}},
    }


PROFILES = [
    {"user_id": "a", "subscriptions": klaviyo_subscriptions("SUBSCRIBED")},
    {"user_id": "b", "subscriptions": klaviyo_subscriptions("UNSUBSCRIBED", sms="SUBSCRIBED")},
    {"user_id": "c", "subscriptions": klaviyo_subscriptions("SUBSCRIBED", suppressed=True)},
    {"user_id": "d", "subscriptions": klaviyo_subscriptions("SUBSCRIBED", sms="UNSUBSCRIBED")},
    {"user_id": "e", "subscriptions": klaviyo_subscriptions("NEVER_SUBSCRIBED")},
    {"user_id": "f", "subscriptions": None},
]
ONLY_A_CONSENTS = [("a", True), *((user, False) for user in "bcdef")]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("form", ["json", "struct", "json text", "flattened"])
def test_nested_consent_is_honoured_in_every_form(data, form):
    if form == "json":
        data.put("users.jsonl", json_lines(PROFILES))
    elif form == "struct":
        data.put("users.parquet", pa.Table.from_pylist(PROFILES))
    elif form == "json text":
        cells = pd.DataFrame(PROFILES)
        cells["subscriptions"] = cells["subscriptions"].map(json.dumps, na_action="ignore")
        data.put("users.csv", cells.to_csv(index=False))
    else:
        data.put("users.csv", pd.json_normalize(PROFILES).to_csv(index=False))
    assert data.rows("users", "user_id", "consent") == ONLY_A_CONSENTS
    assert "SUBSCRIBED" not in str(data.rows("users"))


@pytest.mark.parametrize("only_mapped", ["true", "false"])
def test_consent_beside_a_mapped_path_is_found(data, only_mapped):
    data.put("profiles.jsonl", json_lines({"type": "profile", "attributes": profile} for profile in PROFILES))
    data.settings(f"""
        [[ingest.sources]]
        files = "profiles.jsonl"
        table = "users"
        only_mapped = {only_mapped}
        columns = {{ user_id = "attributes.user_id" }}""")
    assert data.rows("users", "user_id", "consent") == ONLY_A_CONSENTS


@pytest.mark.parametrize(
    ("cell", "column"),
    [
        ({"extra": {"sms_opt_in": False}}, "extra_sms_opt_in"),
        ({"lists": [{"channel": "email", "status": "unsubscribed"}]}, "lists"),
        ({"purposes": [{"name": "marketing", "granted": False}]}, "purposes"),
        ({"tags": "vip, do-not-contact"}, "tags"),
    ],
)
def test_nested_consent_that_is_not_plain_stops_the_run(data, cell, column):
    data.put("users.jsonl", json_lines([{"user_id": "a", **cell}]))
    with pytest.raises(InputError, match=rf"consent = . {column} = "):
        data.ingest("users")
    data.settings(f'[ingest]\nconsent = {{ {column} = "ignore" }}')
    assert listed(data) == EVERYONE


def test_the_latest_dated_statement_stands_unless_a_refusal_is_undated(data):
    data.put(
        "users/orders.csv",
        """user_id,valid_from,consent
came_back,2025-01-01,no
came_back,2025-02-01,yes
left,2025-02-01,no
left,2025-01-01,yes
silent_later,2025-01-01,yes
silent_later,2025-02-01,
tied,2025-01-01,yes
tied,2025-01-01,no
undated_blank,2025-02-01,yes
undated_no,2025-02-01,yes
undated_yes,2025-02-01,no
yes_in_future,2025-01-01,no
yes_in_future,2099-01-01,yes
""",
    )
    data.put("users/crm.csv", "user_id,opt_in\nundated_blank,\nundated_no,no\nundated_yes,yes\nz,yes\n")
    january, february = datetime(2025, 1, 1), datetime(2025, 2, 1)
    assert data.rows("users", "user_id", "consent", "consent_at") == [
        ("came_back", True, february),
        ("left", False, february),
        ("silent_later", True, january),
        ("tied", False, january),
        ("undated_blank", True, february),
        ("undated_no", False, None),
        ("undated_yes", False, february),
        ("yes_in_future", False, january),
        ("z", True, None),
    ]


def test_an_objection_is_lifted_only_in_its_own_column(data):
    data.put(
        "users/sale.csv",
        "user_id,valid_from,do_not_sell\na,2025-01-01,yes\nb,2025-01-01,yes\na,2025-02-01,no\n",
    )
    data.put("users/contact.csv", "user_id,valid_from,do_not_contact\nb,2025-03-01,no\n")
    assert listed(data) == ["a", "c", "unlisted"]
