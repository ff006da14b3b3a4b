"""The SQL conditions under which a row is dropped, or stops the run. `batch_sql` explains the columns."""

from conv_assets.ingest.cleaning import values
from conv_assets.ingest.columns import ORDER_AMOUNTS, REQUIRED, Layout
from conv_assets.ingest.feeds import Feed
from conv_assets.project.tables.sql import literal, sql_in

PLACEHOLDERS = (
    *("0", "-1", "-", "null", "(null)", "none", "nan", "n/a", "#n/a", "<na>", r"\n", "undefined"),
    *("unknown", "anonymous", "(not set)", "[object object]", "0" * 32),
    *("00000000-0000-0000-0000-000000000000", "00000000-0000-4000-a000-000000000000"),
)
PERSON_IDS = ("user_id", "anonymous_id", "other_id")
"""The columns that name a person, a cookie or a device."""
JOINED_IDS = (*PERSON_IDS, "campaign_id", "creative_id", "advertiser_id", "item_id", "order_id", "phone")
"""Ids that are matched with others, so that a lost digit is a wrong result."""
STOPS = {
    "rounded": "was rounded to a number, and its digits are lost. Export the column as text, "
    "or set ingest.literal_ids = true if the id is spelt this way",
    "day": 'could be day or month first. Set ingest.date_order to "dmy" or "mdy"',
    "zone": 'names a zone that is not ingest.time_zone. Set that to the zone meant, such as "America/Chicago"',
    "comma": 'could hold a decimal or a thousands separator. Set ingest.decimal to "," or "."',
    "unreadable": "cannot be read. Write a number as 1234.5 and a date as 2025-01-31",
    "status": "is not a known status of an order. Say what it means in ingest.statuses, "
    'as in statuses = { "its name" = "paid" } or "unpaid"',
    "opt-out": "is not one id. Give each opt-out a row of its own with its user_id, so that none is lost",
}


def raw(name: str) -> str:
    """Return the SQL name of a column's trimmed text."""
    return f'"raw {name}"'


def plain(name: str) -> str:
    """Return the SQL name of a column's text in standard spelling."""
    return f'"plain {name}"'


def is_placeholder(feed: Feed, cell: str) -> str:
    """Return SQL for whether a cell is a stand-in for a missing id, such as `unknown`."""
    fake = {name.lower() for name in (*PLACEHOLDERS, *feed.placeholder_ids)}
    return f"({sql_in(f'lower({cell})', fake)} AND NOT {sql_in(cell, feed.real_ids)})"


def reasons(layout: Layout, of_orders: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Return each reason to drop a row, its condition and the cell to show. The first that holds is the row's.

    The reasons `of_orders` come before the faults, since a draft may well lack a customer or a time.
    """
    feed = layout.feed
    required = REQUIRED[str(feed.table)]
    titles = {required[0], layout.title(required[0])}
    if feed.email_ids:
        titles = {title.lower() for title in titles}
    rules = [
        ("not selected", "NOT _selected", "NULL"),
        ("empty row", " AND ".join(f"{raw(name)} IS NULL" for name in layout.places) or "true", "NULL"),
        ("repeated header", sql_in(required[0], titles), "NULL"),
    ]
    if feed.table != "opt_outs":
        label = f"regexp_full_match({required[0]}, '(?i)(grand )?totals?:?')"
        others = [
            rf"coalesce(regexp_full_match({raw(name)}::VARCHAR, '[\d.,\s]+'), true)"
            for name in layout.places
            if name not in required
        ]
        blanks = [f"{raw(name)} IS NULL" for name in required[1:]]
        real = sql_in(required[0], feed.real_ids)
        sums = " AND ".join([*others, f"NOT {real}"])
        rules.append(("footer", f"CASE WHEN {' AND '.join([*blanks, label])} THEN {sums} END", required[0]))
    rules += of_orders
    if feed.table == "ad_events":
        rules.append(("skipped event", "event = 'skip'", raw("event")))
    if feed.table == "identities" and feed.preset:
        # A vendor also logs the calls that name only one of the two ids.
        has_one_id = f"user_id IS NULL OR other_id IS NULL OR {is_placeholder(feed, 'user_id')}"
        rules.append(("not selected", has_one_id, "NULL"))
    if feed.table == "opt_outs":
        rules.append(("no user_id", "user_id IS NULL", "NULL"))
    elif "user_id" in required:
        placeholder = is_placeholder(feed, "user_id")
        rules += [("no user_id", "user_id IS NULL", "NULL"), ("placeholder user_id", placeholder, "user_id")]
        if feed.table == "identities":
            rules.append(("no other_id", "other_id IS NULL", "NULL"))
    else:
        rules += [(f"no {name}", f"{name} IS NULL", "NULL") for name in required]
    if feed.is_log:
        cell = raw("timestamp")
        earliest = "1970-01-01 00:00:01" if feed.time_unit else "1980-01-01"
        rules += [
            ("no timestamp", f"{cell} IS NULL", "NULL"),
            ("unreadable timestamp", "timestamp IS NULL", cell),
            ("timestamp out of range", f"timestamp NOT BETWEEN '{earliest}' AND '2100-01-01'", cell),
        ]
    if feed.table == "ad_events":
        attributable = "event = 'conversion' AND coalesce(advertiser_id, conversion_id) NOT NULL"
        # An ad server also logs other buyers' ads, without a campaign.
        orphan = "not selected" if feed.preset else "no campaign_id"
        rules += [
            ("unknown event", "event IS NULL", raw("event")),
            (orphan, f"campaign_id IS NULL AND NOT ({attributable})", "NULL"),
        ]
    return rules


def stops(layout: Layout, respelt: list[str], floats: list[str]) -> list[tuple[str, str, str]]:
    """Return the conditions that stop the run, for cells that are ambiguous or too costly to drop.

    Args:
        layout: The batch's layout.
        respelt: The columns that have a plain form.
        floats: Those of the `JOINED_IDS` that may hold a number with a point or an exponent.

    Returns:
        Triples of a key of `STOPS`, the column, and the SQL condition.
    """
    feed = layout.feed
    rules = [
        (kind, name, f"{plain(name)} = '?{kind}'") for name in respelt for kind in ("day", "zone", "comma")
    ]
    for name in (name for name in feed.schema.names if name in layout.places):
        cell = raw(name)
        is_only_stored = name == "order_id" and feed.table == "ad_events"
        if name in floats and not feed.literal_ids and not is_only_stored:
            rounded = f"regexp_full_match({cell}, {literal(values.ROUNDED)})"
            rules.append(("rounded", name, rounded))
        # In a file that is also a log, `valid_from` is an event's time, and the log counts unreadable ones.
        is_own_date = name == "valid_from" and not (feed.preset or feed.only_mapped)
        if name in ("bid", "end_date") or is_own_date or (name == "timestamp" and not feed.is_log):
            rules.append(("unreadable", name, f"{name} IS NULL AND {values.is_filled(cell)}"))
    if feed.table == "activity":
        faults = {
            "status": ("status", f"{plain('status')} = '?status'"),
            "order_updated_at": ("unreadable", f"{values.time(plain('order_updated_at'), feed)} IS NULL"),
            **{name: ("unreadable", f"try_cast({plain(name)} AS DOUBLE) IS NULL") for name in ORDER_AMOUNTS},
        }
        rules += [
            (kind, name, f"_reason IS NULL AND {values.is_filled(raw(name))} AND {test}")
            for name, (kind, test) in faults.items()
            if name in respelt
        ]
    if feed.table == "opt_outs":
        lost = r"_reason = 'no user_id' OR regexp_matches(user_id, '[\t\n]|^#(N/A|[A-Z/0]+[!?])$|^\[.*\]$')"
        rules.append(("opt-out", "user_id", lost))
    return rules
