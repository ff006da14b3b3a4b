"""Reads from the store what `cutoffs` works on: the run's calendar, the candidates, and each campaign's events."""

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.features.profiles import Profiles
from conv_assets.project import Scope
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds.cutoffs import Calendar, CampaignLog, Candidates
from conv_assets.tables.ends import logs_end

CHECKOUT_HOURS = 3
"""How long a checkout may take. Its pages give the conversion away, and no audience could be in time for it."""


def logs_begin(scope: Scope) -> int:
    """The first day with both activity before it and ad events from it on."""
    activity, ads = (scope.store.get(name).meta for name in tables.LOGS)
    return max(activity["first_day"] + 1, ads["first_day"])


def read_calendar(scope: Scope) -> Calendar:
    as_of = read_roster(scope).as_of
    return Calendar(as_of, logs_begin(scope), min(logs_end(scope), as_of))


def read_candidates(scope: Scope, profiles: Profiles) -> Candidates:
    """The profiled users, without opt-outs."""
    users = pd.concat(profiles.users(shard)[["user_id", "known_from"]] for shard in range(profiles.shards))
    users = users[~users["user_id"].isin(tables.read_small(scope, "opt_outs")["user_id"])]
    return Candidates.of(users["user_id"], users["known_from"].to_numpy())


def read_logs(
    scope: Scope, candidates: Candidates, campaigns: list[Campaign], end: int, as_of: int
) -> list[CampaignLog]:
    """Before the day `end`: all their conversions, and the exposures that can bear on the window of `as_of`."""
    settings = [campaign.settings(scope.settings.seeds) for campaign in campaigns]
    rules = {
        "campaign_id": pa.array([campaign.id for campaign in campaigns], pa.string()),
        "number": np.arange(len(campaigns), dtype=np.int32),
        "first": [as_of - each.training_days for each in settings],
        "post_click": [int(np.ceil(each.post_click_days)) for each in settings],
        "post_view": [int(np.ceil(each.post_view_days)) for each in settings],
    }
    people = {"user_id": pa.array(candidates.ids), "position": np.arange(len(candidates.ids), dtype=np.int32)}
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        sql.register("rules", pa.table(rules))
        sql.register("candidates", pa.table(people))
        # A time of exactly midnight is a date, and says nothing of the hour.
        sql.execute(f"""
            CREATE VIEW events AS
            SELECT rules.*, user_id, event, (timestamp::DATE - DATE '1970-01-01')::INT AS day,
                timestamp::TIME > '00:00' AND hour(timestamp) < {CHECKOUT_HOURS} AS under_way
            FROM ad_events JOIN rules USING (campaign_id) WHERE timestamp < DATE '{day_date(end)}'
        """)
        starts = dict(sql.sql("SELECT number, min(day) FROM events GROUP BY number").fetchall())
        conversions = sql.sql("""
            SELECT number, position, day, bool_or(under_way) FROM events JOIN candidates USING (user_id)
            WHERE event = 'conversion' GROUP BY ALL ORDER BY ALL
        """).fetchnumpy()
        exposures = sql.sql("""
            SELECT number, position, day, (day + max(if(event = 'click', post_click, post_view)))::INT AS until
            FROM events JOIN candidates USING (user_id) WHERE event IN ('view', 'click')
            GROUP BY number, position, day HAVING until >= min(first) ORDER BY number
        """).fetchnumpy()
    columns = [
        np.split(column, np.searchsorted(table["number"], range(1, len(campaigns))))
        for table in (conversions, exposures)
        for column in list(table.values())[1:]
    ]
    return [
        CampaignLog(campaign.id, starts.get(k, end), *(column[k] for column in columns))
        for k, campaign in enumerate(campaigns)
    ]
