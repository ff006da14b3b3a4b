"""Goals: which rows of `activity` are a campaign's conversions.

A campaign states its goal in the columns `goal_item`, `goal_category` and `goal_kind` of `campaigns`. A row
matches when each filled column has a value that matches it. Values are separated by `;`, and `*` stands for
any text. Items are ids, so they must be spelt exactly. Kinds and categories match in any case, and a category
also takes in those below it: `Home` matches `Home > Kitchen`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.project.tables.sql import like_pattern

COLUMNS = ("goal_item", "goal_category", "goal_kind")
ANY = ("*",)

_CREATE_PRODUCTS = """
CREATE OR REPLACE TEMP TABLE goal_products AS
SELECT DISTINCT coalesce(item_id, '') AS _item, coalesce(category, '') AS _category, coalesce(kind, '') AS _kind
FROM {activity}
"""
# Items and categories are joined by equality, since a shop may have thousands of products and of goals.
_MATCH = r"""
CREATE OR REPLACE TEMP TABLE goal_matches AS
WITH by_item AS (
    SELECT goal_rules.*, goal_products.*
    FROM goal_rules JOIN goal_products ON item = _item WHERE NOT contains(item, '*')
    UNION ALL
    SELECT goal_rules.*, goal_products.* FROM goal_rules JOIN goal_items USING (item) JOIN goal_products USING (_item)
), candidates AS (
    FROM by_item WHERE category = '*'
    UNION ALL
    FROM by_item SEMI JOIN goal_categories USING (category, _category)
    UNION ALL
    SELECT goal_rules.*, goal_products.*
    FROM goal_rules JOIN goal_categories USING (category) JOIN goal_products USING (_category) WHERE item = '*'
    UNION ALL
    SELECT goal_rules.*, goal_products.* FROM goal_rules, goal_products WHERE item = '*' AND category = '*'
)
SELECT DISTINCT campaign_id, _item, _category, _kind FROM candidates WHERE _kind LIKE kind ESCAPE '\';

CREATE OR REPLACE TEMP VIEW goal_rows AS
SELECT campaign_id, activity.* FROM {activity} AS activity JOIN goal_matches
ON coalesce(item_id, '') = _item AND coalesce(category, '') = _category AND coalesce(kind, '') = _kind
WHERE coalesce(value, 0) >= 0;
"""


@dataclass(frozen=True)
class Goal:
    """One campaign's goal. A column that the campaign leaves blank is `ANY`."""

    campaign_id: str
    items: tuple[str, ...]
    categories: tuple[str, ...]
    kinds: tuple[str, ...]

    def of_any_kind(self) -> "Goal":
        """Return the goal for any kind of activity on the same products. One that names no product is unchanged."""
        return self if self.items == self.categories == ANY else replace(self, kinds=ANY)


def read_goals(campaigns: pa.Table) -> list[Goal]:
    """Return the goals that the rows of a `campaigns` table state."""
    stated = [column for column in COLUMNS if column in campaigns.column_names]
    goals = []
    for row in campaigns.select(["campaign_id", *stated]).to_pylist():
        items, categories, kinds = (_values(row.get(column)) for column in COLUMNS)
        if items or categories or kinds:
            goals.append(Goal(row["campaign_id"], items or ANY, categories or ANY, kinds or ANY))
    return goals


def _values(cell: str | None) -> tuple[str, ...]:
    return tuple(sorted({value.strip() for value in (cell or "").split(";")} - {""}))


def match_goals(sql: duckdb.DuckDBPyConnection, activity: str, goals: Sequence[Goal]) -> None:
    """Create the view `goal_rows`: a `campaign_id` beside each row of the view `activity` that meets its goal.

    A refund, which is a row with a negative `value`, meets no goal.
    """
    rules = [
        {
            "campaign_id": goal.campaign_id,
            "item": item,
            "category": category,
            "kind": like_pattern(kind.lower()),
        }
        for goal in goals
        for item, category, kind in product(goal.items, goal.categories, goal.kinds)
    ]
    item_patterns = {item for goal in goals for item in goal.items if "*" in item} - {"*"}
    categories = {category for goal in goals for category in goal.categories} - {"*"}
    sql.execute(_CREATE_PRODUCTS.format(activity=activity))
    sql.register("goal_rules", pa.Table.from_pylist(rules))
    sql.register("goal_items", _matches(sql, "item", {item: _item_regex(item) for item in item_patterns}))
    sql.register(
        "goal_categories", _matches(sql, "category", {name: _category_regex(name) for name in categories})
    )
    sql.execute(_MATCH.format(activity=activity))


def _matches(sql: duckdb.DuckDBPyConnection, column: str, regexes: Mapping[str, str]) -> pa.Table:
    """Return each pair of a goal's value and a distinct item or category that its regular expression matches.

    Each expression is compiled once. In a join, DuckDB would compile it again for every pair.
    """
    schema = pa.schema({column: pa.string(), f"_{column}": pa.string()})
    if not regexes:
        return schema.empty_table()
    cells = sql.sql(f"SELECT DISTINCT _{column} FROM goal_products").to_arrow_table()[0]
    pairs = []
    for value, regex in regexes.items():
        matched = cells.filter(pc.match_substring_regex(cells, regex))
        pairs.append(pa.table([pa.repeat(value, len(matched)), matched], schema=schema))
    return pa.concat_tables(pairs)


def _item_regex(pattern: str) -> str:
    """Return a regular expression for the items that fit a pattern with `*`."""
    return f"(?s)^{'.*'.join(map(re.escape, pattern.split('*')))}$"


def _category_regex(value: str) -> str:
    """Return a regular expression for cells that list this category, or a path that passes through it."""
    levels = (r"\s+".join(map(re.escape, level.split())) for level in re.split("[>/]", value))
    path = r"\s*[>/]\s*".join(levels).replace(r"\*", ".*")
    return rf"(?i)(^|[|;>/])\s*{path}\s*($|[|;>/])"
