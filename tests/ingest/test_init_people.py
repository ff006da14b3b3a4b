"""`init` supplies the links between a person's ids, and finds those who said no."""

import json
import zipfile

import pytest

from conv_assets.ingest import check_input, init_settings
from conv_assets.project.basics.errors import InputError

ORDERS = """\
order_id,customer_id,email,phone,order_date,sku,amount
1,c1,ann@example.com,+14155550101,2025-03-01 10:00,K1,20.00
2,c2,bo@example.com,,2025-03-02 10:00,K1,20.00
3,0,guest@example.com,,2025-03-03 10:00,K1,20.00
4,,,+14155550104,2025-03-04 10:00,K1,20.00
"""


@pytest.fixture
def shop(data):
    data.put("orders.csv", ORDERS)
    data.put("campaigns.csv", "campaign_id,goal_item\nkettle,K1\n")
    return data


def test_guests_and_buyers_with_only_a_phone_are_kept_with_their_contacts(shop):
    init_settings(shop.project)
    people = [
        ("+14155550104", None, "+14155550104"),
        ("c1", "ann@example.com", "+14155550101"),
        ("c2", "bo@example.com", None),
        ("guest@example.com", "guest@example.com", None),
    ]
    assert shop.rows("activity", "user_id") == [person[:1] for person in people]
    assert shop.rows("users", "user_id", "email", "phone") == people


def test_the_contacts_of_the_shop_and_of_a_recipient_name_no_buyer(data):
    rows = "".join(
        f"{n},2025-03-0{n},shop@example.com,u{n}@example.com,+1415555010{n},+14155550199,20.00\n"
        for n in range(1, 6)
    )
    data.put("sales.csv", f"Order,Date,Account Email,Payer,Billing Tel,Shipping Phone,Total\n{rows}")
    init_settings(data.project)
    assert data.rows("users", "user_id", "phone") == [
        (f"u{n}@example.com", f"+1415555010{n}") for n in range(1, 6)
    ]


@pytest.mark.parametrize("cookie", ["anonymousId", "Cookie ID", "visitor_id", "client_id"])
def test_a_cookie_is_mapped_beside_the_customer_id(data, cookie):
    rows = "a1,,2025-03-01 10:00,view\na1,c1,2025-03-01 11:00,buy\na2,c1,2025-03-02 10:00,view\n"
    data.put("web.csv", f"{cookie},Customer ID,Time,Event\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "user_id", "anonymous_id") == [("a1", "a1"), ("c1", "a1"), ("c1", "a2")]


def test_an_id_that_many_customers_share_is_no_cookie(data):
    rows = "".join(f"tenant1,c{n},2025-03-0{n} 10:00,view\n" for n in range(1, 6))
    data.put("web.csv", f"client_id,user_id,time,event\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "user_id", "anonymous_id") == [(f"c{n}", None) for n in range(1, 6)]


@pytest.mark.parametrize(
    ("name", "content", "time"),
    [
        ("logins.csv", "cookie_id,customer_id,seen_at\nx1,c1,2025-03-01\n,c2,2025-03-01\n", "2025-03-01"),
        ("merged.csv", "old_customer_id,customer_id\nx1,c1\n", None),
        ("id_map.csv", "crm,web\nc1,x1\n", None),
        ("device_links.csv", "device_id,user_id,date\nx1,c1,13/03/2025\n", "2025-03-13"),
        ("customers.csv", "customer_id,email,cookie\nc1,ann@example.com,x1\nc2,bo@example.com,\n", None),
        ("identities.csv", "user_id,other_id\nc1,x1\n", None),
    ],
)
def test_pairs_of_ids_become_identities(data, name, content, time):
    data.put(name, content)
    assert "activity" not in init_settings(data.project).splitlines()[0]
    assert data.rows("identities") == [("c1", "x1", f"{time}T00:00:00" if time else "NaT")]


MAILCHIMP = '"Email Address","First Name",OPTIN_TIME,{},LEID\nbo@example.com,Bo,2024-01-01,2025-01-01,17\n'


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("unsubscribes.csv", "email\nbo@example.com\n", ["bo@example.com"]),
        ("unsubscribed_members_export_1f.csv", MAILCHIMP.format("UNSUB_TIME"), ["bo@example.com"]),
        ("cleaned_members_export_1f.csv", MAILCHIMP.format("CLEAN_TIME"), ["bo@example.com"]),
        ("opt_outs_mailchimp.csv", MAILCHIMP.format("UNSUB_TIME"), ["bo@example.com"]),
        ("export.csv", MAILCHIMP.format("UNSUB_TIME"), ["bo@example.com"]),
        ("Suppressions.csv", "Klaviyo ID,Email,Reason\n01H,bo@example.com,Bounce\n", ["bo@example.com"]),
        ("do not call.csv", "Mobile No\n+14155550104\n", ["+14155550104"]),
        ("blocklist.txt", "ann@example.com\nbo@example.com\n", ["ann@example.com", "bo@example.com"]),
        ("blocklist.txt", "ann\nbo\n", ["ann", "bo"]),
        ("unsubscribed.csv", "Recipient\nbo@example.com\n", ["bo@example.com"]),
        (
            "suppressed.csv",
            "Contact ID,E-mail,Phone\n901,bo@example.com,\n,,+14155550104\n",
            ["+14155550104", "901", "bo@example.com"],
        ),
    ],
)
def test_those_who_left_become_opt_outs_under_every_id(shop, name, content, ids):
    shop.put(name, content)
    assert f"{name}: opt_outs" in init_settings(shop.project)
    shop.ingest("opt_outs")
    assert shop.stored("opt_outs") == [(person,) for person in ids]


def test_a_file_that_was_merely_cleaned_holds_no_opt_outs(data):
    data.put("customers_cleaned.csv", "email,country\nbo@example.com,DE\n")
    data.put("cleaned_orders.csv", ORDERS)
    init_settings(data.project)
    assert data.rows("opt_outs") == []
    assert len(data.rows("activity")) == 4


def test_a_folder_of_subscribed_and_unsubscribed_members_is_split(shop):
    shop.put("audience/subscribed_members_export_a.csv", "Email Address\nann@example.com\n")
    shop.put("audience/unsubscribed_members_export_a.csv", "Email Address\nbo@example.com\n")
    init_settings(shop.project)
    assert shop.rows("opt_outs") == [("bo@example.com",)]


def test_an_archive_of_different_files_must_be_unpacked(shop):
    with zipfile.ZipFile(shop.put("audience.zip", ""), "w") as archive:
        archive.writestr("subscribed.csv", "Email Address\nann@example.com\n")
        archive.writestr("unsubscribed.csv", MAILCHIMP.format("UNSUB_TIME"))
    assert "audience.zip: left out. It holds files with different columns" in init_settings(shop.project)


def put_archive(data, name, *members):
    with zipfile.ZipFile(data.put(name, ""), "w") as archive:
        for number, member in enumerate(members):
            archive.writestr(member, f"user_id,email\nc{number},c{number}@example.com\n")


def file_finding(data):
    findings = check_input(data.project).findings
    return next(finding for finding in findings if finding.name == "all_files_are_read")


@pytest.mark.parametrize("name", ["audience.zip", "users.zip", "users/export"])
def test_an_archive_with_one_header_does_not_hide_the_unsubscribed(shop, name):
    put_archive(shop, name, "lists/subscribed.csv", "lists/unsubscribed.csv")
    assert "lists/unsubscribed.csv may list people who said no" in init_settings(shop.project)
    finding = file_finding(shop)
    assert (finding.passed, finding.severity) == (False, "error")
    assert f"{name}/lists/unsubscribed.csv may list people who said no" in finding.message


def test_an_archive_that_is_named_for_the_unsubscribed_is_read_as_opt_outs(shop):
    put_archive(shop, "unsubscribed.zip", "unsubscribed_1.csv", "unsubscribed_2.csv")
    assert "unsubscribed.zip: opt_outs" in init_settings(shop.project)
    assert file_finding(shop).passed


@pytest.mark.parametrize(
    ("name", "column", "yes", "no"),
    [
        ("history.csv", "marketing_consent", "true", "false"),
        ("log.csv", "do_not_contact", "no", "yes"),
        ("newsletter.csv", "event", "subscribe", "unsubscribe"),
        ("list_events.csv", "Metric", "Subscribed to List", "Unsubscribed from List"),
        ("changes.csv", "status", "opted_in", "opted_out"),
        ("consent_log.csv", "action", "granted", "withdrawn"),
        ("subscribes_and_unsubscribes.csv", "type", "subscribed", "unsubscribed"),
    ],
)
def test_a_log_of_consent_states_consent_and_is_no_activity(shop, name, column, yes, no):
    statements = [("c1", "01", no), ("c1", "05", yes), ("c2", "05", no), ("c2", "01", yes)]
    rows = "".join(f"{user},2025-02-{day} 09:00,{answer}\n" for user, day, answer in statements)
    shop.put(name, f"customer_id,timestamp,{column}\n{rows}")
    assert f"{name}: users" in init_settings(shop.project)
    consent = dict(shop.rows("users", "user_id", "consent"))
    assert consent["c1"] is not False
    assert consent["c2"] is False
    assert len(shop.rows("activity")) == 4
    assert check_input(shop.project).passed


def test_a_yes_to_one_purpose_does_not_lift_a_no_to_another(shop):
    rows = "c1,2025-02-01,ads,no\nc1,2025-02-05,sms,yes\nc2,2025-02-05,ads,yes\n"
    shop.put("consents.csv", f"customer_id,date,purpose,consent\n{rows}")
    assert 'several values of "purpose"' in init_settings(shop.project)
    consent = dict(shop.rows("users", "user_id", "consent"))
    assert (consent["c1"], consent["c2"]) == (False, True)


def test_an_unsubscribe_among_other_events_refuses_and_leaves_the_rest_listed(data):
    events = [
        ("p1", "Viewed Product"),
        ("p2", "Viewed Product"),
        ("p2", "Unsubscribed"),
        ("p3", "Placed Order"),
    ]
    rows = "".join(
        f"{user},2025-03-0{day},{event},K1,{user}@example.com\n"
        for day, (user, event) in enumerate(events, 1)
    )
    data.put("events.csv", f"person_id,timestamp,type,sku,email\n{rows}")
    data.put("products.csv", "sku\nK1\n")
    init_settings(data.project)
    assert data.rows("users", "user_id", "consent") == [("p1", None), ("p2", False), ("p3", None)]
    data.ingest("activity")
    data.ingest("campaigns")
    assert data.rows("ad_events", "user_id") == [("p3",)]
    assert check_input(data.project).passed


def test_a_column_of_consent_that_is_still_blank_stops_the_run_once_it_is_filled(data):
    header = "id,Customer Email,Created,Amount,Promotional Consent,Terms of Service Consent\n"
    data.put("payments/1.csv", f"{header}1,ann@example.com,2025-03-01,20.00,,accepted\n")
    init_settings(data.project)
    assert len(data.rows("users")) == 1
    rows = "2,bo@example.com,2025-03-02,20.00,opt_out,accepted\n3,cy@example.com,2025-03-02,20.00,opt_in,accepted\n"
    data.put("payments/2.csv", header + rows)
    with pytest.raises(InputError, match="promotional_consent may state consent"):
        data.ingest("users")


def test_nested_profiles_keep_their_consent(shop):
    def profile(email, consent):
        subscriptions = {"email": {"marketing": {"consent": consent}}}
        return json.dumps({"id": email[:2], "attributes": {"email": email, "subscriptions": subscriptions}})

    shop.put(
        "profiles.jsonl",
        f"{profile('ann@example.com', 'SUBSCRIBED')}\n{profile('bo@example.com', 'UNSUBSCRIBED')}\n",
    )
    init_settings(shop.project)
    consent = dict(shop.rows("users", "user_id", "consent"))
    assert (consent["ann@example.com"], consent["bo@example.com"]) == (True, False)


@pytest.mark.parametrize(("ids", "expected"), [(("c1", "c2"), "c1"), (("c2", "c1"), "ann@example.com")])
def test_a_bare_id_names_the_customer_only_if_the_orders_agree(shop, ids, expected):
    rows = f"{ids[0]},ann@example.com,2024-01-01,41\n{ids[1]},bo@example.com,2024-01-02,52\n"
    shop.put("crm.csv", f"id,email,created_at,age\n{rows}")
    init_settings(shop.project)
    assert (expected, "41") in shop.rows("users", "user_id", "age")
