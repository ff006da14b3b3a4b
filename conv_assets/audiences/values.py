"""Estimates what a user who converts on a campaign will spend within its horizon: a level times a factor.

The **factor** is the user's. Each purchase is compared, in logarithms, with what the same product usually costs. A
user's mean difference is shrunk towards none by n / (n + k), for n purchases and k the variance within users over
that between them. A difference counts for at most three standard deviations.

The **level** is the campaign's: its past converters' revenue over their factors, in which nobody counts for more
than ten times the median. A campaign with few converters leans on the others.

A refund is a negative `value`, or a row whose kind says so. It undoes the user's latest purchase of that product at
that value or, if there is none, takes its share off all of them. Sums are of decimals, so that they do not depend
on the order of the rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.tables.sql import fetch
from conv_assets.roster import read_roster

NAME = "audience_values"
_LEVELS = "levels.parquet"
_FACTORS = pa.schema({"user_id": pa.string(), "factor": pa.float64()})
_MAX_DEVIATIONS = 3
_MAX_MEDIANS = 10
_CONVERTERS_TO_STAND_ALONE = 5
"""With fewer converters than this, a campaign's level is shrunk towards the default."""

# A `product` is an item, a category or a campaign. A purchase's `share` is the part of it that was not refunded.
_PURCHASES = """
CREATE MACRO exact(x) AS least(greatest(x, -1e15), 1e15)::DECIMAL(30, 9);
CREATE MACRO total(x) AS sum(exact(x))::DOUBLE;
CREATE MACRO less_refunds(name) AS TABLE
    WITH refunded AS (
        SELECT DISTINCT user_id, product FROM query_table(name) WHERE value < 0
    ), numbered AS (
        SELECT *, row_number() OVER (PARTITION BY user_id, product, value ORDER BY timestamp DESC) AS nth
        FROM query_table(name) SEMI JOIN refunded USING (user_id, product)
    ), matched AS (
        SELECT *, count(*) OVER (PARTITION BY user_id, product, abs(value), nth) = 2 AS is_undone FROM numbered
    ), sums AS (
        SELECT user_id, product, total(value) AS net, total(greatest(value, 0)) AS gross
        FROM matched WHERE NOT is_undone GROUP BY ALL
    )
    SELECT user_id, timestamp, product, value, if(is_undone OR net <= 0, 0, net / gross) AS share
    FROM matched LEFT JOIN sums USING (user_id, product) WHERE value > 0
    UNION ALL
    SELECT user_id, timestamp, product, value, 1
    FROM query_table(name) ANTI JOIN refunded USING (user_id, product);
CREATE VIEW signed_lines AS
    SELECT user_id, timestamp, coalesce(item_id, category, '') AS product,
        if(regexp_matches(coalesce(kind, ''), '(?i)refund|return|cancel'), -abs(value), value) AS value
    FROM activity ANTI JOIN opt_outs USING (user_id) WHERE value <> 0 AND timestamp < DATE '{end}';
CREATE VIEW signed_conversions AS
    SELECT user_id, timestamp, campaign_id AS product, total(value) AS value
    FROM ad_events ANTI JOIN opt_outs USING (user_id)
    WHERE event = 'conversion' AND user_id NOT NULL AND value <> 0 AND timestamp < DATE '{end}' GROUP BY ALL;
CREATE TABLE lines AS FROM less_refunds('signed_lines');
-- A conversion that is also in `activity` shares the fate of the line of that moment that is nearest in value.
CREATE TABLE conversions AS
    SELECT conversion.product AS campaign_id, user_id, timestamp, count(lines.value) > 0 AS is_line,
        conversion.value * least(
            conversion.share, coalesce(arg_min(lines.share, (abs(lines.value - conversion.value), lines.share)), 1)
        ) AS revenue
    FROM less_refunds('signed_conversions') AS conversion LEFT JOIN lines USING (user_id, timestamp)
    GROUP BY conversion.product, user_id, timestamp, conversion.value, conversion.share;
"""
# A `difference` is the log of what a user paid for a product on one day, less the mean of that over all its buyers.
_DIFFERENCES = """
CREATE TABLE differences AS
    WITH purchases AS (
        SELECT user_id, product, ln(total(value * share)) AS size
        FROM (
            SELECT user_id, timestamp, product, value, share FROM lines
            UNION ALL
            SELECT user_id, timestamp, 'campaign ' || campaign_id, revenue, 1 FROM conversions WHERE NOT is_line
        ) GROUP BY user_id, product, timestamp::DATE HAVING total(value * share) > 0
    ), usual AS (
        SELECT product, total(size) / count(*) AS size, count(*) AS n
        FROM purchases GROUP BY product HAVING n > 1
    )
    SELECT user_id, (purchases.size - usual.size) * sqrt(n / (n - 1)) AS difference
    FROM purchases JOIN usual USING (product);
CREATE TABLE spenders AS
    WITH limits AS (SELECT {most} * sqrt(pi() / 2) * total(abs(difference)) / count(*) AS most FROM differences),
    clipped AS (SELECT user_id, least(greatest(difference, -most), most) AS x FROM differences, limits)
    SELECT user_id, count(*) AS n, total(x) / n AS mean, total(x ^ 2) - n * mean ^ 2 AS squares
    FROM clipped GROUP BY user_id;
"""
_CAMPAIGN_LEVELS = """
WITH periods AS (
    SELECT campaign_id, user_id, repeat, (DATE '{end}' - 1 - timestamp::DATE) // horizon AS age,
        total(revenue) AS revenue
    FROM conversions JOIN horizons USING (campaign_id) GROUP BY ALL
), converters AS (
    SELECT campaign_id, revenue, coalesce(factor, 1) AS factor FROM periods LEFT JOIN factors USING (user_id)
    QUALIFY repeat OR age = max(age) OVER (PARTITION BY campaign_id, user_id)
), medians AS (
    SELECT campaign_id, quantile_disc(revenue / factor, 0.5) AS median FROM converters WHERE revenue > 0 GROUP BY ALL
)
SELECT campaign_id, total(least(revenue, {most} * median * factor)) / total(factor) AS level, count(*) AS converters
FROM converters JOIN medians USING (campaign_id) GROUP BY ALL HAVING level > 0 ORDER BY ALL
"""


class ValueFacts(Facts):
    """The facts of the working artifact `audience_values`."""

    usual_level: float | None
    """The level of the median campaign or, if no conversion has a value, the median order in `activity`."""


@dataclass(frozen=True)
class ValueLevels:
    """The revenue of a typical converter.

    Attributes:
        by_campaign: By id, for the campaigns that have conversions with a value.
        default: For all other campaigns. It is None if nothing in the input has a value.
    """

    by_campaign: Mapping[str, float]
    default: float | None

    @staticmethod
    def read(values: Artifact) -> "ValueLevels":
        """Read the levels from the artifact of `build_values`."""
        rows = values.folder.read_frame(_LEVELS)
        by_campaign = dict(zip(rows["campaign_id"], rows["level"], strict=True))
        return ValueLevels(by_campaign, ValueFacts.of(values).usual_level)


def read_purchases(scope: Scope, sql: duckdb.DuckDBPyConnection, end: int) -> None:
    """Create the table `conversions`: those before this day that have a value, with their `revenue` after refunds."""
    for log in tables.LOGS:
        People.open(scope).scan(sql, log, tables.event_slices(scope, log))
    opt_outs = scope.store.get("opt_outs").folder.url(tables.ROWS)
    sql.read_parquet(tables.exact(opt_outs), hive_partitioning=False).create_view("opt_outs")
    sql.execute(_PURCHASES.format(end=day_date(end)))


def _find_factors(sql: duckdb.DuckDBPyConnection) -> None:
    """Create the table `factors`. The two variances are estimated by moments."""
    sql.execute(_DIFFERENCES.format(most=_MAX_DEVIATIONS))
    [(users, purchases, squares, spread, noise)] = sql.sql(
        "SELECT count(*), sum(n), total(squares), total(mean ^ 2), total(1 / n) FROM spenders"
    ).fetchall()
    # Where nobody has bought twice, nothing shows that one purchase says anything of the next.
    within = squares / (purchases - users) if users and purchases > users else None
    between = 0 if within is None else (spread - within * noise) / users
    shrunk = f"mean * n / (n + {max(within or 0, 0) / between})" if between > 0 else "0"
    sql.execute(f"CREATE TABLE factors AS SELECT user_id, round(exp({shrunk}), 6) AS factor FROM spenders")


def _default_level(sql: duckdb.DuckDBPyConnection, levels: pd.DataFrame) -> float | None:
    """Return the median of the campaigns' levels or, if no campaign has one, the median order in `activity`."""
    if len(levels):
        return levels["level"].repeat(np.minimum(levels["converters"], _CONVERTERS_TO_STAND_ALONE)).median()
    orders = "SELECT total(value * share) AS size FROM lines GROUP BY user_id, timestamp HAVING size > 0"
    return sql.sql(f"SELECT median(size) FROM ({orders})").fetchall()[0][0]


def _shrink_levels(levels: pd.DataFrame, default: float | None) -> pd.DataFrame:
    """Move the level of each campaign with few converters towards the default, by a weighted geometric mean."""
    weight = np.minimum(levels["converters"] / _CONVERTERS_TO_STAND_ALONE, 1)
    return levels.assign(level=levels["level"] ** weight * (default or 1) ** (1 - weight))


def build_values(scope: Scope) -> Artifact:
    """Return the artifact with each buyer's `user_id, factor`, and with the levels that `ValueLevels` reads."""
    roster = read_roster(scope)
    horizons = []
    for campaign in roster.campaigns.values():
        seeds = campaign.settings(scope.settings.seeds)
        horizons.append({"campaign_id": campaign.id, "horizon": seeds.horizon_days, "repeat": seeds.repeat})

    def write(folder: Folder) -> ValueFacts:
        with scope.sql() as sql:
            read_purchases(scope, sql, roster.as_of)
            _find_factors(sql)
            folder.write_batches(tables.ROWS, _FACTORS, fetch(sql.table("factors")))
            sql.register("horizons", pa.Table.from_pylist(horizons))
            levels = sql.sql(_CAMPAIGN_LEVELS.format(end=day_date(roster.as_of), most=_MAX_MEDIANS)).df()
            default = _default_level(sql, levels)
        folder.write_table(_LEVELS, _shrink_levels(levels, default))
        return ValueFacts(usual_level=default)

    inputs = filter(None, map(scope.store.find, (*tables.LOGS, "people", "opt_outs")))
    return scope.store.build(NAME, write, inputs=inputs, params=[roster.as_of, horizons])
