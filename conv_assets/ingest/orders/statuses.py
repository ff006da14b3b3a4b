"""What the status of an order says about its payment.

The vocabulary covers the default statuses of Shopify, WooCommerce, Magento, BigCommerce, PrestaShop, Wix,
Squarespace, Amazon, Stripe, Square and PayPal. A word that means paid in one system and unpaid in another, such as
`open` or `new`, is left out, so that the user is asked.
"""

import re
from collections.abc import Mapping
from typing import Literal

from conv_assets.ingest.columns import squashed

State = Literal["waiting", "paid", "unpaid", "cancelled", "refunded"]
"""All but `paid` are unpaid. The finer states help to tell which of two copies of an order is the later one."""

_NAMES: dict[State, str] = {
    "paid": """
        paid, fully paid, paid in full, complete, completed, succeeded, success, successful, captured, settled,
        authorized, authorised, approved, accepted, confirmed, cleared, charged, processed, invoiced,
        payment accepted, remote payment accepted, payment received, payment complete, on backorder (paid),
        partially paid, partially captured, partially refunded, partial refund, refunded partially,
        canceled reversal, cancelled reversal, paypal canceled reversal,
        processing, processing in progress, preparation in progress, awaiting fulfillment, awaiting fulfilment,
        awaiting shipment, awaiting pickup, ready for pickup, unshipped, partially shipped, shipping, shipped,
        dispatched, in transit, out for delivery, delivered, picked up, partially fulfilled, fulfilled
    """,
    "waiting": """
        pending, pending payment, payment pending, pending paypal, awaiting payment, draft, checkout draft,
        auto draft, incomplete, quote, cart, requires payment method, requires confirmation, requires action,
        requires source, requires source action, payer action required, awaiting check payment,
        awaiting cheque payment, awaiting bank wire payment, awaiting paypal payment,
        awaiting cash on delivery validation, waiting for payment, on backorder (not paid), pending availability
    """,
    "unpaid": """
        unpaid, not paid, due, overdue, past due, failed, payment failed, payment error, declined, denied, rejected,
        blocked, abandoned, on hold, holded, held, payment review, manual verification required, fraud,
        suspected fraud, uncaptured, requires capture, unclaimed, uncollectible, unfulfillable
    """,
    # Magento closes an order when it is refunded, but elsewhere a closed order may be a finished one.
    "cancelled": """
        cancelled, canceled, void, voided, expired, trash, trashed, deleted, removed, closed,
        disputed, dispute lost, chargeback, charged back, reversed, paypal reversed
    """,
    "refunded": "refunded, fully refunded, refund, returned",
}
_STATES: dict[str, State] = {
    squashed(name): state for state, names in _NAMES.items() for name in names.split(",")
}


def known_status(text: str) -> Literal["paid", "unpaid"] | None:
    """Return what a built-in status means, or None if it is not one. Case and punctuation do not matter."""
    state = _built_in_state(text)
    if state is None:
        return None
    return "paid" if state == "paid" else "unpaid"


def order_state(text: str, settings: Mapping[str, Literal["paid", "unpaid"]]) -> State | None:
    """Return the state of an order with this status, or None if the status is unknown.

    `settings` is the setting `statuses`, which overrides the built-in vocabulary. A whole name wins over a pattern,
    and a longer pattern over a shorter one.
    """
    built_in = _built_in_state(text)
    for pattern in sorted(settings, key=lambda pattern: ("*" in pattern, -len(pattern))):
        if matches(text, pattern):
            return built_in if built_in and known_status(text) == settings[pattern] else settings[pattern]
    return built_in


def matches(text: str, pattern: str) -> bool:
    """Return whether a status fits a name or a pattern with `*`, whatever their case, spaces, `_` and `-`."""
    parts = _spaced(pattern).split("*")
    return bool(re.fullmatch(".*".join(map(re.escape, parts)), _spaced(text)))


def _spaced(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", text.strip().casefold())


def _built_in_state(text: str) -> State | None:
    """WooCommerce stores its statuses with the prefix `wc-`, and shows them without."""
    return _STATES.get(squashed(re.sub(r"(?i)^\s*wc[-_]", "", text)))
