"""Computes the traits of `[traits.NAME]` from `activity`, as of any day.

A trait selects rows as a goal does, so a refund never counts, and the lines of one order count once. Only the rows
before the day count, and with `days` only those of that many days. `days_since` is 1 for a row of the day before.
"""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.traits import MAX_DAYS, TraitSettings
from conv_assets.project.tables.goals import ANY, Goal, match_goals, read_goals
from conv_assets.project.tables.sql import fetch

Traits = Mapping[str, TraitSettings]
"""The definitions of some traits, by name."""

_MAX_KINDS_NAMED = 8

# An order that was logged under two ids of one person counts once. Sums are decimal, so their order is no matter.
_TRAIT_VALUES = """
WITH by_id AS (
    SELECT campaign_id AS trait, user_id, order_id, timestamp, timestamp::DATE - DATE '1970-01-01' AS order_day,
        sum(try_cast(value AS DECIMAL(38, 9))) AS value
    FROM goal_rows GROUP BY ALL
), orders AS (
    SELECT profile_id, day, trait, measure, order_id, if(order_id IS NULL, timestamp, NULL) AS moment,
        max(order_day) AS order_day, max(value) AS value
    FROM by_id JOIN profile_members USING (user_id) JOIN trait_definitions USING (trait)
    WHERE order_day < day AND order_day >= day - days GROUP BY ALL
)
SELECT profile_id AS user_id, day, trait, CASE measure
    WHEN 'days_since' THEN (day - max(order_day))::DOUBLE
    WHEN 'count' THEN count(*)::DOUBLE
    ELSE coalesce(sum(value), 0)::DOUBLE END AS value
FROM orders GROUP BY profile_id, day, trait, measure"""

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
        {"trait": name, "measure": trait.measure, "days": trait.days or MAX_DAYS}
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


def _kinds_hint(sql: duckdb.DuckDBPyConnection, kind: str) -> str:
    query = "SELECT kind FROM activity WHERE kind NOT NULL GROUP BY kind ORDER BY count(*) DESC, kind"
    kinds = [row[0] for row in sql.sql(query).fetchall()]
    if not kinds:
        return "Its rows have no kind, so leave the key out."
    if near := get_close_matches(kind.lower(), kinds, 1):
        return f"Did you mean {near[0]!r}?"
    return f"It has {', '.join(map(repr, kinds[:_MAX_KINDS_NAMED]))}."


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
        sql.execute("""
            CREATE TABLE products AS
            SELECT item_id, category, kind, max(value) AS value
            FROM activity WHERE coalesce(value, 0) >= 0 GROUP BY ALL""")
        match_goals(sql, "products", probes)
        has_values = dict(
            sql.sql("SELECT campaign_id, count(value) > 0 FROM goal_rows GROUP BY 1").fetchall()
        )
        for number, (name, key, value) in enumerate(selectors):
            if f"selector {number}" not in has_values:
                hint = _kinds_hint(sql, value) if key == "kind" else "Spell it as activity does."
                raise InputError(
                    f"settings.toml: traits.{name}: no row of activity has the {key} {value!r}. {hint}"
                )
    for name in traits:
        if has_values.get(name) is False:
            raise InputError(
                f"settings.toml: traits.{name}: none of its rows of activity has a value to add up. "
                'Add that column, or set measure = "count".'
            )
