"""The conversions since the first list, including those that have since aged out of the input."""

import pandas as pd

from conv_assets.audiences.incrementality import reconciling
from conv_assets.audiences.incrementality.record import LOSS, opt_out_digests, person_digests
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger
from conv_assets.project.tables import goals
from conv_assets.roster import read_roster

_MANY_CONVERTERS = 20
CONVERSIONS = Ledger("conversions", reconciling.SCHEMA, LOSS)
"""Each conversion that a published run saw since the first list that is still followed, but for those of opt-outs."""


def without_opt_outs(scope: Scope, conversions: pd.DataFrame) -> pd.DataFrame:
    """Return the conversions without those of the stored `opt_outs`."""
    return conversions[~conversions["user"].isin(opt_out_digests(scope))]


def by_person(conversions: pd.DataFrame, linked_ids: pd.DataFrame) -> pd.DataFrame:
    """Return the conversions with their `day`, and their person's digest in `user`. See `People.ids_by_digest`."""
    conversions = conversions.assign(
        user=person_digests(conversions["user"], linked_ids), day=reconciling.days_of(conversions)
    )
    identity = ["campaign_id", "user", "timestamp"]
    return conversions.sort_values([*identity, "value"]).drop_duplicates(identity)


def read_conversions(scope: Scope, since: int) -> pd.DataFrame:
    """Return all conversions from this day on but those of opt-outs, `by_person`."""
    conversions = without_opt_outs(scope, reconciling.reconcile(scope, CONVERSIONS.rows(scope), since))
    return by_person(conversions, People.open(scope).ids_by_digest(DigestKey.read(scope)))


def logged_only_after_ads(scope: Scope, since: int) -> set[str]:
    """Return the ids of the campaigns that have many converters since this day, all with a view, click or holdout.

    Ad servers often log only the conversions that they can credit to an ad. A control group then seems to buy nothing,
    and the ads to cause everything. A campaign with a goal has its conversions from `activity`, and is never named.
    """
    with_goal = {
        campaign.id
        for campaign in read_roster(scope).campaigns.values()
        if campaign.columns.keys() & goals.COLUMNS
    }
    with scope.sql() as sql:
        People.open(scope).scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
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
