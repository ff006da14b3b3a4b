"""Counts in the logs what forecasts are made from: each campaign's, item's and category's converters by day.

Campaigns fall into two groups, and each group learns from itself:

- Those that sell the catalogue. Their conversions are rows of `activity`, such as purchases, so every item and category
  shows how they will go on. They teach nothing themselves: most were chosen for selling well lately, and on earlier
  days they would all seem to be rising.
- The rest, whose conversions follow their ads. They learn from each other, ended ones included.
"""

from dataclasses import dataclass
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.evaluation.forecast_catalogue import TOTAL, Catalogue, match_conversions
from conv_assets.features.profiles import Profiles
from conv_assets.maths.forecasting.history import Conversions, History, Series, Traffic, day_coverage
from conv_assets.people import People
from conv_assets.people.history import NEVER
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.ids import is_in
from conv_assets.project.inputs import Log
from conv_assets.project.tables.ends import logs_end
from conv_assets.project.tables.facts import SliceFacts
from conv_assets.project.tables.goals import COLUMNS as GOAL_COLUMNS
from conv_assets.roster import Campaign, Roster

_HISTORY_DAYS = 420
_SETTLING_DAYS = 14
"""A series that starts this soon after its log does was probably running before it."""
_DAY = "(timestamp::DATE - DATE '1970-01-01')::INT"

_CAMPAIGN_EVENTS = f"""
    CREATE VIEW campaign_events AS
    SELECT series, user_id, event, timestamp, {_DAY} AS day FROM ad_events JOIN campaign_numbers USING (campaign_id)
    WHERE timestamp < DATE '{{as_of}}'"""
_RETURNING_ROWS = f"""
    SELECT {_DAY}, count(*) FROM activity JOIN known USING (user_id) WHERE known_from <= {_DAY} GROUP BY ALL"""
# Without repeat, only a user's first conversion counts.
_FIRST_DAYS = "SELECT series, person, known_from, min(day) AS day, NULL::INT AS previous FROM {} GROUP BY ALL"
_EVERY_DAY = """
    SELECT *, lag(day) OVER (PARTITION BY series, person ORDER BY day) AS previous FROM (SELECT DISTINCT * FROM {})"""
_NOTICE = "least(greatest(day + 1 - greatest(known_from, previous + 1), 0), {longest})::INT"


@dataclass(frozen=True)
class CampaignGroup:
    """Campaigns that are forecast together. They are the first series of the history, in this order."""

    campaigns: list[Campaign]
    history: History
    sells_catalogue: bool


class ForecastLogs:
    """Reads the logs before the as-of day through one connection. Its days are counted from `first_day`."""

    def __init__(
        self,
        scope: Scope,
        sql: duckdb.DuckDBPyConnection,
        roster: Roster,
        profiles: Profiles,
        activity: Log,
        ad_events: Log,
    ) -> None:
        self._scope, self._sql = scope, sql
        self._logs = activity, ad_events
        self._campaigns = list(roster.campaigns.values())
        self._as_of = roster.as_of
        self._sharing_ids = set(profiles.facts.campaigns)
        people = People.open(scope)
        for log in self._logs:
            people.scan(sql, log.name, log.slices())
        self._profiles_known = self._register_known_users(profiles, people)
        first_known = min(self._profiles_known.index, default=self._as_of)
        self.first_day = min(
            max(activity.facts.first_day, first_known - 1, self._as_of - _HISTORY_DAYS), self._as_of - 1
        )
        numbers = {
            "campaign_id": pa.array([campaign.id for campaign in self._campaigns], pa.string()),
            "series": np.arange(len(self._campaigns), dtype=np.int32),
        }
        sql.register("campaign_numbers", pa.table(numbers))
        sql.execute(_CAMPAIGN_EVENTS.format(as_of=day_date(self._as_of)))
        sql.execute(f"""
            CREATE VIEW products AS
            SELECT user_id, timestamp, {_DAY} AS day, coalesce(kind, '') AS kind, item_id, category,
                value > 0 OR order_id IS NOT NULL AS is_paid
            FROM activity WHERE timestamp < DATE '{day_date(self._as_of)}' AND coalesce(value, 0) >= 0
                AND coalesce(item_id, category) IS NOT NULL;
            CREATE TABLE campaign_conversions AS
            SELECT series, hash(user_id) AS person, known_from, day FROM campaign_events JOIN known USING (user_id)
            WHERE event = 'conversion'""")
        self._events = self._read_events()
        self._catalogue, self._sells_catalogue = self._read_catalogue()
        self._returning_rows = dict(sql.sql(_RETURNING_ROWS).fetchall())

    def _register_known_users(self, profiles: Profiles, people: People) -> pd.Series:
        """Create the table `known`, with the day from which each person could be listed. Opt-outs are left out.

        Returns:
            By day, how many more profiles could be listed on it than on the day before.
        """
        opt_outs = tables.read_small_table(self._scope, "opt_outs")["user_id"]
        self._sql.execute("CREATE TABLE profiled (user_id VARCHAR, known_from INT)")
        changes = []
        for shard in range(profiles.shards):
            users = profiles.users_ever(shard)
            users = users[~is_in(users["user_id"], opt_outs)]
            users = users[(users["known_from"] < users["joined_on"]) | (users["joined_on"] == NEVER)]
            changes += [users["known_from"].value_counts(), -users["joined_on"].value_counts()]
            rows = {"user_id": people.person_ids(users["user_id"]), "known_from": users["known_from"]}
            self._sql.from_arrow(pa.table(rows)).insert_into("profiled")
        self._sql.execute(
            "CREATE TABLE known AS SELECT user_id, min(known_from) AS known_from FROM profiled GROUP BY ALL;"
            "DROP TABLE profiled"
        )
        return pd.concat(changes).groupby(level=0).sum()

    def _read_events(self) -> pd.DataFrame:
        """Return, for each campaign, the day of its first event, and how many ads and conversions it has."""
        events = self._sql.sql("""
            SELECT series, min(day) AS start, count(*) FILTER (event IN ('view', 'click')) AS ads,
                count(*) FILTER (event = 'conversion') AS conversions
            FROM campaign_events GROUP BY ALL""").df()
        events = events.set_index("series").astype(float).reindex(range(len(self._campaigns)))
        return events.fillna({"start": np.inf, "ads": 0, "conversions": 0})

    def _read_catalogue(self) -> tuple[Catalogue | None, np.ndarray]:
        """Return the catalogue if a campaign sells it, and which of them do.

        A campaign without conversions does so if it has a goal, or if no ads are logged that it could be like.
        """
        has_goal = np.array([_has_goal(campaign) for campaign in self._campaigns])
        has_ads, has_converted = (self._events[column].to_numpy() > 0 for column in ("ads", "conversions"))
        follows_ads = has_ads & ~has_goal
        could_sell = has_goal | np.where(has_converted, ~has_ads, not follows_ads.any())
        kind, matched = match_conversions(self._sql) if could_sell.any() else (None, [])
        catalogue = None if kind is None else Catalogue.read(self._sql, kind, self._as_of)
        is_matched = np.isin(np.arange(len(self._campaigns)), matched)
        return catalogue, could_sell & (is_matched | ~has_converted) & (catalogue is not None)

    def _with_notice(self, source: str, repeat: bool, longest: int) -> str:
        """Return a query for the `series, day, notice` of each conversion in `source`. Day -1 is any earlier one."""
        conversions = (_EVERY_DAY if repeat else _FIRST_DAYS).format(source)
        return f"""
            SELECT series, greatest(day - {self.first_day}, -1) AS day, {_NOTICE.format(longest=longest)} AS notice
            FROM ({conversions})"""

    def _traffic(self, converts_in_activity: bool) -> Traffic:
        """Return the traffic, with the coverage of the log that the conversions come from."""
        activity, ad_events = self._logs
        days = pd.RangeIndex(self.first_day, self._as_of)

        def rows_by_day(log: Log) -> np.ndarray:
            weeks = (SliceFacts.of(week).rows_by_day for week in log.slices())
            rows = {day: count for week in weeks for day, count in week.items()}
            return np.array([rows.get(day, 0) for day in days])

        return Traffic(
            coverage=day_coverage(
                rows_by_day(activity if converts_in_activity else ad_events),
                logs_end(self._scope) - self.first_day,
                is_steady=converts_in_activity,
            ),
            rows=rows_by_day(activity),
            returning_rows=np.array([self._returning_rows.get(day, 0) for day in days]),
            known_users=self._known_users(days.to_numpy() + 1),
        )

    def _known_users(self, days: np.ndarray) -> np.ndarray:
        """Return how many profiles could be listed on each of these days, which are counted from 1970."""
        return (self._profiles_known.index.to_numpy() <= days[:, None]) @ self._profiles_known.to_numpy()

    def listable_users(self, day: int, repeat: bool) -> dict[str, int]:
        """Return, by campaign id, the users who could be listed on a day since 1970."""
        converters = {}
        if not repeat:
            converters = dict(
                self._sql.sql(f"""
                    SELECT series, count(DISTINCT person) FROM campaign_conversions
                    WHERE day < {day} AND known_from <= {day} GROUP BY ALL""").fetchall()
            )
        known = int(self._known_users(np.array([day]))[0])
        return {
            campaign.id: max(known - converters.get(number, 0), 0)
            for number, campaign in enumerate(self._campaigns)
        }

    def groups(self, repeat: bool, longest_horizon: int) -> list[CampaignGroup]:
        """Return the groups that have campaigns. All their conversions are counted with this setting of `repeat`."""
        with_notice = partial(self._with_notice, repeat=repeat, longest=longest_horizon)
        conversions = with_notice("campaign_conversions")
        all_counts = self._sql.sql(f"SELECT *, count(*) AS users FROM ({conversions}) GROUP BY ALL").df()
        groups = []
        for sells_catalogue in np.unique(self._sells_catalogue).tolist():
            numbers = np.flatnonzero(self._sells_catalogue == sells_catalogue)
            campaigns = [self._campaigns[number] for number in numbers]
            counts = all_counts[all_counts["series"].isin(numbers)]
            counts = counts.assign(series=np.searchsorted(numbers, counts["series"]))
            series = self._campaign_series(campaigns, self._events["start"].to_numpy()[numbers])
            if sells_catalogue and self._catalogue:
                sales = self._catalogue.counts(with_notice)
                counts = pd.concat([counts, sales.assign(series=sales["series"] - TOTAL + len(series))])
                series = series.assign(end=np.inf, teaches_from=np.inf, is_common=False, is_sample=False)
                series = pd.concat([series, self._catalogue_series(self._catalogue)])
            converts_in_activity = sells_catalogue or all(map(_has_goal, campaigns))
            history = self._history(series, counts, repeat, self._traffic(converts_in_activity))
            groups.append(CampaignGroup(campaigns, history, sells_catalogue))
        return groups

    def _is_new(self, start: np.ndarray, log_start: np.ndarray | int) -> np.ndarray:
        return start > np.maximum(log_start, self.first_day) + _SETTLING_DAYS

    def _campaign_series(self, campaigns: list[Campaign], start: np.ndarray) -> pd.DataFrame:
        """Return the `Series` of campaigns that teach each other, in days since 1970.

        Those that have run throughout their log make up the common total.
        """
        activity_start, ads_start = (log.facts.first_day for log in self._logs)
        is_new = self._is_new(start, np.where(list(map(_has_goal, campaigns)), activity_start, ads_start))
        end_dates = [campaign.columns.get("end_date") for campaign in campaigns]
        end = np.array([day_number(date) + 1 if date else np.inf for date in end_dates])
        shares_data = np.array([campaign.id in self._sharing_ids for campaign in campaigns])
        is_common = shares_data & ~is_new & (end >= self._as_of)
        return pd.DataFrame({"start": start, "end": end, "is_new": is_new}).assign(
            teaches_from=np.where(shares_data, -np.inf, np.inf), is_common=is_common, is_sample=is_common
        )

    def _catalogue_series(self, catalogue: Catalogue) -> pd.DataFrame:
        """Return the `Series` of the catalogue's total and then of its teachers, in days since 1970."""
        teachers = catalogue.teachers[["start", "teaches_from", "is_sample"]].assign(is_common=False)
        total = {
            "start": teachers["start"].min(),
            "teaches_from": np.inf,
            "is_sample": False,
            "is_common": True,
        }
        series = pd.concat([pd.DataFrame([total]), teachers])
        return series.assign(end=np.inf, is_new=self._is_new(series["start"].to_numpy(), total["start"]))

    def _history(self, series: pd.DataFrame, counts: pd.DataFrame, repeat: bool, traffic: Traffic) -> History:
        """Return the history of these series, from counts of `series, day, notice, users`."""
        days = {
            name: series[name].to_numpy(float) - self.first_day for name in ("start", "end", "teaches_from")
        }
        flags = {name: series[name].to_numpy(bool) for name in ("is_new", "is_common", "is_sample")}
        earlier, recent = (
            counts[counts["day"] < 0],
            counts[counts["day"] >= 0].sort_values(["day", "series", "notice"]),
        )
        converters = np.bincount(earlier["series"].to_numpy(int), earlier["users"].to_numpy(), len(series))
        conversions = Conversions(
            *(recent[name].to_numpy(np.int32) for name in ("series", "day", "notice", "users"))
        )
        return History(
            Series(**days, **flags, earlier_converters=None if repeat else converters), conversions, traffic
        )


def _has_goal(campaign: Campaign) -> bool:
    return not campaign.columns.keys().isdisjoint(GOAL_COLUMNS)
