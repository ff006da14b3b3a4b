"""Which conversions an ad may take credit for."""

import duckdb
import pandas as pd

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.roster import Campaign, Roster

DAY = 86_400.0


def attribute(
    sql: duckdb.DuckDBPyConnection, scope: Scope, roster: Roster, campaigns: list[Campaign]
) -> None:
    """Create, for these campaigns, with times in seconds since 1970:

    - `rules`: campaign_id, start (of the training window), post_click, post_view;
    - `events`: campaign_id, user_id, event, t, before the as-of day, and `given_id`: the id in the log, whose person
      `user_id` is;
    - `conversions`: campaign_id, user_id, t, and `after` and `exposed`: the kind and time of the last click
      inside its window, else of the last view inside its window, else null.
    """
    settings = [campaign.settings(scope.settings.seeds) for campaign in campaigns]
    rules = {
        "campaign_id": pd.array([campaign.id for campaign in campaigns], "string"),
        "start": [(roster.as_of - each.window_days) * DAY for each in settings],
        "post_click": [each.post_click_days * DAY for each in settings],
        "post_view": [each.post_view_days * DAY for each in settings],
    }
    sql.register("rules", pd.DataFrame(rules))
    tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
    People.open(scope).register(sql)
    sql.execute(f"""
        CREATE VIEW events AS
        SELECT campaign_id, coalesce(person_id, user_id) AS user_id, user_id AS given_id, event, epoch(timestamp) AS t
        FROM ad_events SEMI JOIN rules USING (campaign_id) LEFT JOIN aliases USING (user_id)
        WHERE given_id IS NOT NULL AND epoch(timestamp) < {roster.as_of * DAY};

        CREATE TABLE conversions AS
        WITH converted AS MATERIALIZED (SELECT DISTINCT campaign_id, user_id, t FROM events WHERE event = 'conversion'),
        seen AS MATERIALIZED (
            SELECT * FROM events SEMI JOIN converted USING (campaign_id, user_id) WHERE event IN ('view', 'click')
        )
        SELECT c.campaign_id, c.user_id, c.t,
            CASE WHEN c.t - click.t <= post_click THEN 'click' WHEN c.t - view.t <= post_view THEN 'view' END AS after,
            CASE after WHEN 'click' THEN click.t WHEN 'view' THEN view.t END AS exposed
        FROM converted c
        ASOF LEFT JOIN (FROM seen WHERE event = 'click') click
            ON c.campaign_id = click.campaign_id AND c.user_id = click.user_id AND c.t >= click.t
        ASOF LEFT JOIN seen view ON c.campaign_id = view.campaign_id AND c.user_id = view.user_id AND c.t >= view.t
        JOIN rules ON rules.campaign_id = c.campaign_id
    """)
