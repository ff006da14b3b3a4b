"""Where a vendor's documents say more than the plain feed shows."""

import io
import json

import fastavro
import pytest

from conv_assets.ingest.formats import delimited
from conv_assets.ingest.sources import passed_over

TIME = 1736935200


def use(data, preset, more=""):
    data.settings(f'[[ingest.sources]]\nfiles = "feed"\npreset = "{preset}"\n{more}')


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_xandr_integer_events_line_items_and_manifests(data):
    flags = ("is_imp", "is_click", "post_click_conv", "post_view_conv")
    longs = ("date_time", "user_id_64", "event_type", "campaign_id", "line_item_id", *flags)
    fields = [{"name": name, "type": "long", "default": 0} for name in longs] + [
        {"name": "country", "type": "string"}
    ]
    for made, state, users in (("120000", "", [1]), ("130000", "", [2]), ("140000", "-failed", [3])):
        records = [
            {
                "date_time": TIME + k,
                "user_id_64": user,
                "event_type": k,
                "line_item_id": 5,
                "country": "DE",
                flag: 1,
            }
            for user in users
            for k, flag in enumerate((*flags, "a video event"))
        ]
        fastavro.writer(file := io.BytesIO(), {"type": "record", "name": "row", "fields": fields}, records)
        data.put(f"feed/standard_feed/2025/01/15/10/20250115{made}/part-0", file.getvalue())
        data.put(f"manifests/standard_feed-998-2025011510-20250115{made}.json{state}", "{}")
    use(data, "xandr")
    events = ("click", "conversion", "conversion", "view")
    assert data.rows("ad_events", "user_id", "event", "campaign_id", "country") == [
        ("2", e, "5", "DE") for e in events
    ]
    assert data.rows("activity", "user_id") == [("2",)]
    assert [name for name, why in passed_over(data.project).items() if why.may_lose_rows] == [
        "feed/standard_feed/2025/01/15/10/20250115140000/part-0"
    ]


def test_ga4_properties_user_tables_and_shards(data):
    tables = ["1/events_20250115", "1/events_intraday_20250115", "2/events_intraday_20250115"]
    for table in tables:
        event = {"user_pseudo_id": table, "event_timestamp": TIME * 10**6, "event_name": "purchase"}
        items = [{"item_id": "a", "item_revenue": 2}, {"item_id": "b", "item_revenue": 3}]
        data.put(f"feed/analytics_{table}/000000000000", lines(event | {"items": items}))
    for table in ("users_20250115", "pseudonymous_users_20250115"):
        data.put(f"feed/analytics_1/{table}.json", lines({"pseudo_user_id": "x"}))
    use(data, "ga4")
    rows = data.rows("activity", "user_id", "item_id", "value")
    assert rows == [(table, *item) for table in tables[::2] for item in (("a", 2), ("b", 3))]
    assert not any(why.may_lose_rows for why in passed_over(data.project).values())


def test_ga4_counts_an_auto_tagged_click_once_and_not_the_sessions_later_pages(data):
    def page(user, address="", campaign="77", name="page_view", **collected):
        location = {"key": "page_location", "value": {"string_value": f"https://shop.example/{address}"}}
        return {
            **{"user_pseudo_id": user, "event_timestamp": TIME * 10**6, "event_name": name, "stream_id": "5"},
            **{"event_params": [location], "collected_traffic_source": collected},
            "session_traffic_source_last_click": {"google_ads_campaign": {"campaign_id": campaign}},
        }

    pages = [
        page("desktop", "?gclid=Cj0", gclid="Cj0"),
        page("redacted", gclid="Cj1"),
        page("ios", "?size=9&gbraid=0AA"),
        page("both", "?gclid=Cj2&utm_id=11", gclid="Cj2", manual_campaign_id="11"),
        page("later page", "basket"),
        page("scroller", "?gclid=Cj3", name="scroll", gclid="Cj3"),
        page("unlinked", "?gclid=Cj4", campaign="(not set)", gclid="Cj4"),
    ]
    data.put("feed/events_20250115.json", lines(*pages))
    use(data, "ga4", 'tables = ["ad_events"]\nconversions = ["purchase"]')
    assert data.rows("ad_events", "user_id", "event", "campaign_id") == [
        ("both", "click", "11"),
        *((user, "click", "77") for user in ("desktop", "ios", "redacted")),
    ]
    assert "duplicate" not in data.facts("ad_events").dropped


@pytest.mark.parametrize("version", ["1", "1_0_2"])
def test_snowplow_ecommerce_actions(data, version):
    vendor = "com_snowplowanalytics_snowplow_ecommerce"

    def event(action, transaction=()):
        return {
            **{
                "app_id": "shop",
                "event_id": action,
                "domain_userid": "u",
                "derived_tstamp": "2025-01-15 10:00:00",
            },
            **{"event": "unstruct", "event_name": "snowplow_ecommerce_action"},
            f"unstruct_event_{vendor}_snowplow_ecommerce_action_{version}": json.dumps({"type": action}),
            f"contexts_{vendor}_product_{version}": [
                {"id": "a", "price": 2, "quantity": 3},
                {"id": "b", "price": 1},
            ],
            f"contexts_{vendor}_transaction_{version}": transaction,
        }

    data.put("feed/events.json", lines(event("product_view"), event("transaction", [{"revenue": 7}])))
    data.put("campaigns.csv", "campaign_id,advertiser_id\nc,shop\n")
    use(data, "snowplow", 'tables = ["activity", "ad_events"]\nconversions = ["transaction"]')
    assert data.rows("ad_events", "event", "value") == [("conversion", 7)]
    assert data.rows("activity", "kind", "item_id", "value") == [
        ("product_view", "a", None),
        ("product_view", "b", None),
        ("transaction", "a", 6),
        ("transaction", "b", 1),
    ]


def test_shopify_orders(data, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 3)
    head = "Name,Email,Financial Status,Accepts Marketing,Created at,Lineitem quantity,Lineitem name,Lineitem price"
    day = "2025-01-15 11:00:00 +0100"
    data.put(
        "feed/orders_export_1.csv",
        f"""{head},Lineitem sku,Billing Name,Billing Country,Cancelled at
#1,Ann@x.example,paid,yes,{day},2,Tent,10.00,T1,Ann Lee,DE,
#1,Ann@x.example,,,{day},1,Peg,0.50,,,,
#2,bob@x.example,paid,no,{day},1,Tent,10.00,T1,Bob Ng,AT,{day}
#2,bob@x.example,,,{day},1,Rope,3.00,R1,,,
#3,ann@x.example,refunded,yes,{day},1,Lamp,5.00,L1,Ann Lee,DE,
#3,,,,,1,Rope,3.00,R1,,,
#4,,paid,no,{day},1,Tent,10.00,T1,,,
""",
    )
    use(data, "shopify")
    assert data.rows("activity", "user_id", "timestamp", "item_id", "value") == [
        ("ann@x.example", "2025-01-15T10:00:00", "Peg", 0.5),
        ("ann@x.example", "2025-01-15T10:00:00", "T1", 20),
    ]
    assert data.rows("users", "user_id", "country", "consent") == [
        ("ann@x.example", "DE", True),
        ("bob@x.example", "AT", False),
    ]


@pytest.mark.parametrize("preset", ["segment", "rudderstack"])
def test_segment_tables(data, preset):
    common = {"anonymous_id": "anon", "user_id": "u", "timestamp": "2025-01-15 10:00:00"}
    order = common | {"id": "2", "event": "order_completed", "context_page_title": "Checkout"}
    products = [
        {"product_id": "a", "name": "Tent", "price": 5, "quantity": 2},
        {"sku": "b", "name": "Peg", "price": 1},
    ]
    data.put(
        "feed/pages.json",
        lines(
            common | {"id": "1", "user_id": None, "title": "Home"},
            common | {"id": "3", "context_campaign_name": "c"},
        ),
    )
    data.put("feed/tracks.json", lines(order))
    data.put("feed/order_completed.json", lines(order | {"products": json.dumps(products), "revenue": 11}))
    data.put("feed/identifies.json", lines(common | {"id": "4", "email": "u@x.example"}))
    use(data, preset, 'tables = ["activity", "ad_events", "users"]\nconversions = ["order_completed"]')
    assert data.rows("activity", "user_id", "kind", "item_id", "text", "value") == [
        ("anon", "page_view", None, "Home", None),
        ("u", "order_completed", "a", "Tent", 10),
        ("u", "order_completed", "b", "Peg", 1),
        ("u", "page_view", None, None, None),
    ]
    assert data.rows("ad_events", "event", "campaign_id", "value") == [
        ("click", "c", None),
        ("conversion", "c", 11),
    ]
    assert data.rows("users", "user_id", "email") == [("u", "u@x.example")]


@pytest.mark.parametrize("tables", ["", 'tables = ["activity"]'])
def test_segment_links_ids_from_identifies_and_aliases(data, tables):
    at = "2025-01-15T10:00:00"
    data.put("feed/pages.csv", f"id,anonymous_id,user_id,timestamp\n1,a,,{at}\n2,b,u,{at}\n")
    use(data, "segment", tables)
    assert data.rows("activity", "user_id", "anonymous_id") == [("a", "a"), ("u", "b")]
    assert data.rows("identities") == []

    traits_only = "".join(f"t{n},c{n},,{at}\n" for n in range(30))
    data.put("feed/identifies.csv", f"id,anonymous_id,user_id,timestamp\n3,a,u,{at}\n{traits_only}")
    data.put("feed/server/identifies.csv", f"id,user_id,timestamp\n4,v,{at}\n")
    data.put("feed/aliases.csv", f"id,previous_id,user_id,timestamp\n5,old,u,{at}\n")
    assert data.rows("identities") == [("u", "a", at), ("u", "old", at)]


@pytest.mark.parametrize(
    ("preset", "header", "time"),
    [
        ("ga4", "user_id,user_pseudo_id,event_timestamp", TIME * 10**6),
        ("snowplow", "user_id,domain_userid,derived_tstamp", "2025-01-15 10:00:00"),
    ],
)
def test_a_signed_in_user_keeps_the_cookie_beside_the_id(data, preset, header, time):
    data.put("feed/events.csv", f"{header}\n,12.34,{time}\nann,12.34,{time}\n")
    use(data, preset)
    assert data.rows("activity", "user_id", "anonymous_id") == [("12.34", "12.34"), ("ann", "12.34")]


def test_a_purchase_that_a_page_sends_twice_counts_once(data):
    purchase = {
        "user_pseudo_id": "u",
        "event_name": "purchase",
        "items": [{"item_id": "a", "item_revenue": 2}],
    }
    events = [
        purchase | {"event_timestamp": (TIME + second) * 10**6, "ecommerce": {"transaction_id": order}}
        for second, order in enumerate(["T1", "T1", "T2", "(not set)", "(not set)"])
    ]
    data.put("feed/events_20250115.json", lines(*events))
    use(data, "ga4")
    assert data.rows("activity", "order_id") == [("T1",), ("T2",), (None,), (None,)]


def test_segment_counts_an_order_once_that_is_also_in_tracks(data):
    event = {"id": "1", "user_id": "u", "timestamp": "2025-01-15 10:00:00", "event": "order_completed"}
    data.put("feed/tracks.json", lines(event))
    data.put("feed/order_completed.json", lines(event | {"order_id": "T1", "total": 9}))
    use(data, "segment")
    assert data.rows("activity", "order_id", "value") == [("T1", 9)]


def test_a_shopify_buyers_latest_order_states_their_consent(data):
    head = "Name,Email,Accepts Marketing,Created at,Lineitem name\n"
    data.put(
        "feed/orders_export_1.csv",
        f"""{head}#4,ann@x.example,yes,2025-02-01 10:00,Tent
#4,ann@x.example,,,Peg
#3,bob@x.example,no,2025-02-01 10:00,Tent
{head}#2,ann@x.example,no,2025-01-01 10:00,Tent
#1,bob@x.example,yes,2025-01-01 10:00,Tent
""",
    )
    use(data, "shopify")
    assert data.rows("users", "user_id", "consent") == [("ann@x.example", True), ("bob@x.example", False)]


def test_shopify_buyers_with_only_a_phone(data):
    day = "2025-01-15 11:00:00 +0100"
    data.put(
        "feed/orders_export_1.csv",
        f"""Name,Email,Phone,Billing Phone,Shipping Phone,Billing Name,Shipping Name,Shipping Country,\
Financial Status,Created at,Lineitem name
#1,,+14155550102,,,,,,paid,{day},Tent
#1,,,,,,,,,{day},Peg
#2,,,(415) 555-0102,,,,US,paid,{day},Rope
#3,,,,'+1 415-555-0102,,,US,paid,{day},Lamp
#4,ann@x.example,,,415.555.0102,Ann Lee,ann lee,US,paid,{day},Pot
#5,bob@x.example,,,4155550102,Bob Ng,Ann Lee,US,paid,{day},Gift
#6,,,,030 901820,Cy Ott,Di Ott,DE,paid,{day},Pan
#7,,,0000000000,,,,US,paid,{day},Cup
""",
    )
    use(data, "shopify")
    assert data.rows("activity", "user_id", "item_id") == [
        *(("+14155550102", item) for item in ("Lamp", "Peg", "Rope", "Tent")),
        ("+4930901820", "Pan"),
        ("ann@x.example", "Pot"),
        ("bob@x.example", "Gift"),
    ]
    assert set(data.rows("users", "user_id", "email", "phone")) == {
        ("+14155550102", None, "+14155550102"),
        ("+4930901820", None, "+4930901820"),
        ("ann@x.example", "ann@x.example", "+14155550102"),
        ("bob@x.example", "bob@x.example", None),
    }
