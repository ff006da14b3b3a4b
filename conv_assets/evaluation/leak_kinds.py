"""What kind of activity a feature stands for, which decides how much it takes to call it a leak."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase

import pandas as pd

from conv_assets.features.kinds import CART_NAME, ORDER_NAME, plain_kind
from conv_assets.project import Scope, tables
from conv_assets.roster import Campaign

_RECENT_DAYS = 28


class FeatureKind(IntEnum):
    """The kinds of events come first, from the most suspect to the least."""

    OTHER = 0
    """A page or an event that says nothing of a product."""
    ANY_ORDER = 1
    """An order, whatever it held."""
    PRODUCT = 2
    """Something done with the campaign's product or with another that is sold, such as viewing or buying it."""
    CART = 3
    """A product was put in a cart or on a wish list."""
    TRAIT = 4
    """A column of `users` that holds a lasting trait, such as a country."""
    COLUMN = 5
    """Any other column of `users`."""

    @property
    def is_event(self) -> bool:
        return self <= FeatureKind.CART


def read_paid_kinds(scope: Scope, as_of: int) -> set[str]:
    """Return the kinds of event whose recent rows mostly have a value or an order id."""
    if not (slices := tables.event_slices(scope, "activity", as_of - _RECENT_DAYS, as_of)):
        return set()
    with scope.sql() as sql:
        tables.scan(sql, "activity", slices)
        kinds = sql.sql("""
            SELECT coalesce(kind, '') FROM activity GROUP BY kind
            HAVING 2 * count(*) FILTER (value > 0 OR order_id IS NOT NULL) > count(*)
        """).fetchall()
    return {plain_kind(kind) for (kind,) in kinds}


@dataclass(frozen=True)
class FeatureCatalogue:
    """What is known of the shop's products and of one campaign's goal."""

    features: pd.DataFrame
    """The profiles' features."""
    paid_kinds: Collection[str]
    """See `read_paid_kinds`."""
    trait_columns: Collection[str]
    """The columns of `users` that are known to hold lasting traits. Those only declared to are not among them."""
    campaign: Campaign
    campaign_words: Collection[str]
    """The words that describe the campaign."""

    def _is_order(self, event_kind: str) -> bool:
        return event_kind in self.paid_kinds or bool(ORDER_NAME.search(event_kind))

    def _is_product(self, item: str) -> bool:
        """Return whether the item is the campaign's goal, or has been ordered. A page's name is neither."""
        goals = self.campaign.columns.get("goal_item", "").split(";")
        if any(fnmatchcase(item, goal.strip()) for goal in goals):
            return True
        names = self.features.loc[self.features["source"] == "item", "feature"]
        same_item = (name.split(":", 2) for name in names[names.str.endswith(f":{item}")])
        return any(self._is_order(event_kind) for _, event_kind, _ in same_item)

    def kind_of(self, column: int) -> FeatureKind:
        """Return the kind of the feature in this column of the profiles."""
        role, _, text = self.features["feature"].iloc[column].partition(":")
        if role == "demographic":
            return FeatureKind.TRAIT if text.partition("=")[0] in self.trait_columns else FeatureKind.COLUMN
        if role == "kind":
            if CART_NAME.search(text):
                return FeatureKind.CART
            return FeatureKind.ANY_ORDER if self._is_order(text) else FeatureKind.OTHER
        if role in ("category", "clicked", "converted"):
            return FeatureKind.PRODUCT
        if role not in ("word", "bigram", "item", "url"):
            return FeatureKind.OTHER
        event_kind = ""
        if role != "url":
            event_kind, _, text = text.partition(":")
        if CART_NAME.search(event_kind):
            return FeatureKind.CART
        if self._is_order(event_kind):
            return FeatureKind.PRODUCT
        is_product = (
            self._is_product(text) if role == "item" else set(text.split()) <= set(self.campaign_words)
        )
        if is_product:
            return FeatureKind.PRODUCT
        return FeatureKind.CART if CART_NAME.search(text.lower()) else FeatureKind.OTHER
