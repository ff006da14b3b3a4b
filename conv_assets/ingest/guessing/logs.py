"""Guesses the source of a log: what people did, or the ads that they saw."""

import re

from conv_assets.ingest.guessing import amounts, orders, products, roles
from conv_assets.ingest.guessing.column import Column, determines
from conv_assets.ingest.guessing.deductions import Deductions
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.ledgers import Ledger, entry_type_column
from conv_assets.ingest.guessing.neighbours import Neighbours
from conv_assets.ingest.guessing.order_groups import OrderGroups
from conv_assets.ingest.guessing.people import PersonColumns
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.times import describe_times

_AD_EVENTS = {
    "holdout": "h[oe]ld.?out|control|ghost",
    "conversion": "conv|sale|purchase|order|sign|lead",
    "click": "cli?c?k",
    "view": "imp|view|served|shown|received",
}
_MOST_AD_EVENTS = 20


def _log_source(table: str, people: PersonColumns, times: Column) -> Guess:
    guess = Guess.for_table(table, user_id=people.ids, anonymous_id=people.anonymous, timestamp=times)
    guess.doubts += people.doubts
    if len(people.ids) > 1:
        guess.note("columns", "The first filled column of user_id names the person, so that guests are kept.")
    describe_times(guess, times)
    return guess


def activity_sources(
    sample: FileSample, people: PersonColumns, times: Column, order: Column | None, neighbours: Neighbours
) -> list[Guess]:
    """Return the source for a log of what people did or bought, and for a ledger also that of its refunds."""
    guess = _log_source("activity", people, times)
    has_sales = order is not None or amounts.has_value(sample)
    entry_type = entry_type_column(sample) if has_sales else None
    kind = None if entry_type else sample.filled(roles.KIND)
    is_orders = has_sales and kind is None
    guess.map(
        kind=kind,
        order_id=order,
        item_id=products.item_in_log(sample, neighbours),
        text=sample.best(roles.TEXT) or _name_of_product(sample),
        category=sample.best(roles.CATEGORY),
        url=sample.best(roles.URL),
    )
    only_buys = is_orders or (order is not None and order.filled_share > 0.9)
    groups = OrderGroups.of(len(sample.rows), order if only_buys else None)
    if value := amounts.map_value(guess, sample, groups):
        if only_buys:
            Deductions(guess, sample, groups, value).map()
        amounts.use_one_currency(guess, sample)
    if is_orders:
        guess.set("constants", {"kind": "purchase"})
    if only_buys:
        orders.map_statuses(guess, sample)
    if order and (quantity := sample.filled(roles.QUANTITY)):
        orders.leave_out_returns(guess, order, quantity)
    if order and all(role.rank(order) is None for role in (roles.ORDER, roles.ROW_ID)):
        guess.doubts.append(f"No column is named for the order. {order} repeats like one, and is used.")
    if is_orders and not value and not amounts.has_value(sample):
        guess.doubts.append("No column is named for an amount, so purchases have no value. Map one as value.")
    if entry_type:
        return Ledger(sample, entry_type, value.column if value else None).sources(guess, people.main, order)
    return [guess]


def _name_of_product(sample: FileSample) -> Column | None:
    """Return a bare `name` if it goes with the product. It may as well be the buyer's, which is no feature."""
    item, name = sample.filled(roles.ITEM), sample.filled(roles.Role("name"))
    return (
        name if item and name and name.distinct_ids <= item.distinct_ids and determines(item, name) else None
    )


def ad_events_source(sample: FileSample, people: PersonColumns, times: Column) -> Guess:
    """Return a source that reads the file as `ad_events`."""
    guess = _log_source("ad_events", people, times)
    event = sample.best(roles.KIND)
    guess.map(event=event, campaign_id=sample.best(roles.CAMPAIGN), creative_id=sample.best(roles.CREATIVE))
    if value := next(filter(roles.TOTAL.knows, amounts.amount_columns(sample, roles.TOTAL)), None):
        guess.map(value=value)
        guess.set("decimal", value.decimal_mark)
    if event:
        names = event.cells.value_counts().index[:_MOST_AD_EVENTS]
        events = {name: _ad_event(name) or "skip" for name in names if name.lower() not in _AD_EVENTS}
        guess.set("events", events, "Each is a view, a click, a conversion, a holdout, or to skip.")
    else:
        guess.set(
            "constants",
            {"event": _ad_event(sample.files) or "view"},
            "Guessed from the file's name: view, click or conversion.",
        )
    return guess


def _ad_event(text: str) -> str | None:
    return next((event for event, words in _AD_EVENTS.items() if re.search(words, text.lower())), None)
