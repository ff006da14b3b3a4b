"""`init` guesses sources that read the files right."""

import tomllib

import pytest

from conv_assets.ingest import check_input, init_settings
from conv_assets.project.basics.errors import InputError

ORDERS = """\
InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
536365,85123A,"HEART, WHITE",6,12/1/2010 8:26,2.55,17850.0,United Kingdom
536366,22633,GIFT £20,2,12/13/2010 9:00,1.5,13047.0,France
C536379,85123A,"HEART, WHITE",-1,12/14/2010 9:41,2.55,13047.0,France
536380,85123A,"HEART, WHITE",1,12/14/2010 9:50,2.55,,France
"""


@pytest.mark.parametrize(
    ("name", "products"),
    [
        ("products.csv", "StockCode,Description,Price\n85123A,Heart,2.55\n"),
        ("campaigns.csv", "campaign_id,goal_item\n85123A,85123A\n"),
        ("products.txt", "85123A\n"),
    ],
)
def test_orders_and_a_list_of_products_are_enough(data, name, products):
    data.put("Online Retail.csv", ORDERS.encode("cp1252"))
    data.put(name, products)
    init_settings(data.project)
    assert data.rows("activity", "user_id", "timestamp", "kind", "text", "value") == [
        ("13047", "2010-12-13T09:00:00", "purchase", "GIFT £20", 3),
        ("17850", "2010-12-01T08:26:00", "purchase", "HEART, WHITE", 15.3),
    ]
    assert data.rows("ad_events", "user_id", "campaign_id") == [("17850", "85123A")]


def test_ad_logs_consent_and_open_questions(data):
    for day in ("01", "02"):
        rows = f"Cookie;Time;Campaign;Action\na;{day}/03/2025 10:00;c;Impression\n"
        rows += f'a;{day}/03/2025 11:00;c;"Sale ""x"""\n'
        data.put(f"server_2025-03-{day}.csv", rows)
    data.put(
        "orders/1.csv",
        "Customer;Date;SKU;Amount;Accepts Marketing\na;2025-03-01;x;1,50;no\nb;2025-03-01;x;1.200;yes\n",
    )
    data.put("creatives.csv", "campaign_id,creative_id\nc,1\n")
    data.put("notes.csv", "what,why\nthis,that\n")
    said = init_settings(data.project)
    assert "notes.csv: left out" in said
    assert "creatives.csv: read as creatives, as it is" in said
    text = (data.path / "settings.toml").read_text()
    assert 'Uncertain: The dates in "Time" do not tell their order' in said
    data.settings(f'[ingest]\ndate_order = "dmy"\n{text}')
    assert data.rows("ad_events", "event") == [("conversion",)] * 2 + [("view",)] * 2
    assert data.rows("activity", "value") == [(1.5,), (1200,)]
    assert data.rows("users", "user_id", "consent") == [("a", False), ("b", True)]


def test_consent_in_a_file_of_orders_is_not_passed_over(data):
    data.put("activity.csv", "user_id,timestamp,Accepts Marketing\na,2025-01-01,no\n")
    data.put("campaigns.csv", "campaign_id,goal_kind\nc,*\n")
    report = check_input(data.project)
    assert ([f.name for f in report.findings if not f.passed], report.passed) == (["consent_is_read"], False)


def test_settings_in_force_are_left_alone(data):
    with pytest.raises(InputError, match="holds no data file"):
        init_settings(data.project)
    data.settings("[audience]\nshare = 0.1\n")
    data.put("orders_export.csv", "Name,Email,Financial Status,Lineitem name\n#1,a@x.example,paid,Tent\n")
    assert "No file names a campaign" in init_settings(data.project)
    assert (data.path / "settings.toml").read_text() == "[audience]\nshare = 0.1\n"
    suggested = tomllib.loads((data.path / "settings.suggested.toml").read_text())
    assert suggested == {"ingest": {"sources": [{"files": "orders_export.csv", "preset": "shopify"}]}}


def test_files_in_our_schema_need_no_source(data):
    data.put("activity/views.csv", "user_id,timestamp,kind,url\nu1,2025-03-01,view,https://a.example\n")
    data.put("activity/sales.csv", "user_id,timestamp,item_id,value\nu1,2025-03-01,K1,5\n")
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\nu1,2025-03-01,click,c\n")
    data.put("campaigns.csv", "campaign_id,end_date,owner_email\nc,2025-06-01,me@example.com\n")
    data.put("users.csv", "user_id,email,age,consent,valid_from\nu1,a@example.com,30,yes,2025-01-01\n")
    data.put("opt_outs.csv", "user_id\nu3\n")
    assert init_settings(data.project).count("as it is") == 5
    assert tomllib.loads((data.path / "settings.toml").read_text()) == {}


def test_a_series_is_mapped_by_the_columns_that_all_its_files_have(data):
    data.put("orders_2024.csv", "order_id,customer_id,date,amount\n1,c1,2024-03-01,5.00\n")
    data.put("orders_2025.csv", "order_id,customer_id,date,amount,sku\n2,c2,2025-03-01,7.00,K1\n")
    assert "orders_*.csv: activity" in init_settings(data.project)
    assert data.rows("activity", "user_id", "value") == [("c1", 5), ("c2", 7)]


def test_a_folder_of_different_exports_gets_a_source_for_each(data):
    data.put("export/orders.csv", "order_id,customer_id,date\n1,c1,2025-03-01\n")
    data.put("export/customers.csv", "customer_id,age\nc1,40\n")
    data.put("opt_outs/by_hand.csv", "user_id\nc3\n")
    data.put("opt_outs/mailchimp.csv", "Email Address,UNSUB_TIME\na@example.com,2025-01-01\n")
    init_settings(data.project)
    assert data.rows("activity", "user_id") == [("c1",)]
    assert data.rows("users", "user_id", "age") == [("c1", "40")]
    assert data.rows("opt_outs") == [("a@example.com",), ("c3",)]


def test_stray_rows_and_a_till_do_not_spoil_the_contacts(data):
    rows = "".join(f"{n},c{n},u{n}@example.com,2025-03-01,5.00,7\n" for n in range(1, 60))
    stray = "60,c60,u60@example.com,soon,5.00,7\nTotal,,,,300.00,\n"
    data.put("orders.csv", f"order_id,customer_id,email,date,amount,Device ID\n{rows}{stray}")
    init_settings(data.project)
    assert len(data.rows("activity")) == 59
    assert data.rows("users", "device_id") == [(None,)] * 60
