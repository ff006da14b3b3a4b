"""Computes the traits of `[traits.NAME]` from `activity`, as of any day.

A trait selects rows as a goal does, and the lines of one order count once. Only the rows before the day count, and
with `days` only those of that many days. `days_since` is 1 for a row of the day before.

Ingest has taken each refund that names its order off that order. Any other refund is still a row. It comes off a
`value` if the trait counts an earlier purchase by the same person that it could be for.
"""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.ingest.orders.settling import REFUND_KINDS
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.traits import MAX_DAYS, TraitSettings
from conv_assets.project.tables.goals import ANY, Goal, match_goals, read_goals
from conv_assets.project.tables.sql import fetch

Traits = Mapping[str, TraitSettings]
"""The definitions of some traits, by name."""

_MAX_KINDS_NAMED = 8

_HAS_REFUND_KIND = f"regexp_full_match(coalesce(kind, ''), '{REFUND_KINDS}')"
_UNPAID_KINDS = "view|cart|basket|wish|checkout$"
"""The `value` of a row of such a kind is a price that nobody has paid, so no refund is for it."""

# An order or a refund that was logged under two ids of one person counts once. Sums are decimal, so their order is
# no matter.
_TRAIT_VALUES = f"""
WITH counted AS NOT MATERIALIZED (
    SELECT profile_id, day, trait, measure, user_id, order_id, timestamp, kind, item_id, category,
        timestamp::DATE - DATE '1970-01-01' AS order_day, try_cast(value AS DECIMAL(38, 9)) AS value
    FROM goal_rows JOIN trait_definitions ON campaign_id = trait JOIN profile_members USING (user_id)
    WHERE order_day < day AND order_day >= day - days AND NOT (measure = 'value' AND {_HAS_REFUND_KIND})
), orders_by_id AS (
    SELECT profile_id, day, trait, measure, user_id, order_id, timestamp, order_day, sum(value) AS value
    FROM counted GROUP BY ALL
), orders AS (
    SELECT profile_id, day, trait, measure, order_id, if(order_id IS NULL, timestamp, NULL) AS moment,
        max(order_day) AS order_day, max(value) AS value
    FROM orders_by_id GROUP BY ALL
), refunds_by_id AS (
    SELECT user_id, timestamp, kind, item_id, category, kind IS NULL OR {_HAS_REFUND_KIND} AS fits_any_purchase,
        sum(abs(try_cast(value AS DECIMAL(38, 9)))) AS amount
    FROM activity WHERE value < 0 OR (value > 0 AND {_HAS_REFUND_KIND}) GROUP BY ALL
), refunds AS (
    SELECT DISTINCT profile_id, day, trait, names_products, refunds_by_id.* EXCLUDE (user_id)
    FROM refunds_by_id JOIN profile_members USING (user_id) CROSS JOIN trait_definitions
    WHERE measure = 'value' AND timestamp::DATE - DATE '1970-01-01' < day
), refunded AS (
    SELECT profile_id, day, trait, sum(amount) AS amount FROM refunds AS refund
    WHERE EXISTS (
        FROM counted AS bought
        WHERE bought.profile_id = refund.profile_id AND bought.day = refund.day AND bought.trait = refund.trait
            AND bought.value > 0 AND bought.timestamp <= refund.timestamp
            AND (bought.kind = refund.kind
                OR (fits_any_purchase AND NOT regexp_matches(coalesce(bought.kind, ''), '{_UNPAID_KINDS}')))
            AND coalesce(
                bought.item_id = refund.item_id, bought.category = refund.category, NOT refund.names_products)
    ) GROUP BY ALL
)
SELECT profile_id AS user_id, day, trait, CASE measure
    WHEN 'days_since' THEN (day - max(order_day))::DOUBLE
    WHEN 'count' THEN count(*)::DOUBLE
    ELSE greatest(coalesce(sum(value), 0) - coalesce(amount, 0), 0)::DOUBLE END AS value
FROM orders LEFT JOIN refunded USING (profile_id, day, trait) GROUP BY profile_id, day, trait, measure, amount"""

_EVERYONE = """
CREATE VIEW profile_members AS
SELECT coalesce(person_id, user_id) AS profile_id, day, user_id
FROM (SELECT DISTINCT user_id FROM activity) LEFT JOIN aliases USING (user_id) CROSS JOIN trait_days"""


def value_without_rows(trait: TraitSettings) -> float:
    """Return the trait's value for a user who has no matching row."""
    return np.inf if trait.measure == "days_since" else 0.0


def _goal(name: str, trait: TraitSettings) -> Goal:
    return Goal(name, trait.item or ANY, trait.category or ANY, trait.kind or ANY)


def _scan_activity(
    scope: Scope, sql: duckdb.DuckDBPyConnection, traits: Traits, days: Collection[int]
) -> None:
    """Create the view `activity` of the slices that the traits reach into on these days."""
    start = min(days) - max(trait.days or MAX_DAYS for trait in traits.values())
    slices = tables.event_slices(scope, "activity", start, max(days))
    tables.scan(sql, "activity", slices or tables.event_slices(scope, "activity")[-1:])


def _query_values(sql: duckdb.DuckDBPyConnection, traits: Traits) -> duckdb.DuckDBPyRelation:
    definitions = [
        {
            "trait": name,
            "measure": trait.measure,
            "days": trait.days or MAX_DAYS,
            "names_products": bool(trait.item or trait.category),
        }
        for name, trait in traits.items()
    ]
    sql.register("trait_definitions", pa.Table.from_pylist(definitions))
    match_goals(sql, "activity", [_goal(name, trait) for name, trait in traits.items()])
    return sql.sql(_TRAIT_VALUES)


def values_for_profiles(
    scope: Scope, sql: duckdb.DuckDBPyConnection, traits: Traits, days: Collection[int]
) -> duckdb.DuckDBPyRelation:
    """Return `user_id, day, trait, value` for the profiles of the view `profile_members`, whose days are `days`.

    A profile without a matching row of `activity` is left out. See `value_without_rows`.
    """
    _scan_activity(scope, sql, traits, days)
    return _query_values(sql, traits)


def values_for_everyone(scope: Scope, traits: Traits, days: Collection[int]) -> Iterator[pa.Table]:
    """Yield the rows of `values_for_profiles` in batches, for all of today's people on each of these days."""
    with scope.sql() as sql:
        _scan_activity(scope, sql, traits, days)
        People.open(scope).register(sql)
        sql.register("trait_days", pa.table({"day": pa.array(sorted(days), pa.int32())}))
        sql.execute(_EVERYONE)
        yield from fetch(_query_values(sql, traits))


def _explain_missing_kind(sql: duckdb.DuckDBPyConnection, kind: str) -> str:
    query = "SELECT kind FROM activity WHERE kind NOT NULL GROUP BY kind ORDER BY count(*) DESC, kind"
    kinds = [row[0] for row in sql.sql(query).fetchall()]
    if kind.lower() in kinds:
        return (
            f"the rows of the kind {kind!r} are all refunds, which no trait selects. Leave that kind out: "
            'refunds come off measure = "value" without being named.'
        )
    if not kinds:
        hint = "Its rows have no kind, so leave the key out."
    elif near := get_close_matches(kind.lower(), kinds, 1):
        hint = f"Did you mean {near[0]!r}?"
    else:
        hint = f"It has {', '.join(map(repr, kinds[:_MAX_KINDS_NAMED]))}."
    return f"no row of activity has the kind {kind!r}. {hint}"


def check_traits(scope: Scope, traits: Traits) -> None:
    """Raise an `InputError` if a trait names a kind, item or category that `activity` lacks, or sums no value.

    Such a trait would be the same for everyone, and "no order in 90 days" would list yesterday's buyers. An item or
    category that a campaign's goal names may be missing, since a new product has no rows yet.
    """
    goals = read_goals(scope.store.get("campaigns").folder.read_table(tables.ROWS))
    in_goals = {("item", item) for goal in goals for item in goal.items}
    in_goals |= {("category", category) for goal in goals for category in goal.categories}
    selectors = [
        (name, key, value)
        for name, trait in traits.items()
        for key in ("kind", "item", "category")
        for value in getattr(trait, key)
        if (key, value) not in in_goals
    ]
    probes = [
        _goal(f"selector {number}", TraitSettings.model_validate({"measure": "count", key: value}))
        for number, (_, key, value) in enumerate(selectors)
    ]
    probes += [_goal(name, trait) for name, trait in traits.items() if trait.measure == "value"]
    if not probes:
        return
    with scope.sql() as sql:
        tables.scan(sql, "activity", tables.event_slices(scope, "activity"))
        sql.execute(f"""
            CREATE TABLE products AS
            SELECT item_id, category, kind, max(value) FILTER (NOT {_HAS_REFUND_KIND}) AS value
            FROM activity WHERE coalesce(value, 0) >= 0 GROUP BY ALL""")
        match_goals(sql, "products", probes)
        has_values = dict(
            sql.sql("SELECT campaign_id, count(value) > 0 FROM goal_rows GROUP BY 1").fetchall()
        )
        for number, (name, key, value) in enumerate(selectors):
            if f"selector {number}" not in has_values:
                fault = f"no row of activity has the {key} {value!r}. Spell it as activity does."
                if key == "kind":
                    fault = _explain_missing_kind(sql, value)
                raise InputError(f"settings.toml: traits.{name}: {fault}")
    for name in traits:
        if has_values.get(name) is False:
            raise InputError(
                f"settings.toml: traits.{name}: none of its rows of activity has a value to add up. "
                'Refunds only come off it. Add that column, or set measure = "count".'
            )
