"""Finds the column that names a product, and makes campaigns of a list of products."""

from collections.abc import Set

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column, determines
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.neighbours import Neighbours
from conv_assets.ingest.guessing.sample import FileSample

_MANY_CAMPAIGNS = 50
_NAME = roles.Role(
    "name campaign_name product_name item_name product_title title text bezeichnung description"
)


def item_in_log(sample: FileSample, neighbours: Neighbours) -> list[Column]:
    """Return the column that names a row's product, and then its name for the rows that leave it blank."""
    candidates = [column for column in sample.candidates(roles.ITEM) if not column.is_empty]
    # WooCommerce's `item_id` is that of an order's line. It has far more values than there are products.
    products = min(
        (column.distinct_ids for column in candidates if column.is_named("sku|product")), default=None
    )
    if products is not None:
        candidates.sort(key=lambda column: not column.repeats and column.distinct_ids > products)
    name = sample.filled(roles.TEXT, lambda column: column.is_named("product|item|lineitem|article"))
    item = _most_known([*candidates, *filter(None, [name])], neighbours.goal_items)
    if not item:
        return sample.candidates(roles.ITEM)[:1]
    if name and (item.cells.isna() & name.cells.notna()).any():
        return [item, name]
    return [item]


def _most_known(candidates: list[Column], known: Set[str]) -> Column | None:
    """Return the candidate that shares the most values with another file. Of equals, the first wins."""
    return max(candidates, key=lambda column: len(known & set(column.values)), default=None)


def creatives_source(sample: FileSample) -> Guess | None:
    """Return a source for `creatives`, or None unless the file names both campaigns and creatives."""
    campaign, creative = sample.best(roles.CAMPAIGN), sample.best(roles.CREATIVE)
    if not (campaign and creative):
        return None
    return Guess.for_table(
        "creatives",
        campaign_id=campaign,
        creative_id=creative,
        landing_url=sample.best(roles.URL),
        text=sample.best(roles.TEXT) or sample.best(_NAME),
    )


def campaigns_source(sample: FileSample, neighbours: Neighbours) -> Guess | None:
    """Make a campaign of each row of a list of campaigns, products or categories."""
    campaign, name = sample.filled(roles.CAMPAIGN), sample.filled(_NAME)
    item = _item_in_list(sample, neighbours, name) if not campaign else sample.filled(roles.ITEM)
    category = None if item else sample.filled(roles.CATEGORY)
    key = campaign or item or category
    if not key:
        return None
    guess = Guess.for_table("campaigns", campaign_id=key, goal_item=item, goal_category=category)
    if name and name is not key and determines(key, name, 1):
        guess.map(name=name)
    if item or category:
        guess.note("columns", "Each row is a campaign, and buying its product converts.")
    if campaign:
        return guess
    guess.set("only_mapped", True, "Other columns, such as a price, are no settings.")
    if key.cells.isna().any():
        guess.set(
            "only", {key.name: "*"}, f"Rows without {key}, such as those for further images, are left out."
        )
    if kinds := neighbours.purchase_kinds:
        guess.set(
            "constants", {"goal_kind": "; ".join(kinds)}, "A mere view of the product does not convert."
        )
    if key.distinct_ids > _MANY_CAMPAIGNS:
        guess.doubts.append(
            f"Each of {key.distinct_ids:,} values of {key} becomes a campaign. Keep only the rows to advertise."
        )
    if item and neighbours.items and neighbours.items.keys().isdisjoint(item.values):
        guess.doubts.append(f"No value of {item} is among the products in the first rows of the logs.")
    return guess


def _item_in_list(sample: FileSample, neighbours: Neighbours, name: Column | None) -> Column | None:
    """Return the column that the logs know the products by. A bare `id` or a name counts only in a file of products."""
    candidates = [
        column for column in sample.candidates(roles.ITEM) if not column.is_empty or sample.rows.empty
    ]
    if sample.is_named(roles.PRODUCT_FILES) or sample.best(roles.ITEM):
        candidates += filter(None, [sample.filled(roles.ROW_ID), name])
    if not candidates and sample.is_named(roles.PRODUCT_FILES) and not sample.filled(roles.CATEGORY):
        candidates = sample.columns if len(sample.columns) == 1 else []
    return _most_known(candidates, neighbours.items.keys())
