"""Goals: which rows of `activity` are a campaign's conversions.

A campaign states its goal in the columns `goal_item`, `goal_category` and `goal_kind` of `campaigns`. A row
matches when each filled column has a value that matches it. Values are separated by `;`, and `*` stands for
any text. Items are ids, so they must be spelt exactly. Kinds and categories match in any case, and a category
also takes in those below it: `Home` matches `Home > Kitchen`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import duckdb
import pyarrow as pa

from conv_assets.tables.sql import like_pattern

COLUMNS = ("goal_item", "goal_category", "goal_kind")
ANY = ("*",)

# Items are joined by equality where they can be, since a shop may have thousands of goals.
_MATCH = r"""
CREATE OR REPLACE TEMP TABLE goal_matches AS
WITH things AS MATERIALIZED (
    SELECT DISTINCT coalesce(item_id, '') AS _item, coalesce(category, '') AS _category,
        coalesce(kind, '') AS _kind FROM {activity}
), candidates AS (
    SELECT * FROM things JOIN goal_rules ON _item = item
    UNION ALL
    SELECT * FROM things JOIN (FROM goal_rules WHERE contains(item, '*'))
    ON _item LIKE replace(regexp_replace(item, '[%_\\]', '\\\0', 'g'), '*', '%') ESCAPE '\'
)
SELECT DISTINCT campaign_id, _item, _category, _kind FROM candidates
WHERE (category = '' OR regexp_matches(_category, category)) AND _kind LIKE kind ESCAPE '\';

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
        """The same products, whatever was done with them. A goal that names no product stays as it is."""
        return self if self.items == self.categories == ANY else replace(self, kinds=ANY)


def read_goals(campaigns: pa.Table) -> list[Goal]:
    """The goals in the rows of a `campaigns` table."""
    stated = [column for column in COLUMNS if column in campaigns.column_names]
    goals = []
    for row in campaigns.select(["campaign_id", *stated]).to_pylist():
        items, categories, kinds = cells = [_values(row.get(column)) for column in COLUMNS]
        if any(cells):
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
            "category": _category(category),
            "kind": like_pattern(kind.lower()),
        }
        for goal in goals
        for item, category, kind in product(goal.items, goal.categories, goal.kinds)
    ]
    sql.register("goal_rules", pa.Table.from_pylist(rules))
    sql.execute(_MATCH.format(activity=activity))


def _category(value: str) -> str:
    """A regular expression for cells that list this category, or a path that passes through it."""
    if value == "*":
        return ""
    levels = (r"\s+".join(map(re.escape, level.split())) for level in re.split("[>/]", value))
    path = r"\s*[>/]\s*".join(levels).replace(r"\*", ".*")
    return rf"(?i)(^|[|;>/])\s*{path}\s*($|[|;>/])"
