"""The conversions since the first list, including those that have since aged out of the input."""

import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.incrementality.record import LOSS
from conv_assets.project import Scope
from conv_assets.project.ledger import Ledger
from conv_assets.roster import read_roster
from conv_assets.tables import goals

_MANY_CONVERTERS = 20
CONVERSIONS = Ledger(
    "conversions",
    pa.schema(
        dict.fromkeys(["campaign_id", "user_id"], pa.string())
        | {"timestamp": pa.timestamp("us"), "value": pa.float64()}
        | dict.fromkeys(["day", "day_rows", "run"], pa.int64())
    ),
    LOSS,
)
"""Each conversion that a published `run` saw, with the most ad events that the log ever had on its day."""


def read_conversions(scope: Scope, since: int) -> pd.DataFrame:
    """The ledger's columns, for all conversions from this day on but those of opt-outs. `run` is null for new ones.

    A campaign's rows of one user and instant are one conversion. One that has left the log has aged out if its day has
    lost rows, and the campaign has no earlier one left on that day. Otherwise it was corrected, and is forgotten.
    """
    slices = tables.event_slices(scope, "ad_events", since) or tables.event_slices(scope, "ad_events")[-1:]
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", slices)
        sql.register("remembered", pa.Table.from_pandas(CONVERSIONS.rows(scope), CONVERSIONS.schema))
        sql.register("opt_outs", scope.store.get("opt_outs").folder.read_table(tables.ROWS, ["user_id"]))
        rows = sql.sql(f"""
            WITH dated AS NOT MATERIALIZED (
                SELECT *, timestamp::DATE - DATE '1970-01-01' AS _day FROM ad_events
                WHERE timestamp >= DATE '{day_date(since)}'
            ), days AS (
                SELECT _day AS day, count(*) AS day_rows FROM dated GROUP BY ALL
            ), logged AS MATERIALIZED (
                SELECT campaign_id, user_id, timestamp, sum(value::DECIMAL(38, 9))::DOUBLE AS value, _day AS day
                FROM dated WHERE event = 'conversion' AND user_id NOT NULL GROUP BY ALL
            ), openings AS (
                SELECT campaign_id, day, min(timestamp) AS opening FROM logged GROUP BY ALL
            )
            FROM (
                SELECT logged.*, greatest(days.day_rows, remembered.day_rows) AS day_rows, run
                FROM logged JOIN days USING (day) LEFT JOIN remembered USING (campaign_id, user_id, timestamp)
                UNION ALL BY NAME
                SELECT remembered.* FROM remembered LEFT JOIN days USING (day)
                LEFT JOIN openings USING (campaign_id, day)
                WHERE day >= {since} AND coalesce(days.day_rows, 0) < remembered.day_rows
                    AND (opening IS NULL OR timestamp < opening)
            ) ANTI JOIN opt_outs USING (user_id) ORDER BY campaign_id, user_id, timestamp
        """)
        return rows.to_arrow_table().to_pandas()


def logged_only_after_ads(scope: Scope, since: int) -> set[str]:
    """The campaigns of whose many converters since this day every one has a view, click or holdout of theirs.

    Ad servers often log only the conversions that they can credit to an ad. A control group then seems to buy nothing,
    and the ads to cause everything. A campaign with a goal has its conversions from `activity`, and is never named.
    """
    with_goal = {
        each.id for each in read_roster(scope).campaigns.values() if each.columns.keys() & goals.COLUMNS
    }
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        campaigns = sql.sql(f"""
            WITH converters AS MATERIALIZED (
                SELECT DISTINCT campaign_id, user_id FROM ad_events
                WHERE event = 'conversion' AND user_id NOT NULL AND timestamp >= DATE '{day_date(since)}'
            ), reached AS (
                SELECT DISTINCT campaign_id, user_id, true AS is_reached
                FROM ad_events SEMI JOIN converters USING (campaign_id, user_id) WHERE event <> 'conversion'
            )
            SELECT campaign_id FROM converters LEFT JOIN reached USING (campaign_id, user_id)
            GROUP BY ALL HAVING count(is_reached) = count(*) AND count(*) >= {_MANY_CONVERTERS}
        """)
        return {campaign_id for (campaign_id,) in campaigns.fetchall()} - with_goal
