"""Guessing a source from a sample of a file: its table, which column is which, and how its cells are written.

Only `conv-assets init` guesses, and the user confirms. A run never does.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from conv_assets.ingest.columns import REQUIRED, squashed
from conv_assets.ingest.consent import plainly_states_consent

NAMES = {
    "user_id": "user_id customer_id customer_no customer_number client_id buyer_id member_id household_id "
    "household_key shopper_id visitor_id account_id contact_id distinct_id kundennummer customer user uid "
    "cookie_id cookie anonymous_id email customer_email billing_email",
    "timestamp": "timestamp event_time event_timestamp invoice_date order_date ordered_at purchase_date "
    "transaction_timestamp transaction_date occurred_at created_at paid_at date_time bestelldatum time date datum ts",
    "item_id": "item_id goal_item sku stock_code product_id product_code article_id item_code artikelnummer asin "
    "variant_id item product",
    "text": "text description product_name item_name product_title page_title title search_term query bezeichnung "
    "headline name",
    "category": "category product_category category_name category_code category_id product_type department",
    "url": "url page_url page_location landing_url landing_page final_url link",
    "kind": "kind event event_type event_name action type",
    "total": "value line_total amount revenue sales_value sales total order_total umsatz betrag",
    "price": "unit_price price item_price einzelpreis preis",
    "quantity": "quantity qty units menge",
    "order": "invoice_no invoice invoice_id order_id order_no order_number transaction_id basket_id bestellnummer",
    "status": "order_status financial_status status",
    "campaign_id": "campaign_id line_item_id campaign campaign_name",
    "creative_id": "creative_id ad_id creative",
    "email": "email email_address customer_email billing_email",
    "phone": "phone phone_number billing_phone",
    "country": "country billing_country",
}
"""What exports call each role, the likeliest first."""

_SIGNS_OF_PRESETS = {
    "shopify": ("Lineitem name", "Financial Status"),
    "ga4": ("user_pseudo_id", "event_params"),
    "snowplow": ("domain_userid", "derived_tstamp"),
    "segment": ("anonymous_id", "received_at"),
    "xandr": ("user_id_64", "auction_id_64"),
    "cm360": ("Event Time", "Advertiser ID"),
}
_EVENT_WORDS = {
    "view": "imp|view|served|shown",
    "click": "cli?c?k",
    "conversion": "conv|sale|purchase|order|sign|lead",
    "holdout": "h[oe]ld.?out|control|ghost",
}


@dataclass
class Guess:
    """The keys of one `[[ingest.sources]]`, and what the user should know about some of them."""

    keys: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """By key. A note on a key that is not set is a question for the user."""

    def set(self, key: str, value: Any, note: str = "") -> None:
        if value:
            self.keys[key] = value
            self.notes |= {key: note} if note else {}


def roles_of(header: list[str]) -> dict[str, str]:
    """The column that most likely plays each role of `NAMES`."""
    present = {squashed(column): column for column in reversed(header)}
    found = {
        role: [present[n] for n in map(squashed, names.split()) if n in present]
        for role, names in NAMES.items()
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def guess_sources(name: str, rows: pd.DataFrame) -> list[Guess]:
    """The sources for a file with these first rows, all text. There are none if it fits no table."""
    header = {squashed(column) for column in rows.columns}
    for preset, signs in _SIGNS_OF_PRESETS.items():
        if header >= set(map(squashed, signs)):
            needs = (
                {"conversions": "List the Activity IDs that are conversions, as in [4455]."}
                if preset == "cm360"
                else {}
            )
            return [Guess({"preset": preset}, needs)]
    roles, stem = roles_of(list(rows.columns)), squashed(name)
    if "user_id" not in roles:
        return _campaigns_or_creatives(roles)
    if re.search("optout|unsub|suppress|donot", stem):
        return [_mapped("opt_outs", roles, "user_id")]
    if "timestamp" not in roles or re.match("(users|customers|contacts|members)", stem):
        return [_mapped("users", roles, "user_id", "email", "phone")]
    is_ads = "campaign_id" in roles and not roles.keys() & {"item_id", "order"}
    guesses = [_ad_events(stem, roles, rows) if is_ads else _activity(roles, rows)]
    _guess_spelling(guesses[0], roles, rows)
    if consent := [column for column in rows.columns if plainly_states_consent(column) and not is_ads]:
        guesses.append(users := _mapped("users", roles, "user_id", "email", "phone", "country"))
        users.keys["columns"] |= {column: column for column in consent}
        users.set(
            "only_mapped",
            True,
            "The same files say who has consented. Their other columns are no demographics.",
        )
    return guesses


def _mapped(table: str, roles: dict[str, str], *columns: str) -> Guess:
    return Guess(
        {"table": table, "columns": {column: roles[column] for column in columns if column in roles}}
    )


def _campaigns_or_creatives(roles: dict[str, str]) -> list[Guess]:
    if all(column in roles for column in REQUIRED["creatives"]):
        roles |= {"landing_url": roles["url"]} if "url" in roles else {}
        return [_mapped("creatives", roles, "campaign_id", "creative_id", "landing_url", "text")]
    goals = {
        f"goal_{goal}": roles[role]
        for goal, role in (("category", "category"), ("item", "item_id"))
        if role in roles
    }
    goal = dict(list(goals.items())[-1:])
    if not (campaign := roles.get("campaign_id") or next(iter(goal.values()), None)):
        return []
    guess = Guess({"table": "campaigns"})
    columns = {"campaign_id": campaign, **goal, **({"name": roles["text"]} if "text" in roles else {})}
    guess.set("columns", columns, "Each row is a campaign, and buying its product converts." if goal else "")
    guess.set("only_mapped", "campaign_id" not in roles, "Other columns, such as a price, are no settings.")
    return [guess]


def _ad_events(stem: str, roles: dict[str, str], rows: pd.DataFrame) -> Guess:
    roles = roles | {
        ours: roles[role] for ours, role in (("event", "kind"), ("value", "total")) if role in roles
    }
    guess = _mapped(
        "ad_events", roles, "user_id", "timestamp", "event", "campaign_id", "creative_id", "value"
    )

    def event_of(text: str) -> str | None:
        return next(
            (event for event, words in reversed(_EVENT_WORDS.items()) if re.search(words, text.lower())), None
        )

    if "event" in roles:
        names = rows[roles["event"]].value_counts().index[:20]
        events = {name: event_of(name) or "skip" for name in names if name.lower() not in _EVENT_WORDS}
        guess.set("events", events, "Each is a view, a click, a conversion, a holdout, or to skip.")
    else:
        guess.set(
            "constants",
            {"event": event_of(stem) or "view"},
            "Guessed from the name: view, click or conversion.",
        )
    return guess


def _activity(roles: dict[str, str], rows: pd.DataFrame) -> Guess:
    guess = _mapped("activity", roles, "user_id", "timestamp", "kind", "item_id", "text", "category", "url")
    if "price" in roles and "quantity" in roles:
        guess.keys["columns"] |= {"value": roles["price"], "quantity": roles["quantity"]}
        guess.notes["columns"] = "A line is worth its value times its quantity. A negative one is a refund."
    elif worth := roles.get("total") or roles.get("price"):
        guess.keys["columns"]["value"] = worth
    if "kind" not in roles and roles.keys() & {"order", "price", "total"}:
        guess.set("constants", {"kind": "purchase"})
    only = {}
    if "order" in roles and "quantity" in roles:
        letters = rows[roles["order"]].str.extract(r"^([A-Za-z]+)", expand=False)
        negative = rows[roles["quantity"]].str.startswith("-").groupby(letters).mean()
        only[roles["order"]] = [f"!{prefix}*" for prefix in negative.index[negative > 0.9]]
    if "status" in roles:
        states = rows[roles["status"]].dropna().unique()
        only[roles["status"]] = sorted(
            f"!{s}" for s in states if re.search("(?i)cancel|void|fail|^refunded|storn", s)
        )
    guess.set(
        "only",
        {column: values for column, values in only.items() if values},
        "Leaves out returns and cancelled orders.",
    )
    return guess


def _guess_spelling(guess: Guess, roles: dict[str, str], rows: pd.DataFrame) -> None:
    """A run reads each cell by itself. Here the whole column may testify."""
    times = rows[roles["timestamp"]].dropna().drop_duplicates()
    first, second = (
        times.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna()[k].astype(int) for k in (0, 1)
    )
    orders = [order for order, months in (("dmy", second), ("mdy", first)) if months.max() <= 12]
    if len(orders) == 1:
        guess.set("date_order", orders[0], "The only order that fits every date.")
    elif len(first):
        guess.notes["date_order"] = 'The dates do not tell. Set "dmy" if the day comes first, else "mdy".'
    if len(times) and times.str.fullmatch(r"[3-6]\d{4}(\.\d+)?").all():
        guess.set("time_unit", "excel", "The times are a spreadsheet's serial numbers.")
    if not times.str.contains(r"(?:Z|UTC|:\d\d ?[+-]\d\d:?(?:\d\d)?)$|^\d{9,}").any():
        guess.notes["time_zone"] = (
            'The times name no zone, and are read as UTC unless you set one, such as "Europe/London".'
        )
    if column := guess.keys["columns"].get("value"):
        marks = rows[column].str.extract(r"\d([.,])\d\d?(?!\d)\D*$", expand=False).dropna().unique()
        guess.set("decimal", marks[0] if len(marks) == 1 else None)
