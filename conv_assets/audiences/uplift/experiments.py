"""The `experiments` asset: the randomised data that uplift is learned from.

It needs no profile or model, so a run that lacks such data stops before any training.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.incrementality.conversions import logged_only_after_ads, read_conversions
from conv_assets.audiences.incrementality.record import AUDIENCE, Record
from conv_assets.people import People
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.roster import Campaign, Roster, read_roster

NAME = "experiments"
_SCHEMA = pa.schema(
    {
        "campaign_id": pa.string(),
        "user": pa.int64(),  # the digest of the id whose profile the user had on that day
        "day": pa.int64(),
        "treated": pa.bool_(),
        "odds": pa.float64(),
    }
)
Found = tuple[pd.DataFrame, set[str]]
"""The converters, and the campaigns in which some users were treated and some held back."""


class ExperimentFacts(Facts):
    """All are 0 unless a campaign has `objective = "uplift"`."""

    rows: int = 0
    campaigns: int = 0
    """Those with an experiment."""
    converters_held_back: int = 0


def uplift_campaigns(scope: Scope) -> list[Campaign]:
    """The active campaigns with this objective."""
    section = scope.settings.audience
    return [c for c in read_roster(scope).active if c.settings(section, "audience_").objective == "uplift"]


def private_campaigns(scope: Scope) -> set[str]:
    """The ids of those whose experiments no other campaign may learn from."""
    campaigns = read_roster(scope).campaigns.values()
    return {each.id for each in campaigns if not each.settings(scope.settings.seeds).share_data}


def _from_lists(scope: Scope, record: Record, as_of: int) -> Found:
    """Of our own control groups and holdout. A user counts from the first list that could have held them back."""
    if not record.is_randomised:
        return _SCHEMA.empty_table().to_pandas(), set()
    conversions = read_conversions(scope, since := record.first_day or as_of)
    lists, converters, tested = record.lists.set_index("list"), [], set()
    chances = (1 - lists["control_share"]) * (1 - lists["holdout_share"])
    for campaign_id in sorted(set(record.campaign_ids) - logged_only_after_ads(scope, since)):
        rows = record.assignments(campaign_id)
        rows = rows.assign(chance=rows["list"].map(chances), treated=rows["group"] == AUDIENCE)
        rows = rows[rows["chance"] < 1].drop_duplicates("user")
        if rows["treated"].nunique() == 2:
            tested.add(campaign_id)
            rows = rows.merge(conversions[conversions["campaign_id"] == campaign_id], on="user")
            end = np.minimum(rows["as_of"] + rows["list"].map(lists["horizon_days"]), as_of)
            rows = rows[(rows["as_of"] <= rows["day"]) & (rows["day"] < end)].drop_duplicates("user")
            converters.append(
                rows.assign(
                    user=rows["listed_as"], day=rows["as_of"], odds=rows["chance"] / (1 - rows["chance"])
                )
            )
    return pd.concat([_SCHEMA.empty_table().to_pandas(), *converters], join="inner"), tested


def _from_holdouts(scope: Scope, roster: Roster) -> Found:
    """Of the log's `holdout` events. A user counts from their first view or holdout once the experiment has begun.

    The odds are counted among those who entered in the same week, so the share held out may change.
    """
    campaigns = roster.campaigns.values()
    horizons = {
        "campaign_id": pa.array([each.id for each in campaigns], pa.string()),
        "horizon": [each.settings(scope.settings.seeds).horizon_days for each in campaigns],
    }
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        People.open(scope).register(sql)
        sql.register("horizons", pa.table(horizons))
        sql.register("opt_outs", scope.store.get("opt_outs").folder.read_table(tables.ROWS, ["user_id"]))
        sql.execute(f"""
            CREATE VIEW events AS
            SELECT campaign_id, coalesce(person_id, user_id) AS user_id, user_id AS given_id, timestamp, event
            FROM ad_events ANTI JOIN opt_outs USING (user_id) LEFT JOIN aliases USING (user_id)
            WHERE given_id NOT NULL AND timestamp < DATE '{day_date(roster.as_of)}';

            CREATE TABLE entries AS
            WITH periods AS (
                SELECT campaign_id, min(timestamp)::DATE AS first, max(timestamp)::DATE AS last FROM events
                WHERE event = '{tables.HOLDOUT}' GROUP BY ALL
            ), entered AS (
                SELECT campaign_id, user_id, min(timestamp) AS entered, (entered::DATE - min(first)) // 7 AS week,
                    arg_min(event, (timestamp, event)) <> '{tables.HOLDOUT}' AS treated,
                    arg_min(given_id, (timestamp, event, given_id)) AS entered_as
                FROM events JOIN periods USING (campaign_id)
                WHERE event <> 'conversion' AND timestamp::DATE BETWEEN first AND last GROUP BY campaign_id, user_id
            )
            SELECT *, count_if(treated) OVER cohort / nullif(count_if(NOT treated) OVER cohort, 0) AS odds
            FROM entered WINDOW cohort AS (PARTITION BY campaign_id, week) QUALIFY odds > 0
        """)
        converters = (
            sql.sql("""
            SELECT campaign_id, coalesce(profile_id, entered_as) AS user_id, day, treated, odds FROM (
                SELECT DISTINCT campaign_id, entered_as, entered::DATE - DATE '1970-01-01' AS day, treated, odds
                FROM entries JOIN horizons USING (campaign_id) JOIN events USING (campaign_id, user_id)
                WHERE event = 'conversion' AND timestamp >= entered AND timestamp < entered + to_days(horizon::INT)
            ) LEFT JOIN memberships ON entered_as = memberships.user_id AND since <= day AND day < until
        """)
            .to_arrow_table()
            .to_pandas()
        )
        tested = sql.sql("SELECT DISTINCT campaign_id FROM entries").fetchall()
    converters["user"] = DigestKey.read(scope).digests(converters.pop("user_id"))
    return converters, {campaign_id for (campaign_id,) in tested}


def build_experiments(scope: StageScope, roster: Roster) -> Artifact:
    """One row per user who converted in a randomised experiment. Empty unless a campaign ranks by uplift."""
    if not (wanted := uplift_campaigns(scope)):
        return scope.build(lambda _: ExperimentFacts())
    record = Record.open(scope)

    def write(folder: Folder) -> ExperimentFacts:
        (own, listed), (logged, held_out) = (
            _from_lists(scope, record, roster.as_of),
            _from_holdouts(scope, roster),
        )
        tested = listed | held_out
        if not tested - private_campaigns(scope) and (
            lacking := [c.id for c in wanted if c.id not in tested]
        ):
            raise InputError(
                f'objective = "uplift" needs randomised data, and there is none for {lacking[0]} to learn from. Either '
                'publish audiences with objective = "conversions" and a control_share or holdout_share under '
                "[audience], and switch once some weeks of their conversions are in the input, those that followed no "
                'ad included. Or add ad_events with event = "holdout": users who would have been shown the campaign, '
                "and were kept from it at random."
            )
        rows = pd.concat([own, logged]).sort_values(["campaign_id", "day", "user", "odds", "treated"])
        folder.write_table(tables.ROWS, pa.Table.from_pandas(rows, _SCHEMA, preserve_index=False))
        return ExperimentFacts(
            rows=len(rows), campaigns=len(tested), converters_held_back=(~rows["treated"]).sum()
        )

    return scope.build(write, params=[record.version, DigestKey.read(scope).name])
