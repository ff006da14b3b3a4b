"""Audiences, uploads, refusals and attribution go by person."""

import hashlib

import pandas as pd
import pytest

from conv_assets import ingest, publishing
from conv_assets.audiences.files import restore_list
from conv_assets.publishing import History


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_person_is_listed_once_under_their_customer_id(shop):
    shop.week(
        0,
        [
            (None, "c1"),
            ("ann", "c1"),
            (None, "c2"),
            "Bob@shop.example",
            "bob@shop.example",
            "c3",
            "77",
            "cy@shop.example",
            (None, "c4"),
            "dee",
        ],
    )
    shop.put("identities", "user_id other_id", [("ann", "c2")])
    shop.put(
        "users",
        "user_id email",
        [
            ("c3", "cy@shop.example"),
            ("77", "CY@shop.example"),
            ("c4", "d@shop.example"),
            ("dee", "d@shop.example"),
        ],
    )
    assert sorted(shop.run()) == ["77", "ann", "bob@shop.example", "dee"]


def test_a_conversion_under_one_id_bars_the_others_even_when_it_has_aged_out_with_the_link(shop):
    shop.week(0, [("ann", "c1"), "bob"], conversions=["ann"])
    assert list(shop.run()) == ["bob"]
    for log in ("activity", "ad_events"):
        (shop.data / f"input/{log}/0.csv").unlink()
    shop.week(1, [(None, "c1"), "bob"])
    assert list(shop.run()) == ["bob"]


def test_two_customers_on_one_device_are_both_listed_until_either_says_no(shop):
    shop.week(0, [("ann", "tablet"), ("bob", "tablet"), "cy", "dee"])
    device = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
    shop.put(
        "users",
        "user_id email device_id",
        [("cy", "c@shop.example", device), ("dee", "d@shop.example", device)],
    )
    assert sorted(shop.run()) == ["ann", "bob", "cy", "dee"]
    summary = ingest.check_input(shop.project).people
    assert (summary.ids, summary.people) == (6, 5)
    assert "bob and tablet" in summary.refused_links[0] and "cy and dee" in summary.refused_links[0]

    shop.put("opt_outs", "user_id", ["bob", "dee"])
    publishing.withdraw_opt_outs(shop.project)
    assert shop.groups() == {}


def test_an_upload_has_every_contact_and_id_and_a_withdrawal_removes_them_all(shop):
    shop.set('destinations = ["google", "xandr"]')
    shop.week(0, [("1", "11"), ("1", "12"), "2"])
    shop.put(
        "users",
        "user_id email",
        [
            ("1", "a@shop.example"),
            ("1", "work@shop.example"),
            ("12", "old@shop.example"),
            ("2", "b@shop.example"),
        ],
    )
    shop.run()
    assert set(shop.lines("google.csv")[1:]) == {
        f"{digest(f'{name}@shop.example')}," for name in ("a", "work", "old", "b")
    }
    assert {line.partition(",")[0] for line in shop.lines("xandr.txt")} == {"1", "11", "12", "2", "somebody"}
    assert (
        History.read(shop.project).in_service.artifacts["audience/boots"].meta["uploads"]["google"]["users"]
        == 2
    )

    shop.put("opt_outs", "user_id", ["2"])
    publishing.withdraw_opt_outs(shop.project)
    assert len(shop.lines("google.csv")[1:]) == 3
    shop.put("opt_outs", "user_id", ["WORK@shop.example"])
    publishing.withdraw_opt_outs(shop.project)
    assert shop.lines("google.csv")[1:] == []
    assert {line.partition(",")[0] for line in shop.lines("xandr.txt") if line.endswith(":-1")} == {
        "1",
        "11",
        "12",
        "2",
    }


def test_a_cookie_is_withdrawn_when_its_owner_signs_in_and_opts_out_between_runs(shop):
    shop.week(0, [(None, "c1"), ("bob", "c2")])
    assert sorted(shop.run()) == ["bob", "c1"]
    shop.week(1, [("ann", "c1")])
    shop.put("opt_outs", "user_id", ["ann"])
    publishing.withdraw_opt_outs(shop.project)
    assert list(shop.groups()) == ["bob"]


@pytest.mark.parametrize(
    ("column", "held", "listed"),
    [("email", "heavy@shop.example", "Heavy@shop.example"), ("phone", "+14155550100", "+1 (415) 555-0100")],
)
def test_an_opt_out_by_contact_reaches_all_its_holders_however_many(shop, column, held, listed):
    holders = [f"id{number}" for number in range(60)]
    shop.week(0, [*holders, "ann"])
    shop.put("users", f"user_id {column}", [(holder, held) for holder in holders])
    shop.put("opt_outs", "user_id", [listed])
    assert list(shop.run()) == ["ann"]


def test_consent_is_decided_for_the_person(shop):
    shop.week(0, [("yes", "c1"), ("no", "c2"), ("changed", "c3"), "silent"])
    statements = [
        ("c1", "yes", ""),
        ("no", "yes", "2025-02-01"),
        ("c2", "no", ""),
        ("changed", "no", "2025-01-01"),
        ("c3", "yes", "2025-02-01"),
    ]
    shop.put("users", "user_id consent valid_from", statements)
    assert sorted(shop.run()) == ["changed", "yes"]


def test_audience_only_reads_the_columns_of_any_id(shop):
    shop.set('only = "country = DE"')
    shop.week(0, [("ann", "c1"), ("bob", "c2")])
    shop.put("users", "user_id country", [("c1", "DE"), ("c2", "DE"), ("bob", "FR")])
    assert list(shop.run()) == ["ann"]


def test_a_conversion_goes_to_the_ad_that_another_id_of_the_person_saw(shop):
    shop.week(0, [("ann", "c1")])
    events = [
        ("", "c1", "2025-03-08 10:00", "click", "tents", "us"),
        ("bob", "", "2025-03-08 11:00", "click", "boots", "us"),
        ("ann", "", "2025-03-09 10:00", "conversion", "", "us"),
    ]
    shop.put("ad_events/0", "user_id anonymous_id timestamp event campaign_id advertiser_id", events)
    assert [
        (counts.campaign_id, counts.conversions) for counts in ingest.check_input(shop.project).campaigns
    ] == [("boots", 0), ("tents", 1)]


def test_links_that_all_bear_the_time_of_their_export_are_an_error(shop):
    shop.week(0, ["ann", "c1"])
    shop.put("identities", "user_id other_id timestamp", [("ann", "c1", "2025-04-01")])
    [finding] = [
        finding
        for finding in ingest.check_input(shop.project).findings
        if not finding.passed and finding.severity == "error"
    ]
    assert finding.name == "links_are_usable" and "time of the export" in finding.message


def test_an_id_that_looks_like_a_formula_is_text_in_csv_and_exact_in_parquet(shop):
    ids = ["=1+1@shop.example", "+2+3@shop.example", "@x", "'=quoted", "-12", "+14155550100", "plain"]
    shop.week(0, ids)
    assert sorted(shop.run()) == sorted(ids)
    written = pd.read_csv(shop.data / "output/audiences/boots/audience.csv", dtype=str)["user_id"]
    assert set(written) == {*(f"'{user_id}" for user_id in ids[:4]), *ids[4:], "somebody"}

    audience = History.read(shop.project).in_service.artifacts["audience/boots"]
    restore_list(audience, "rows.parquet")
    assert set(audience.folder.read_frame("rows.parquet")["user_id"]) == {*ids, "somebody"}
