"""Builds the `experiments` asset: the randomised data that uplift is learned from.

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
from conv_assets.project.inputs import Log, Table
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.roster import Campaign, Roster

_SCHEMA = pa.schema(
    {
        "campaign_id": pa.string(),
        "user": pa.int64(),  # the digest of the id whose profile the user had on that day
        "day": pa.int64(),
        "treated": pa.bool_(),
        "odds": pa.float64(),
    }
)
_Experiments = tuple[pd.DataFrame, set[str]]
"""The converters, and the campaigns in which some users were treated and some held back."""


class ExperimentFacts(Facts):
    """How much randomised data there is. All counts are 0 unless a campaign has `objective = "uplift"`."""

    rows: int = 0
    campaigns: int = 0
    """The number of campaigns that have an experiment."""
    converters_held_back: int = 0


def uplift_campaigns(roster: Roster, settings: AudienceSettings) -> list[Campaign]:
    """Return the active campaigns that rank by uplift, given `[audience]`."""
    return [
        campaign
        for campaign in roster.active
        if campaign.settings(settings, "audience_").objective == "uplift"
    ]


def private_campaigns(roster: Roster, settings: SeedSettings) -> set[str]:
    """Return the ids of the campaigns whose experiments no other campaign may learn from, given `[seeds]`."""
    return {
        campaign.id for campaign in roster.campaigns.values() if not campaign.settings(settings).share_data
    }


def _from_lists(scope: Scope, record: Record, as_of: int) -> _Experiments:
    """Read the experiments of the published control groups and holdout.

    A user counts from the first list that could have held them back.
    """
    no_rows = _SCHEMA.empty_table().to_pandas()
    if not record.is_randomised:
        return no_rows, set()
    since = record.first_day or as_of
    conversions = read_conversions(scope, since)
    lists = record.lists.set_index("list")
    propensities = (1 - lists["control_share"]) * (1 - lists["holdout_share"])
    converters, tested = [], set()
    for campaign_id in sorted(set(record.campaign_ids) - logged_only_after_ads(scope, since)):
        rows = record.assignments(campaign_id)
        rows = rows.assign(propensity=rows["list"].map(propensities), treated=rows["group"] == AUDIENCE)
        rows = rows[rows["propensity"] < 1].drop_duplicates("user")
        if rows["treated"].nunique() < 2:
            continue
        tested.add(campaign_id)
        rows = rows.merge(conversions[conversions["campaign_id"] == campaign_id], on="user")
        end = np.minimum(rows["as_of"] + rows["list"].map(lists["horizon_days"]), as_of)
        rows = rows[(rows["as_of"] <= rows["day"]) & (rows["day"] < end)].drop_duplicates("user")
        odds = rows["propensity"] / (1 - rows["propensity"])
        converters.append(rows.assign(user=rows["listed_as"], day=rows["as_of"], odds=odds))
    return pd.concat([no_rows, *converters], join="inner"), tested


def _from_holdouts(
    scope: Scope, ad_events: Log, people: People, opt_outs: Table, roster: Roster
) -> _Experiments:
    """Read the experiments that the log's `holdout` events describe.

    A user counts from their first view or holdout once the experiment has begun. The odds are counted among those who
    entered in the same week, so the share held out may change.
    """
    campaigns = roster.campaigns.values()
    horizons = {
        "campaign_id": pa.array([campaign.id for campaign in campaigns], pa.string()),
        "horizon": [campaign.settings(scope.settings.seeds).horizon_days for campaign in campaigns],
    }
    with scope.sql() as sql:
        ad_events.scan(sql)
        people.register(sql)
        sql.register("horizons", pa.table(horizons))
        sql.register("opt_outs", opt_outs.artifact.folder.read_table(tables.ROWS, ["user_id"]))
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


def build_experiments(
    scope: StageScope, ad_events: Log, people: People, opt_outs: Table, roster: Roster
) -> Artifact:
    """Return the converters of all randomised experiments, or an empty artifact if no campaign ranks by uplift.

    A row has the `campaign_id`, the `user`, the `day` on which they entered, whether they were `treated`, and the
    `odds` of that.

    Raises:
        InputError: A campaign ranks by uplift, and has no experiment that it may learn from.
    """
    campaigns = uplift_campaigns(roster, scope.settings.audience)
    if not campaigns:
        return scope.build(lambda _: ExperimentFacts())
    record = Record.open(scope)

    def write(folder: Folder) -> ExperimentFacts:
        list_converters, tested_by_lists = _from_lists(scope, record, roster.as_of)
        log_converters, tested_in_log = _from_holdouts(scope, ad_events, people, opt_outs, roster)
        tested = tested_by_lists | tested_in_log
        shared = tested - private_campaigns(roster, scope.settings.seeds)
        lacking = [campaign.id for campaign in campaigns if campaign.id not in tested]
        if lacking and not shared:
            raise InputError(
                f'objective = "uplift" needs randomised data, and there is none for {lacking[0]} to learn from. Either '
                'publish audiences with objective = "conversions" and a control_share or holdout_share under '
                "[audience], and switch once some weeks of their conversions are in the input, those that followed no "
                'ad included. Or add ad_events with event = "holdout": users who would have been shown the campaign, '
                "and were kept from it at random."
            )
        rows = pd.concat([list_converters, log_converters])
        rows = rows.sort_values(["campaign_id", "day", "user", "odds", "treated"])
        folder.write_table(tables.ROWS, pa.Table.from_pandas(rows, _SCHEMA, preserve_index=False))
        return ExperimentFacts(
            rows=len(rows), campaigns=len(tested), converters_held_back=(~rows["treated"]).sum()
        )

    return scope.build(write, params=[record.version, DigestKey.read(scope).name])
