"""Infers the products of a campaign that states no goal, from what its converters did on the days they converted.

An item or a category is the campaign's if some kind of event on it nearly always comes with a conversion. That is
known only in hindsight, and a model that was told of a product because of a purchase would then "predict" that very
purchase. So the product counts only from the day after the converters who revealed it.
"""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

_FEWEST_CONVERTERS = 2
_LEAST_PRECISION = 0.75
"""The share of a product's events that must fall on a day on which the user converted."""
_SOLE_PRODUCT_SHARE = 0.9
"""A product that this share of the converters had explains the campaign, and any other was merely in their baskets."""

_INFER = f"""
CREATE TEMP VIEW campaign_events AS
SELECT campaign_id, user_id, event, timestamp::DATE AS day FROM ad_events SEMI JOIN goalless USING (campaign_id);

CREATE TEMP VIEW product_events AS
SELECT user_id, timestamp::DATE AS day, coalesce(kind, '') AS kind, item_id, category FROM activity
WHERE (item_id NOT NULL OR category NOT NULL) AND coalesce(value, 0) >= 0;

CREATE TEMP TABLE conversions AS
SELECT DISTINCT campaign_id, user_id, day FROM campaign_events WHERE event = 'conversion';

CREATE TEMP TABLE candidates AS
WITH by_converter AS (
    SELECT campaign_id, kind, field, product, user_id, min(day) AS first_day, count(*) AS events
    FROM (FROM product_events JOIN conversions USING (user_id, day)) UNPIVOT (product FOR field IN (item_id, category))
    GROUP BY ALL
)
SELECT campaign_id, kind, field, product, count(*) AS converters, sum(events) AS converting_events,
    min(first_day, {_FEWEST_CONVERTERS})[{_FEWEST_CONVERTERS}] + 1 - DATE '1970-01-01' AS known_from
FROM by_converter GROUP BY ALL HAVING count(*) >= {_FEWEST_CONVERTERS};

CREATE TEMP TABLE implied_goals AS
WITH daily AS (
    SELECT kind, field, product, day, count(*) AS events
    FROM product_events UNPIVOT (product FOR field IN (item_id, category))
    SEMI JOIN candidates USING (kind, field, product) GROUP BY ALL
), remaining AS (
    SELECT *, sum(events) OVER (PARTITION BY kind, field, product ORDER BY day DESC) AS events_from_day FROM daily
), campaigns AS (
    SELECT campaign_id, min(day) AS start, count(DISTINCT user_id) FILTER (event = 'conversion') AS all_converters
    FROM campaign_events GROUP BY campaign_id
), precise AS (
    SELECT candidates.*, converters >= {_SOLE_PRODUCT_SHARE} * all_converters AS explains_campaign
    FROM candidates JOIN campaigns USING (campaign_id)
    ASOF JOIN remaining ON candidates.kind = remaining.kind AND candidates.field = remaining.field
        AND candidates.product = remaining.product AND start <= day
    WHERE converting_events >= {_LEAST_PRECISION} * events_from_day
)
SELECT campaign_id, kind, field, product, known_from FROM precise
QUALIFY explains_campaign = bool_or(explains_campaign) OVER (PARTITION BY campaign_id)
"""


def infer_goals(sql: duckdb.DuckDBPyConnection, campaign_ids: Sequence[str]) -> None:
    """Create the table `implied_goals` for these campaigns, from the views `activity` and `ad_events`.

    A row says that events of a `kind`, in which the column `field` has the value `product`, are the conversions of
    `campaign_id`. `known_from` is the first cut-off day on which that may be used, in days since 1970.
    """
    sql.register("goalless", pa.table({"campaign_id": pa.array(campaign_ids, pa.string())}))
    sql.execute(_INFER)
