"""Attributes conversions to the last click or view before them."""

import duckdb
import pandas as pd

from conv_assets.people import People
from conv_assets.project.inputs import Log
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.roster import Campaign

DAY = 86_400.0
"""The seconds in a day."""


def attribute(
    sql: duckdb.DuckDBPyConnection,
    ad_events: Log,
    people: People,
    as_of: int,
    defaults: SeedSettings,
    campaigns: list[Campaign],
) -> None:
    """Create three tables in the connection for these campaigns, with times in seconds since 1970.

    - `rules`: campaign_id, start (of the training window), post_click, post_view;
    - `events`: campaign_id, user_id, event, t, before the as-of day, and `given_id`: the id in the log, whose person
      `user_id` is;
    - `conversions`: campaign_id, user_id, t, and `after` and `exposed`: the kind and time of the last click
      inside its window, else of the last view inside its window, else null.

    The windows are those of `defaults`, unless a campaign has its own.
    """
    settings = [campaign.settings(defaults) for campaign in campaigns]
    rules = {
        "campaign_id": pd.array([campaign.id for campaign in campaigns], "string"),
        "start": [(as_of - seeds.window_days) * DAY for seeds in settings],
        "post_click": [seeds.post_click_days * DAY for seeds in settings],
        "post_view": [seeds.post_view_days * DAY for seeds in settings],
    }
    sql.register("rules", pd.DataFrame(rules))
    ad_events.scan(sql)
    people.register(sql)
    sql.execute(f"""
        CREATE VIEW events AS
        SELECT campaign_id, coalesce(person_id, user_id) AS user_id, user_id AS given_id, event, epoch(timestamp) AS t
        FROM ad_events SEMI JOIN rules USING (campaign_id) LEFT JOIN aliases USING (user_id)
        WHERE given_id IS NOT NULL AND epoch(timestamp) < {as_of * DAY};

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
