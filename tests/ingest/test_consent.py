"""Consent, under our name and under those of shops and CRMs."""

import pandas as pd
import pytest

from conv_assets import tables
from conv_assets.audiences import build_opt_outs
from conv_assets.audiences.refusals import Refusals
from conv_assets.basics.errors import InputError
from conv_assets.ingest import check_input

EVERYONE = ["a", "b", "c", "unlisted"]


def listed(data):
    data.ingest("users")
    build_opt_outs(data.project)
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
        ("option", ("yes", "no", ""), EVERYONE),
    ],
)
def test_a_plain_column_is_honoured_and_is_no_demographic(data, column, cells, expected):
    data.put(
        "users.csv", f"user_id,{column}\n" + "".join(f"{u},{c}\n" for u, c in zip("abc", cells, strict=True))
    )
    assert listed(data) == expected
    assert tables.states_consent(data.project) == (expected != EVERYONE)
    extra = set(tables.read_small(data.project, "users")) - {*tables.SCHEMAS["users"].names, "consent"}
    assert extra == ({column} if expected == EVERYONE else set())


@pytest.mark.parametrize(
    "column", ["accepts_sms_marketing", "HasOptedOutOfEmail", "newsletter", "consent_date", "status"]
)
def test_a_doubtful_column_stops_the_run_until_a_setting_settles_it(data, column):
    data.put("users.csv", f"user_id,{column}\na,subscribed\nb,unsubscribed\nc,\n")
    with pytest.raises(InputError, match=rf"users\.csv.*consent = . {column.lower()} = "):
        data.ingest("users")
    for role, expected in {"grants": ["a"], "refuses": ["c", "unlisted"], "ignore": EVERYONE}.items():
        data.settings(f'[ingest]\nconsent = {{ {column} = "{role}" }}')
        assert listed(data) == expected
        assert column.lower() not in tables.read_small(data.project, "users")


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
