"""Finds the features of a profile that are about each campaign's goal, so that a user's history with it can be read.

The result is the file `goal_features.parquet` of `campaign_vectors`. It has these columns:

- `campaign_id`, which is null in the rows that hold for every campaign.
- `feature`: the `feature_keys` of a feature's name. The name is not stored, since it may be blocked or personal.
- `role`: the `GoalRole` that the feature has for the campaign. It may have several.
- `known_from`: the first cut-off day on which it has that role, or `ALWAYS`.
"""

from collections.abc import Sequence
from enum import IntEnum

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.features.arrays import hashes, texts_of
from conv_assets.features.implied_goals import infer_goals
from conv_assets.features.kinds import FunnelStep, funnel_steps, plain_kind
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.people.graph import ALWAYS
from conv_assets.project.store import Folder
from conv_assets.project.tables.goals import ANY, Goal, match_goals

FILE = "goal_features.parquet"
_SCHEMA = pa.schema(
    {"campaign_id": pa.string(), "feature": pa.int64(), "role": pa.int8(), "known_from": pa.int32()}
)
_MOST_ITEMS = 5000
"""A goal or a category is represented by this many of its commonest pairs of an item and a kind of event."""


class GoalRole(IntEnum):
    """What a feature's events are to a campaign. Each group of three is in the order of `FunnelStep`."""

    GOAL_VIEWS = 0
    GOAL_CARTS = 1
    GOAL_PURCHASES = 2
    CATEGORY_EVENTS = 3
    """Events of any kind in the categories of the goal's products."""
    CATEGORY_CARTS = 4
    CATEGORY_PURCHASES = 5
    ALL_CARTS = 6
    ALL_PURCHASES = 7


_CREATE_CATALOGUE = """
CREATE TEMP TABLE catalogue AS
SELECT item_id, category, coalesce(kind, '') AS kind, 0 AS value,
    count(*) AS events, count(*) FILTER (activity.value > 0) AS paid
FROM activity GROUP BY ALL;

CREATE TEMP TABLE goal_members (campaign_id TEXT, item_id TEXT, category TEXT, known_from INT);
CREATE TEMP TABLE goal_kinds (campaign_id TEXT, kind TEXT);
"""
_KINDS = """
SELECT kind, coalesce(sum(events) FILTER (coalesce(item_id, category) NOT NULL), 0) AS events,
    coalesce(sum(paid) FILTER (coalesce(item_id, category) NOT NULL), 0) AS paid
FROM catalogue GROUP BY kind
"""
_ADD_IMPLIED = """
INSERT INTO goal_kinds SELECT DISTINCT campaign_id, kind FROM implied_goals;
INSERT INTO goal_members
SELECT campaign_id, item_id, category, known_from
FROM implied_goals JOIN catalogue ON item_id = product WHERE field = 'item_id'
UNION
SELECT campaign_id, item_id, category, known_from
FROM implied_goals JOIN catalogue ON category = product WHERE field = 'category'
"""
_CREATE_FEATURES = f"""
CREATE TEMP TABLE item_features AS
SELECT item_id, kind, 'item:' || plain || ':' || item_id AS feature, step, sum(events) AS events
FROM catalogue JOIN steps USING (kind) WHERE item_id NOT NULL GROUP BY ALL;

CREATE TEMP TABLE main_categories AS
SELECT item_id, min((-events, category))[2] AS category FROM (
    SELECT item_id, category, sum(events) AS events FROM catalogue
    WHERE item_id NOT NULL AND category NOT NULL GROUP BY ALL
) GROUP BY item_id;

CREATE TEMP TABLE goal_cells AS
SELECT campaign_id, coalesce(main_categories.category, goal_members.category) AS category, min(known_from) AS known_from
FROM goal_members LEFT JOIN main_categories USING (item_id)
WHERE coalesce(main_categories.category, goal_members.category) NOT NULL GROUP BY ALL;

CREATE TEMP TABLE goal_item_features AS
SELECT campaign_id, feature, known_from,
    if(goal_kinds.kind IS NULL, step, {FunnelStep.PURCHASE}) + {GoalRole.GOAL_VIEWS} AS role
FROM (SELECT campaign_id, item_id, min(known_from) AS known_from FROM goal_members GROUP BY ALL)
JOIN item_features USING (item_id) LEFT JOIN goal_kinds USING (campaign_id, kind)
QUALIFY row_number() OVER (PARTITION BY campaign_id ORDER BY events DESC, feature) <= {_MOST_ITEMS};
"""
_BY_CATEGORY = f"""
SELECT campaign_id, feature, known_from, {GoalRole.CATEGORY_EVENTS} AS role FROM goal_cells JOIN leaves USING (category)
UNION ALL
SELECT campaign_id, feature, known_from, {GoalRole.GOAL_VIEWS} AS role
FROM goal_cells JOIN leaves USING (category) ANTI JOIN goal_item_features USING (campaign_id)
"""
"""A category's own feature counts events of every kind. It also stands in for a goal whose events name no items."""
_BY_FUNNEL_STEP = f"""
WITH category_items AS (
    FROM item_features JOIN main_categories USING (item_id) WHERE step <> {FunnelStep.VIEW}
    QUALIFY row_number() OVER (PARTITION BY category ORDER BY events DESC, feature) <= {_MOST_ITEMS}
)
SELECT campaign_id, feature, known_from, step + {GoalRole.CATEGORY_EVENTS} AS role
FROM goal_cells JOIN category_items USING (category)
QUALIFY row_number() OVER (PARTITION BY campaign_id ORDER BY events DESC, feature) <= {_MOST_ITEMS}
UNION ALL
SELECT NULL, 'kind:' || plain, {ALWAYS}, if(step = {FunnelStep.CART}, {GoalRole.ALL_CARTS}, {GoalRole.ALL_PURCHASES})
FROM steps WHERE step <> {FunnelStep.VIEW}
"""
_BY_KIND_ALONE = f"""
SELECT campaign_id, 'kind:' || plain AS feature, {ALWAYS} AS known_from, {GoalRole.GOAL_PURCHASES} AS role
FROM goal_kinds JOIN steps USING (kind) SEMI JOIN productless USING (campaign_id)
"""


def feature_keys(names: pd.Series) -> np.ndarray:
    """Return the numbers that stand for these names of features."""
    return hashes(texts_of(pa.array(names, pa.large_string())))


def read_goal_features(folder: Folder) -> pd.DataFrame:
    """Return the table that is stored in this folder. It is empty if an earlier release wrote the folder."""
    return folder.read_frame(FILE) if folder.exists(FILE) else _SCHEMA.empty_table().to_pandas()


def _register_steps(sql: duckdb.DuckDBPyConnection) -> int:
    """Create the view `steps`, with each `kind`, its `plain` spelling and its `step`. Return the number of kinds."""
    kinds = sql.sql(_KINDS).df()
    plain = [plain_kind(kind) for kind in kinds["kind"]]
    step_of = funnel_steps(kinds[["events", "paid"]].groupby(np.array(plain, str)).sum())
    columns = {
        "kind": pa.array(kinds["kind"], pa.string()),
        "plain": pa.array(plain, pa.string()),
        "step": pa.array([step_of[kind] for kind in plain], pa.int8()),
    }
    sql.register("steps", pa.table(columns))
    return len(step_of)


def _register_leaves(sql: duckdb.DuckDBPyConnection, taxonomy: Taxonomy) -> None:
    """Create the view `leaves`: for each `category` cell of a goal, the `feature` of each deepest category in it."""
    leaves = []
    for (cell,) in sql.sql("SELECT DISTINCT category FROM goal_cells").fetchall():
        names = set(taxonomy.expand(cell))
        parents = {name.rpartition(" > ")[0] for name in names}
        leaves += [{"category": cell, "feature": f"category:{name}"} for name in names - parents]
    schema = pa.schema({"category": pa.string(), "feature": pa.string()})
    sql.register("leaves", pa.Table.from_pylist(leaves, schema))


def _add_stated(sql: duckdb.DuckDBPyConnection, goals: Sequence[Goal]) -> None:
    """Add to `goal_members` the products that these goals name, and to `goal_kinds` the kinds that meet them."""
    if goals:
        match_goals(sql, "catalogue", goals)
        sql.execute("INSERT INTO goal_kinds SELECT DISTINCT campaign_id, kind FROM goal_rows")
    productless = [goal.campaign_id for goal in goals if goal.items == goal.categories == ANY]
    sql.register("productless", pa.table({"campaign_id": pa.array(productless, pa.string())}))
    if with_products := [goal.of_any_kind() for goal in goals if goal.campaign_id not in productless]:
        match_goals(sql, "catalogue", with_products)
        sql.execute(
            f"INSERT INTO goal_members SELECT DISTINCT campaign_id, item_id, category, {ALWAYS} FROM goal_rows"
        )


def find_goal_features(
    sql: duckdb.DuckDBPyConnection, goals: Sequence[Goal], goalless: Sequence[str], taxonomy: Taxonomy
) -> pa.Table:
    """Return the table that this module's docstring describes.

    Args:
        sql: A connection with the views `activity` and `ad_events`, which end before the as-of day.
        goals: The goals that campaigns state.
        goalless: The ids of the other campaigns, whose products are inferred from their conversions.
        taxonomy: Names the categories as the profiles do.
    """
    sql.execute(_CREATE_CATALOGUE)
    kind_count = _register_steps(sql)
    _add_stated(sql, goals)
    if goalless:
        infer_goals(sql, goalless)
        sql.execute(_ADD_IMPLIED)
    sql.execute(_CREATE_FEATURES)
    _register_leaves(sql, taxonomy)

    queries = ["FROM goal_item_features", _BY_CATEGORY, _BY_KIND_ALONE]
    if kind_count > 1:  # Otherwise they repeat the category's own feature and the user's summaries.
        queries.append(_BY_FUNNEL_STEP)
    rows = sql.sql(f"""
        SELECT campaign_id, feature, role, min(known_from) AS known_from
        FROM ({" UNION ALL ".join(f"({query})" for query in queries)}) GROUP BY ALL ORDER BY ALL
    """).df()
    return pa.Table.from_pandas(
        rows.assign(feature=feature_keys(rows["feature"])), _SCHEMA, preserve_index=False
    )
