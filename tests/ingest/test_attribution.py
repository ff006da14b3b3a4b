import pytest

from conv_assets.ingest.logs.attribution import UNEXPOSED, UNKNOWN
from conv_assets.project.basics.errors import InputError

HEAD = "user_id,timestamp,event,campaign_id,advertiser_id,conversion_id\n"
ADS = """\
clicker,2025-03-01,click,a,acme,
clicker,2025-03-09,view,b,acme,
clicker,2025-03-09,click,other,rival,
clicker,2025-03-11,click,b,acme,
viewer,2025-03-08,view,a,acme,
viewer,2025-03-09,view,b,acme,
stale,2025-01-01,click,a,acme,
stale,2025-03-09,view,b,acme,
old,2025-01-01,view,a,acme,
"""


def conversions(data):
    rows = data.rows("ad_events", "user_id", "campaign_id", "event")
    return {user: campaign for user, campaign, event in rows if event == "conversion"}


def test_last_click_then_last_view_of_the_same_advertiser(data):
    users = dict.fromkeys(["clicker", "viewer", "stale", "old", "organic"], "acme") | {
        "x": "rival",
        "y": "who",
    }
    data.put("ad_events/ads.csv", HEAD + ADS)
    data.put(
        "ad_events/sales.csv", HEAD + "".join(f"{u},2025-03-10,conversion,,{a},\n" for u, a in users.items())
    )
    expected = {"clicker": "a", "viewer": "b", "stale": "b", "old": "a", "x": "other"}
    assert conversions(data) == expected
    assert data.facts("ad_events").dropped == {UNEXPOSED: 1, UNKNOWN: 1}
    data.put("ad_events/late.csv", HEAD + "viewer,2025-02-20,click,a,acme,\n")
    assert conversions(data) == expected | {"viewer": "a"}
    data.put("campaigns.csv", "campaign_id,post_click_days\na,2\n")
    assert conversions(data) == expected | {"clicker": "b"}


def test_a_tag_needs_a_campaign_that_claims_it(data):
    data.put("ad_events.csv", HEAD + ADS + "clicker,2025-03-10,conversion,,,signup\n")
    with pytest.raises(InputError, match=r"ad_events\.csv.*conversion_id of the table campaigns"):
        data.ingest("ad_events")
    data.put("campaigns.csv", "campaign_id,conversion_id\nb,sale; signup\n")
    assert conversions(data) == {"clicker": "b"}


@pytest.mark.parametrize("link", ["", "x,2025-03-01,conversion,a,,sale\nx,2025-03-01,view,other,rival,\n"])
def test_a_tag_is_placed_by_other_conversions_or_a_single_advertiser(data, link):
    ads = "".join(line for line in ADS.splitlines(keepends=True) if "acme" in line)
    data.put("ad_events.csv", HEAD + ads + link + "clicker,2025-03-10,conversion,,,sale\n")
    assert conversions(data)["clicker"] == "a"


def test_a_campaign_that_lists_its_tags_takes_no_other(data):
    data.put("ad_events.csv", HEAD + ADS + "clicker,2025-03-10,conversion,,acme,newsletter\n")
    data.put("campaigns.csv", "campaign_id,conversion_id\na,sale\n")
    assert conversions(data) == {"clicker": "b"}


@pytest.mark.parametrize("keyed", [False, True])
def test_a_holdout_gets_what_a_view_would_have_and_takes_nothing_from_a_real_ad(data, keyed):
    touches = {
        "kept": ["09,holdout,b"],
        "later": ["09 01:00,view,a", "09 02:00,Hold-out,b"],
        "earlier": ["09 01:00,holdout,b", "09 02:00,view,a"],
        "clicked": ["08,click,a", "09,holdout,b"],
    }
    lines = [f"{user},2025-03-{touch},acme," for user, own in touches.items() for touch in own]
    lines += [f"{user},2025-03-09 12:00,conversion,,acme," for user in touches]
    data.put("log.csv", "id," + HEAD + "".join(f"{n},{line}\n" for n, line in enumerate(lines)))
    data.settings('[[ingest.sources]]\nfiles = "log.csv"\ntable = "ad_events"\n' + 'unique_by = "id"' * keyed)
    rows = data.rows("ad_events", "event", "user_id", "campaign_id")
    credited = {(user, campaign) for event, user, campaign in rows if event == "conversion"}
    assert credited == {("kept", "b"), ("later", "a"), ("later", "b"), ("earlier", "a"), ("clicked", "a")}
    assert sum(event == "holdout" for event, *_ in rows) == 4


def test_a_conversion_dated_by_day_does_not_come_before_that_days_holdout(data):
    data.put("ad_events.csv", HEAD + "u,2025-03-09 15:00,holdout,a,,\nu,2025-03-09,conversion,a,,\n")
    assert data.rows("ad_events", "timestamp") == [("2025-03-09T15:00:00",)] * 2
