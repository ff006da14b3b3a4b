"""Finds the campaign of a conversion that names only an advertiser or a conversion tag.

Its candidates are the campaigns that list the tag in `campaigns`; else the advertiser's campaigns; else
those that other events pair with the tag; else all, if the data holds one advertiser or one campaign. It goes
to the person's last click on a candidate within the window, else the last view, else the last exposure of any
age, else the only candidate. Whether it then counts as a success is for the seed sets to decide.

A holdout takes no conversion from a real ad. But where it would have won had it been a view, its campaign gets the
conversion too. Otherwise held-out users would seem to convert less than the shown ones, and the ads to work better.
"""

import duckdb
import pyarrow as pa

from conv_assets.people.links import find_links
from conv_assets.project import Scope, tables
from conv_assets.project.store import Artifact
from conv_assets.project.tables.sql import literal

UNKNOWN = "conversion of an unknown advertiser or tag"
UNEXPOSED = "conversion with no ad before it"

_QUERY = r"""
WITH pending AS MATERIALIZED (
    SELECT row_number() OVER () AS _id, * FROM (SELECT DISTINCT * FROM events WHERE campaign_id IS NULL)
), kinds AS (
    SELECT DISTINCT advertiser_id AS advertiser, conversion_id AS tag FROM pending
), seen AS (
    SELECT DISTINCT campaign_id, advertiser_id, conversion_id FROM events WHERE campaign_id NOT NULL
), owned AS (
    SELECT campaign_id, advertiser_id FROM seen UNION SELECT campaign_id, advertiser_id FROM campaigns
), owners AS (
    FROM owned QUALIFY advertiser_id NOT NULL OR count(advertiser_id) OVER (PARTITION BY campaign_id) = 0
), declared AS (
    SELECT campaign_id, trim(unnest(regexp_split_to_array(conversion_id, '[;,|]'))) AS tag FROM campaigns
), links AS (
    SELECT DISTINCT advertiser, tag, campaign_id, rank FROM (
        SELECT kinds.*, campaign_id, 1 AS rank FROM kinds JOIN declared USING (tag)
        UNION SELECT kinds.*, campaign_id, 2 FROM kinds JOIN owners ON advertiser = advertiser_id
        UNION SELECT kinds.*, campaign_id, 3 FROM kinds JOIN seen ON tag = conversion_id
        UNION SELECT kinds.*, campaign_id, 4 FROM kinds, (
            FROM owners WHERE (SELECT count(DISTINCT coalesce(advertiser_id, campaign_id)) = 1 FROM owners))
    ) JOIN owners USING (campaign_id)
    WHERE coalesce(advertiser = advertiser_id, true)
        AND (rank = 1 OR tag IS NULL OR campaign_id NOT IN (SELECT campaign_id FROM declared))
), candidates AS (
    SELECT _id, user_id, timestamp, link.campaign_id
    FROM pending JOIN (FROM links QUALIFY rank = min(rank) OVER (PARTITION BY advertiser, tag)) AS link
    ON advertiser_id IS NOT DISTINCT FROM link.advertiser AND conversion_id IS NOT DISTINCT FROM link.tag
), candidates_by_id AS (
    SELECT _id, coalesce(same.user_id, candidates.user_id) AS user_id, timestamp, campaign_id
    FROM candidates LEFT JOIN people AS own USING (user_id) LEFT JOIN people AS same ON own.person = same.person
), touches AS (
    SELECT _id, c.campaign_id, ad.timestamp, ad.event, epoch(c.timestamp - ad.timestamp) / 86400 AS days
    FROM events AS ad JOIN candidates_by_id AS c USING (user_id, campaign_id)
    WHERE ad.event <> 'conversion' AND ad.timestamp <= c.timestamp
), claims AS (
    SELECT _id, campaign_id, event = 'holdout' AS is_holdout, max((
        CASE WHEN event = 'click' AND days <= {post_click_days} THEN 2
            WHEN event <> 'click' AND days <= {post_view_days} THEN 1 ELSE 0 END,
        timestamp, campaign_id
    )) AS claim
    FROM touches LEFT JOIN campaigns USING (campaign_id) GROUP BY ALL
), last AS (
    SELECT _id, campaign_id AS _touched, row_number() OVER (PARTITION BY _id ORDER BY min(claim)) > 1 AS _is_copy
    FROM (FROM claims QUALIFY coalesce(claim >= max(claim) FILTER (NOT is_holdout) OVER (PARTITION BY _id), true))
    GROUP BY _id, campaign_id
), sole AS (
    SELECT _id, count(*) AS _choices, min(campaign_id) AS _first FROM candidates GROUP BY _id
)
SELECT pending.* EXCLUDE (_id) REPLACE (coalesce(_touched, if(_choices = 1, _first, NULL)) AS campaign_id {key}),
    coalesce(_is_copy, false) AS _is_copy,
    CASE WHEN _choices IS NULL THEN {unknown}
        WHEN _touched IS NULL AND _choices > 1 THEN {unexposed} END AS _reason
FROM pending LEFT JOIN last USING (_id) LEFT JOIN sole USING (_id)
ORDER BY ALL
"""


def tables_with_links(scope: Scope) -> list[Artifact]:
    """Return the other stored tables that may say which ids are one person's."""
    return [table for table in map(scope.store.find, ("activity", "users", "identities")) if table]


def attribute(
    scope: Scope, sql: duckdb.DuckDBPyConnection, cleaned: list[Artifact], campaigns: pa.Table
) -> pa.Table:
    """Return the distinct rows of the cleaned files that had no campaign, each with one or with a `_reason`.

    `_is_copy` marks the further rows of a conversion that goes to several campaigns.
    """
    tables.scan(sql, "events", cleaned)
    linked_ids = find_links(scope, [*tables_with_links(scope), *cleaned]).ids
    sql.register("people", pa.Table.from_pandas(linked_ids[["user_id", "person"]]))
    seeds = scope.settings.seeds
    windows = ("post_click_days", "post_view_days")
    columns = {
        name: campaigns[name] if name in campaigns.column_names else pa.nulls(len(campaigns), pa.string())
        for name in ("campaign_id", "advertiser_id", "conversion_id", *windows)
    }
    sql.register("campaigns", pa.table(columns))
    days = {name: f"coalesce(try_cast({name} AS DOUBLE), {getattr(seeds, name)})" for name in windows}
    # A copy must not be taken for a repeat of the same `unique_by`.
    has_key = "_key" in sql.table("events").columns
    key = ", if(_is_copy, _key || '@' || _touched, _key) AS _key" if has_key else ""
    return sql.sql(
        _QUERY.format(unknown=literal(UNKNOWN), unexposed=literal(UNEXPOSED), key=key, **days)
    ).to_arrow_table()
