"""Reads from the store what `cutoffs` works on: the run's calendar, the candidates, and each campaign's events."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.ids import is_in
from conv_assets.project.inputs import Log, Table
from conv_assets.project.tables.ends import logs_end
from conv_assets.project.tables.facts import LogFacts
from conv_assets.roster import Campaign, Roster, read_roster
from conv_assets.seeds.candidates import Candidates, draws_of
from conv_assets.seeds.cutoffs import Calendar, CampaignLog

MOST_USERS = 400_000
"""With more profiled users than this, the `Candidates` are a sample."""
CHECKOUT_HOURS = 3
"""How long a checkout may take. Its pages give the conversion away, and no audience could be in time for it."""


_CONVERSIONS = f"""
    WITH conversions AS (
        SELECT number, user_id, coalesce(person_id, user_id) AS person_id, day, under_way,
            user_id IN (SELECT user_id FROM memberships) AS has_joined
        FROM events LEFT JOIN aliases USING (user_id) WHERE event = 'conversion'
    ), labelled AS (
        SELECT number, position, day, under_way, user_id, profile_id, user_id = profile_id AND NOT has_joined AS is_own
        FROM conversions JOIN candidates USING (person_id)
    )
    SELECT number, position, day, bool_or(under_way),
        min(if(is_own, {ALWAYS}, coalesce(since, {NEVER}))), max(if(is_own, {NEVER}, coalesce(until, {ALWAYS})))
    FROM labelled LEFT JOIN memberships USING (user_id, profile_id) GROUP BY ALL ORDER BY ALL"""
"""Each campaign's conversions by candidate and day, with the columns of `CampaignLog` after the campaign's number."""
_EXPOSURES = """
    WITH exposures AS (
        SELECT events.*, coalesce(profile_id, events.user_id) AS profile_id
        FROM events LEFT JOIN memberships ON events.user_id = memberships.user_id AND since <= day
        WHERE event IN ('view', 'click')
    )
    SELECT number, position, day, (day + max(if(event = 'click', post_click, post_view)))::INT AS until
    FROM exposures JOIN candidates USING (profile_id)
    GROUP BY number, position, day HAVING until >= min(first) ORDER BY number"""
"""Each campaign's views and clicks by candidate and day, likewise.

An exposure counts only for the profiles that its id was known to be part of. Hindsight would mark every cookie of a
later buyer as reached.
"""


@dataclass(frozen=True)
class SeedInputs:
    """The assets that seed sets are drawn from."""

    profiles: Profiles
    people: People
    ad_events: Log
    opt_outs: Table
    roster: Roster


def logs_begin(scope: Scope) -> int:
    """Return the first day with both activity before it and ad events from it on."""
    activity, ads = (LogFacts.of(scope.store.get(name)).first_day or 0 for name in tables.LOGS)
    return max(activity + 1, ads)


def read_calendar(scope: Scope) -> Calendar:
    """Return the as-of day, and the days that the stored logs cover."""
    as_of = read_roster(scope).as_of
    return Calendar(as_of, logs_begin(scope), min(logs_end(scope), as_of))


def _oversampled(scope: Scope, campaigns: list[Campaign], share: float) -> tuple[pd.Series, dict[str, float]]:
    """Return the people to add to a sample at the rate `share`, and the campaigns' `Candidates.reached_shares`.

    They are all converters of these campaigns, and enough of the users whom each has reached.
    """
    with scope.sql() as sql:
        People.open(scope).scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        sql.register("wanted", pa.table({"campaign_id": [campaign.id for campaign in campaigns]}))
        sql.execute("""
            CREATE TABLE users AS
            SELECT campaign_id, user_id, bool_or(event = 'conversion') AS converted
            FROM ad_events SEMI JOIN wanted USING (campaign_id)
            WHERE user_id IS NOT NULL AND event IN ('view', 'click', 'conversion') GROUP BY ALL
        """)
        reached = dict(sql.sql("SELECT campaign_id, count(*) FROM users GROUP BY ALL").fetchall())
        shares = {}
        for campaign in campaigns:
            max_negatives = campaign.settings(scope.settings.seeds).max_negatives
            shares[campaign.id] = float(np.clip(max_negatives / reached.get(campaign.id, 1), share, 1))
        people = [pd.Series([], dtype="str")]
        for batch in sql.sql("FROM users").to_arrow_reader(100_000):
            rows = batch.to_pandas()
            is_sampled = draws_of(rows["user_id"]) < rows["campaign_id"].map(shares)
            people.append(rows["user_id"][rows["converted"] | is_sampled])
    return pd.concat(people).drop_duplicates(), shares


def _shard_candidates(
    profiles: Profiles, people: People, share: float, needed: pd.Series, opt_outs: pd.Series, shard: int
) -> tuple[pd.DataFrame, pd.Series]:
    """Return one shard's candidates, and its part of `Candidates.others`."""
    users = profiles.users_ever(shard)[["user_id", "known_from", "joined_on"]]
    users = users[~is_in(users["user_id"], opt_outs)]
    users = users[(users["known_from"] < users["joined_on"]) | (users["joined_on"] == NEVER)]
    users = users.assign(person_id=people.person_ids(users["user_id"]))
    users = users.assign(draw=draws_of(users["person_id"]))
    is_kept = (users["draw"] < share) | is_in(users["person_id"], needed)
    others = users[~is_kept]
    return users[is_kept], pd.concat(
        [others["known_from"].value_counts(), -others["joined_on"].value_counts()]
    )


def read_candidates(scope: Scope, profiles: Profiles, campaigns: list[Campaign] | None = None) -> Candidates:
    """Return the profiled users but for opt-outs: all of them or, given campaigns, enough to draw their examples."""
    share = 1.0 if campaigns is None else min(MOST_USERS / max(profiles.facts.rows, 1), 1.0)
    needed = pd.Series([], dtype="str")
    shares: dict[str, float] = {}
    if campaigns and share < 1:
        needed, shares = _oversampled(scope, campaigns, share)
    opt_outs = tables.read_small_table(scope, "opt_outs")["user_id"]
    read = partial(_shard_candidates, profiles, People.open(scope), share, needed, opt_outs)
    kept, others = zip(*scope.engine.map(read, range(profiles.shards)), strict=True)
    users = pd.concat(kept).sort_values(["draw", "user_id"])
    return Candidates(
        pd.Index(users["user_id"].array),
        pd.Index(users["person_id"].array),
        users["draw"].to_numpy(),
        users["known_from"].to_numpy(),
        users["joined_on"].to_numpy(),
        share,
        pd.concat(others).groupby(level=0).sum(),
        shares,
    )


def read_logs(
    scope: Scope, candidates: Candidates, campaigns: list[Campaign], end: int, as_of: int
) -> list[CampaignLog]:
    """Return each campaign's events before the day `end`, by position among the `candidates`.

    A log has all conversions, but only the exposures that can bear on the training window that ends on `as_of`.
    """
    settings = [campaign.settings(scope.settings.seeds) for campaign in campaigns]
    rules = {
        "campaign_id": pa.array([campaign.id for campaign in campaigns], pa.string()),
        "number": np.arange(len(campaigns), dtype=np.int32),
        "first": [as_of - seeds.training_days for seeds in settings],
        "post_click": [int(np.ceil(seeds.post_click_days)) for seeds in settings],
        "post_view": [int(np.ceil(seeds.post_view_days)) for seeds in settings],
    }
    positions = {
        "profile_id": pa.array(candidates.ids),
        "person_id": pa.array(candidates.person_ids),
        "position": np.arange(len(candidates.ids), dtype=np.int32),
    }
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        sql.register("rules", pa.table(rules))
        sql.register("candidates", pa.table(positions))
        People.open(scope).register(sql)
        # A time of exactly midnight is a date, and says nothing of the hour.
        sql.execute(f"""
            CREATE VIEW events AS
            SELECT rules.*, user_id, event, (timestamp::DATE - DATE '1970-01-01')::INT AS day,
                timestamp::TIME > '00:00' AND hour(timestamp) < {CHECKOUT_HOURS} AS under_way
            FROM ad_events JOIN rules USING (campaign_id) WHERE timestamp < DATE '{day_date(end)}'
        """)
        starts = dict(sql.sql("SELECT number, min(day) FROM events GROUP BY number").fetchall())
        conversions = sql.sql(_CONVERSIONS).fetchnumpy()
        exposures = sql.sql(_EXPOSURES).fetchnumpy()
    columns = [
        np.split(column, np.searchsorted(table["number"], range(1, len(campaigns))))
        for table in (conversions, exposures)
        for column in list(table.values())[1:]
    ]
    return [
        CampaignLog(campaign.id, starts.get(number, end), *(column[number] for column in columns))
        for number, campaign in enumerate(campaigns)
    ]
