"""Says which users passed a campaign's filter on earlier days, from what was known on each of them."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.roster import Campaign
from conv_assets.targeting import traits, user_columns
from conv_assets.targeting.conditions import Condition
from conv_assets.targeting.filters import Filter, columns_of, read_filters, traits_of

# The ids whose events counted for each wanted profile on its day. A link that was not yet known joins nothing.
_PROFILE_MEMBERS = """
CREATE TABLE profile_members AS
SELECT user_id AS profile_id, day, user_id FROM wanted ANTI JOIN memberships USING (user_id)
UNION ALL
SELECT profile_id, day, memberships.user_id
FROM wanted JOIN memberships ON wanted.user_id = profile_id AND since <= day AND day < until"""

_COOLING_OFF = """
SELECT DISTINCT profile_id AS user_id, day, campaign_id
FROM ad_events JOIN cool_offs USING (campaign_id) JOIN profile_members USING (user_id)
WHERE event = 'conversion' AND day - (timestamp::DATE - DATE '1970-01-01') BETWEEN 1 AND cool_off_days"""


def _with_pairs(sql: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> pd.DataFrame:
    """Fetch rows that have `user_id, day`, with the position `pair` in `wanted` in place of those two."""
    rows.create_view("found")
    return sql.sql("SELECT * EXCLUDE (user_id, day) FROM found JOIN wanted USING (user_id, day)").df()


def _pairs_meeting(
    scope: Scope, sql: duckdb.DuckDBPyConnection, filters: list[Filter], wanted: pd.DataFrame
) -> dict[Condition, np.ndarray]:
    """Return, for each condition of the filters, a mask over the rows of `wanted`."""
    conditions = {condition for user_filter in filters for condition in user_filter.conditions}
    masks: dict[Condition, np.ndarray] = {}
    for column in columns_of(filters):
        rows = _with_pairs(sql, user_columns.values_in_force(sql, scope.store.get("users"), column))
        cells = rows.set_index("pair")["cell"].reindex(wanted["pair"])
        masks |= {condition: condition.holds(cells) for condition in conditions if condition.column == column}
    if definitions := traits_of(filters):
        days = wanted["day"].unique().tolist()
        by_trait = dict(
            list(_with_pairs(sql, traits.values_for_profiles(scope, sql, definitions, days)).groupby("trait"))
        )
        for condition in conditions - masks.keys():
            values = np.full(len(wanted), traits.value_without_rows(definitions[condition.column]))
            if (rows := by_trait.get(condition.column)) is not None:
                values[rows["pair"]] = rows["value"]
            masks[condition] = condition.holds_for_numbers(values)
    return masks


def _pairs_cooling_off(
    scope: Scope, sql: duckdb.DuckDBPyConnection, cool_off_days: dict[str, int]
) -> dict[object, pd.Series]:
    """Return, by campaign id, the positions in `wanted` of those who had converted within its `cool_off_days`."""
    if not cool_off_days:
        return {}
    tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
    sql.register(
        "cool_offs",
        pa.table({"campaign_id": list(cool_off_days), "cool_off_days": list(cool_off_days.values())}),
    )
    return dict(list(_with_pairs(sql, sql.sql(_COOLING_OFF)).groupby("campaign_id")["pair"]))


def passes_filters(
    scope: Scope, campaigns: Sequence[Campaign], examples: Sequence[pd.DataFrame]
) -> list[np.ndarray]:
    """Return, for each campaign, whether each of its examples passed `audience_only` and `cool_off_days` on its day.

    Each log is read once for all campaigns, and none is read if no campaign has a filter. Opt-outs, robots and the
    converters of a campaign without `repeat` are not part of a filter.

    Args:
        scope: It must hold `filters.SETTINGS`, `users`, `people`, `activity` and `ad_events`.
        campaigns: The campaigns, with or without a filter.
        examples: For each campaign, rows with a profile's `user_id` and a cut-off `day`, counted from 1970.
    """
    passes = [np.ones(len(rows), bool) for rows in examples]
    filters = {
        index: user_filter
        for index, user_filter in enumerate(read_filters(scope, campaigns))
        if user_filter and len(examples[index])
    }
    if not filters:
        return passes
    stacked = pd.concat([examples[index][["user_id", "day"]] for index in filters], ignore_index=True)
    stacked = stacked.astype({"user_id": "str", "day": np.int32})
    stacked["pair"] = stacked.groupby(["user_id", "day"], sort=False).ngroup()
    wanted = stacked.drop_duplicates("pair")
    cool_off_days = {
        campaigns[index].id: user_filter.cool_off_days
        for index, user_filter in filters.items()
        if user_filter.cool_off_days
    }
    with scope.sql() as sql:
        sql.register("wanted", pa.Table.from_pandas(wanted, preserve_index=False))
        People.open(scope).register(sql)
        sql.execute(_PROFILE_MEMBERS)
        meeting = _pairs_meeting(scope, sql, list(filters.values()), wanted)
        cooling_off = _pairs_cooling_off(scope, sql, cool_off_days)

    ends = np.cumsum([len(examples[index]) for index in filters])
    for index, pairs in zip(filters, np.split(stacked["pair"].to_numpy(), ends[:-1]), strict=True):
        passes[index] = ~np.isin(pairs, cooling_off.get(campaigns[index].id, []))
        for condition in filters[index].conditions:
            passes[index] &= meeting[condition][pairs]
    return passes
