"""Mapped sources, and the presets on files built from the vendors' specifications."""

import gzip
import io
import json
from datetime import UTC, date, datetime

import fastavro
import pyarrow as pa
import pytest

from conv_assets.project import Project, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import graph

START = 1736935200
EVENTS = [
    (str(5727816213491965430 + user), START + user * 40_000 + 3600 * step, event, str(11 + user % 2))
    for user in range(40)
    for step, event in enumerate(("view", "click", "conversion")[: 1 + user % 3])
]
"""User, seconds, event and campaign."""


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def cm360(data, events):
    def put(name, header, rows, made="20250301_010101_7"):
        data.put(f"feed/dcm_account1234_{name}_{made}.csv.gz", gzip.compress(table(header, rows).encode()))

    def rows(kind, *last):
        return [
            (s * 10**6, user, 5, campaign, 70, *last) for user, s, event, campaign in events if event == kind
        ]

    head = "Event Time,User ID,Advertiser ID,Campaign ID,Rendering ID,Event Type"
    views = [*rows("view", "VIEW", "https://news.example/a"), (START * 10**6, 0, 5, 11, 70, "VIEW", "")]
    put("impression_2025011510", f"{head},Referrer URL", views)
    put("impression_2025011510", head, [(START * 10**6, "withdrawn", 5, 11, 70, "VIEW")], "20250228_230000_9")
    put("click_2025011510", f"{head},Landing Page URL ID", rows("click", "CLICK", 3))
    sales = [(time, user, 5, "", "", "", 900) for time, user, *_ in rows("conversion")]
    visits = [(*row[:6], 901) for row in views[:5]]
    put("activity_20250115", f"{head},Activity ID", sales + visits)
    put(
        "match_table_landing_page_url_20250228",
        "Landing Page URL ID,Landing Page URL",
        [(3, "pages/shoes.html")],
    )
    for day, name in (("20250227", "Draft"), ("20250228", "Shoes")):
        put(
            f"match_table_campaigns_{day}",
            "Advertiser ID,Campaign ID,Campaign,Campaign End Date",
            [(5, 11, name, 20251231)],
        )
    return "conversions = [900]"


def xandr(data, events):
    longs = ("date_time", "user_id_64", "auction_id_64", "campaign_id", "advertiser_id", "creative_id")
    fields = [{"name": name, "type": "long"} for name in longs]
    fields += [{"name": name, "type": ["null", "string"]} for name in ("event_type", "site_domain")]

    def put(made, rows):
        records = [
            dict(
                zip(longs, (s, int(user), s, int(campaign), 5, 70), strict=True),
                event_type=kind,
                site_domain="a.example",
            )
            for user, s, kind, campaign in rows
        ]
        fastavro.writer(
            file := io.BytesIO(), {"type": "record", "name": "row", "fields": fields}, records, "snappy"
        )
        data.put(f"feed/standard_feed/2025/01/15/10/{made}/part-0.avro", file.getvalue())

    names = {"view": ["imp"], "click": ["click"], "conversion": ["pc_conv", "pv_conv", "pc_crossdevice_conv"]}
    rows = [
        (user, s, names[event][s % 7 % len(names[event])], campaign) for user, s, event, campaign in events
    ]
    noise = [(-1, START, "imp", 11), (0, START, "imp", 11), (9, START, "50_pct", 11), (9, START, "click", 0)]
    put("20250115140000", rows + noise)
    put("20250115120000", [(8, START, "imp", 11)])
    return ""


def ga4(data, events, as_parquet=False):
    def record(user, seconds, event, campaign):
        parameters = {"page_location": "https://shop.example/shoes", "page_title": "Shoes"}
        return {
            "event_timestamp": seconds * 10**6 if as_parquet else str(seconds * 10**6),
            "event_name": "purchase" if event == "conversion" else "page_view",
            "user_pseudo_id": user,
            "stream_id": "5",
            "event_params": [
                {"key": "ga_session_id", "value": {"int_value": 4}},
                *({"key": key, "value": {"string_value": text}} for key, text in parameters.items()),
            ],
            "collected_traffic_source": {"manual_campaign_id": campaign if event == "click" else None},
            "items": [{"item_id": "sku"}] if event == "conversion" else [],
        }

    records = [record(*event) for event in (*events, *events[:9], (None, START, "view", ""))]
    if as_parquet:
        data.put("feed/events_20250115.parquet", pa.Table.from_pylist(records))
    else:
        data.put("feed/events_20250115.json", "\n".join(map(json.dumps, records)))
    data.put("feed/events_intraday_20250115.json", json.dumps(record("early", START, "click", "11")))
    return 'tables = ["activity", "ad_events"]\nconversions = ["purchase"]'


def ga4_parquet(data, events):
    return ga4(data, events, as_parquet=True)


def snowplow(data, events):
    def row(user, seconds, event, campaign, delay=0):
        kind = "transaction" if event == "conversion" else "page_view"
        time = iso(seconds + delay).replace("T", " ") + ".000"
        return (
            "shop",
            f"{user}-{seconds}",
            kind,
            user,
            time,
            "https://shop.example",
            campaign * (event == "click"),
        )

    rows = [*(row(*event) for event in events), *(row(*event, delay=2) for event in events[:9])]
    rows.append(row("00000000-0000-4000-A000-000000000000", START, "click", "11"))
    data.put(
        "feed/events.csv",
        table("app_id,event_id,event,domain_userid,derived_tstamp,page_url,mkt_campaign", rows),
    )
    return 'tables = ["activity", "ad_events"]\nconversions = ["transaction"]'


def use(data, vendor, events=EVENTS):
    preset = vendor.__name__.removesuffix("_parquet")
    data.settings(f'[[ingest.sources]]\nfiles = "feed"\npreset = "{preset}"\n{vendor(data, events)}')
    # A site's analytics see the click that brought a visitor, and no views.
    return [event for event in events if vendor in (cm360, xandr) or event[2] != "view"]


@pytest.mark.parametrize("vendor", [cm360, xandr, ga4, ga4_parquet, snowplow])
def test_a_preset_gives_the_events_that_were_logged(data, vendor):
    logged = use(data, vendor)
    rows = data.rows("ad_events", "user_id", "timestamp", "event", "campaign_id")
    assert rows == sorted((user, iso(seconds), event, campaign) for user, seconds, event, campaign in logged)
    activity = data.rows("activity", "user_id", "url")
    assert {user for user, url in activity if "example" in (url or "")} == {user for user, *_ in EVENTS}


def seed_sets(data):
    for name in tables.SCHEMAS:
        data.ingest(name)
    # These users have no activity before their first ad, so they are known on no cut-off day.
    seeds = SeedSettings(examples="first_exposure")
    project = Project.open(data.project.data, data.project.settings.model_copy(update={"seeds": seeds}))
    for build in (graph.campaign_roster, graph.user_profiles, graph.conversion_delays):
        build(project)
    campaigns = read_roster(project).active
    graph.seed_set(project, campaigns)
    return {
        campaign.id: SeedSet.open(project, campaign.key).examples().to_dict("list") for campaign in campaigns
    }


@pytest.mark.parametrize("vendor", [cm360, xandr, ga4, snowplow])
def test_a_preset_gives_the_seed_sets_of_the_same_events_in_our_schema(data, new_data, vendor):
    logged, own = use(data, vendor), new_data()
    own.put("ad_events.csv", table("user_id,timestamp,event,campaign_id", logged))
    own.put("activity.csv", table("user_id,timestamp", [event[:2] for event in EVENTS if event[2] == "view"]))
    own.put("creatives.csv", "campaign_id,creative_id\n11,70\n12,70\n")
    expected = seed_sets(own)
    assert all(set(examples["label"]) == {True, False} for examples in expected.values())
    assert seed_sets(data) == expected


def test_cm360_match_tables_describe_campaigns_and_creatives(data):
    use(data, cm360)
    assert data.rows("creatives") == [(campaign, "70", "pages/shoes.html", None) for campaign in ("11", "12")]
    assert data.rows("campaigns") == [("11", "Shoes", "5", None, None, date(2025, 12, 31))]
    data.put("campaigns.csv", "campaign_id,name,bid\n11,Trainers,2\n")
    assert data.rows("campaigns") == [("11", "Trainers", "5", None, 2.0, date(2025, 12, 31))]
    data.settings('[[ingest.sources]]\nfiles = "feed"\npreset = "cm360"')
    with pytest.raises(InputError, match="Activity ID are conversions"):
        data.ingest("ad_events")


@pytest.mark.parametrize("vendor", [ga4, ga4_parquet])
def test_ga4_nested_fields(data, vendor):
    use(data, vendor)
    assert set(data.rows("activity", "kind", "text", "item_id")) == {
        ("page_view", "Shoes", None),
        ("purchase", "Shoes", "sku"),
    }


def test_several_sources_at_once(data):
    data.settings("""
        [ingest]
        date_order = "dmy"
        [[ingest.sources]]
        files = "ad_events/server_*.csv"
        table = "ad_events"
        time_zone = "Asia/Tokyo"
        columns = { user_id = "Cookie", timestamp = "When", event = "Type", campaign_id = "Line" }
        events = { I = "view", "video_*" = "skip" }
        [[ingest.sources]]
        files = "shop/**/*.jsonl"
        table = "ad_events"
        columns = { user_id = ["buyer.id", "cookie"], timestamp = "paid" }
        constants = { event = "conversion", campaign_id = 7 }
        only = { status = "paid" }
    """)
    data.put(
        "ad_events/server_1.csv", "Cookie,When,Type,Line\na,02/01/2025 09:00,I,7\na,02/01/2025,video_25,7\n"
    )
    data.put("ad_events/own.csv", "user_id,timestamp,event,campaign_id\nb,2025-01-03,click,7\n")
    orders = [{"buyer": {"id": "a"}, "status": "paid"}, {"cookie": "b", "status": "Paid"}, {"cookie": "c"}]
    data.put("shop/orders.jsonl", "\n".join(json.dumps(order | {"paid": START}) for order in orders))
    assert data.rows("ad_events", "user_id", "timestamp", "event", "campaign_id") == [
        ("a", "2025-01-02T00:00:00", "view", "7"),
        ("a", iso(START), "conversion", "7"),
        ("b", "2025-01-03T00:00:00", "click", "7"),
        ("b", iso(START), "conversion", "7"),
    ]
    data.put("shop/orders.jsonl", "").unlink()
    with pytest.raises(InputError, match="matches 'shop"):
        data.ingest("ad_events")
