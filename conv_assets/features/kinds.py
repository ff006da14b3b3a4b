"""What the values of `activity.kind` say about how near a user is to buying."""

import re
from enum import IntEnum

import pandas as pd

CART_NAME = re.compile(
    r"(^|[^a-z])(add_?to_?)?(cart|basket|trolley|wish_?list|warenkorb|panier|carrito)s?($|[^a-z])"
)
ORDER_NAME = re.compile(r"(^|_)(purchase|order|buy|transaction)")
_LEAST_VIEW_SHARE = 0.25
"""A kind with at least this share of the commonest kind's events is a way of browsing."""


class FunnelStep(IntEnum):
    """The steps towards a purchase. `CART` also covers wish lists and any other rare thing done with a product."""

    VIEW = 0
    CART = 1
    PURCHASE = 2


def plain_kind(kind: str) -> str:
    """Spell a value of `activity.kind` as the features' names do."""
    return re.sub(r"[\s:_-]+", "_", kind.strip().lower())


def funnel_steps(kinds: pd.DataFrame) -> dict[str, FunnelStep]:
    """Place each kind of event in the funnel, by its name if that is a usual one, and otherwise by its numbers.

    Args:
        kinds: Indexed by `plain_kind`, the number of `events` that name an item or a category, and how many of those
            are `paid`, which means that they have a positive value.
    """
    steps = {}
    for kind, events, paid in zip(kinds.index, kinds["events"], kinds["paid"], strict=True):
        if CART_NAME.search(kind):
            steps[kind] = FunnelStep.CART
        elif ORDER_NAME.search(kind):
            steps[kind] = FunnelStep.PURCHASE
        elif not events or events >= _LEAST_VIEW_SHARE * kinds["events"].max():
            steps[kind] = FunnelStep.VIEW
        elif 2 * paid > events and 2 * kinds["paid"].sum() < kinds["events"].sum():
            # Where most events have a value, it is a price tag and no payment.
            steps[kind] = FunnelStep.PURCHASE
        else:
            steps[kind] = FunnelStep.CART
    return steps
