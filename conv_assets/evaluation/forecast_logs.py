"""Counts in the logs what forecasts are made from: each campaign's, item's and category's converters by day.

Campaigns fall into two groups, and each group learns from itself:

- Those that sell the catalogue. Their conversions are rows of `activity`, such as purchases, so every item and category
  shows how they will go on. They teach nothing themselves: most were chosen for selling well lately, and on earlier
  days they would all seem to be rising.
- The rest, whose conversions follow their ads. They learn from each other, ended ones included.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.features.profiles import Profiles
from conv_assets.maths.forecasting.baseline import SETTLING_DAYS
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
_MATCHING_DAYS = 91
_DAY = "(timestamp::DATE - DATE '1970-01-01')::INT"
_CATALOGUE = {"item_id": (200, 2000), "category": (40, 200)}
"""For each column of `activity`: how many of each week's best sellers teach, and how many others are sampled."""
_TOTAL = -1
"""The number of the series that adds up the whole catalogue."""

_CAMPAIGN_EVENTS = f"""
    CREATE VIEW campaign_events AS
    SELECT series, user_id, event, timestamp, {_DAY} AS day FROM ad_events JOIN campaign_numbers USING (campaign_id)
    WHERE timestamp < DATE '{{as_of}}'"""
# A conversion is a row of activity if they have the same time, or if the user paid for something on that day.
_MATCHES = f"""
    WITH conversions AS (
        SELECT DISTINCT series, user_id, timestamp, day FROM campaign_events WHERE event = 'conversion'
        QUALIFY day > max(day) OVER (PARTITION BY series) - {_MATCHING_DAYS}
    ), matched AS (
        SELECT DISTINCT series, conversions.user_id, conversions.timestamp, kind
        FROM conversions JOIN (SELECT DISTINCT user_id, timestamp, day, kind, is_paid FROM products) AS products
        ON conversions.user_id = products.user_id AND conversions.day = products.day
            AND (conversions.timestamp = products.timestamp OR is_paid)
    )
    SELECT series, kind, count(*) / any_value(total) AS share
    FROM matched JOIN (SELECT series, count(*) AS total FROM conversions GROUP BY ALL) USING (series)
    GROUP BY ALL HAVING share >= 0.5"""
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
        kind, self._sells_catalogue = self._match_catalogue()
        if kind is not None:
            self._teachers = self._register_catalogue(kind)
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

    def _match_catalogue(self) -> tuple[str | None, np.ndarray]:
        """Return the kind of activity that most campaigns convert on, and which campaigns sell the catalogue.

        A campaign without conversions does so if it has a goal, or if no ads are logged that it could be like.
        """
        has_goal = np.array([_has_goal(campaign) for campaign in self._campaigns])
        has_ads, has_converted = (self._events[column].to_numpy() > 0 for column in ("ads", "conversions"))
        matches = self._sql.sql(_MATCHES).df()
        matches = matches[(has_goal | ~has_ads)[matches["series"].to_numpy()]]
        if matches.empty:
            return None, np.zeros(len(self._campaigns), bool)
        kind = str(matches.groupby("kind")["share"].sum().round(6).idxmax())
        is_matched = np.isin(np.arange(len(self._campaigns)), matches.loc[matches["kind"] == kind, "series"])
        is_like_catalogue = has_goal | (not (has_ads & ~has_goal).any())
        return kind, np.where(has_converted, is_matched, is_like_catalogue)

    def _register_catalogue(self, kind: str) -> pd.DataFrame:
        """Create the tables `sales` and `teachers`, and return the teachers' `series, start, teaches_from, column`.

        A teacher is an item or a category that forecasts learn from. Its `series` is a hash of its name.
        """
        sql = self._sql
        columns = ", ".join(
            f"if({name} IS NULL, NULL, hash({name}, '{name}')) AS {name}" for name in _CATALOGUE
        )
        sql.execute(
            f"""CREATE TABLE sales AS
            SELECT hash(user_id) AS person, known_from, day, {columns}
            FROM products JOIN known USING (user_id) WHERE kind = ?""",
            [kind],
        )
        teachers = []
        for column, (best, sampled) in _CATALOGUE.items():
            # The weeks end on the as-of day's weekday, and a best seller teaches once its week has ended.
            teachers.append(
                sql.sql(f"""
                WITH weekly AS (
                    SELECT {column} AS series, {self._as_of} - ({self._as_of} - 1 - day) // 7 * 7 AS week_end,
                        min(day) AS start, count(*) AS sold
                    FROM sales WHERE {column} IS NOT NULL GROUP BY ALL
                ), ranked AS (
                    SELECT *, row_number() OVER (PARTITION BY week_end ORDER BY sold DESC, series) AS place FROM weekly
                )
                SELECT series, '{column}' AS "column", min(start) AS start,
                    if(row_number() OVER (ORDER BY series) <= {sampled}, 0, min(week_end) FILTER (place <= {best}))
                    AS teaches_from
                FROM ranked GROUP BY series QUALIFY teaches_from IS NOT NULL ORDER BY series""").df()
            )
        catalogue = pd.concat([rows for rows in teachers if len(rows)] or teachers, ignore_index=True)
        sql.register("teachers", pa.table({"series": catalogue["series"], "number": catalogue.index}))
        return catalogue

    def _count(self, source: str, repeat: bool, longest: int) -> str:
        """Return a query for the `series, day, notice` of each conversion in `source` that a list could count."""
        conversions = (_EVERY_DAY if repeat else _FIRST_DAYS).format(source)
        return f"""
            SELECT series, day - {self.first_day} AS day, {_NOTICE.format(longest=longest)} AS notice
            FROM ({conversions}) AS conversions WHERE conversions.day >= {self.first_day}"""

    def _catalogue_counts(self, repeat: bool, longest: int) -> pd.DataFrame:
        """Return `series, day, notice, users` of the teachers, by their position, and of the `_TOTAL`.

        The total adds up all items or, in a log without any, all categories.
        """
        total, *others = self._teachers["column"].unique().tolist() or ["item_id"]
        sales = "(SELECT {0} AS series, person, known_from, day FROM sales WHERE {0} {1})"
        whole = self._count(sales.format(total, "IS NOT NULL"), repeat, longest)
        teaching = [
            self._count(sales.format(column, "IN (SELECT series FROM teachers)"), repeat, longest)
            for column in others
        ]
        return self._sql.sql(f"""
            WITH whole AS MATERIALIZED ({whole})
            SELECT number AS series, day, notice, count(*) AS users
            FROM ({" UNION ALL ".join(["FROM whole", *teaching])}) JOIN teachers USING (series) GROUP BY ALL
            UNION ALL
            SELECT {_TOTAL}, day, notice, count(*) FROM whole GROUP BY ALL""").df()

    def _traffic(self, conversions_log: Log) -> Traffic:
        """Return the traffic, with the coverage of the log that the conversions come from."""
        days = pd.RangeIndex(self.first_day, self._as_of)

        def rows_by_day(log: Log) -> np.ndarray:
            weeks = (SliceFacts.of(week).rows_by_day for week in log.slices())
            rows = {day: count for week in weeks for day, count in week.items()}
            return np.array([rows.get(day, 0) for day in days])

        return Traffic(
            coverage=day_coverage(rows_by_day(conversions_log), logs_end(self._scope) - self.first_day),
            rows=rows_by_day(self._logs[0]),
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
        conversions = self._count("campaign_conversions", repeat, longest_horizon)
        counts = self._sql.sql(f"SELECT *, count(*) AS users FROM ({conversions}) GROUP BY ALL").df()
        groups = []
        for sells_catalogue in np.unique(self._sells_catalogue).tolist():
            numbers = np.flatnonzero(self._sells_catalogue == sells_catalogue)
            campaigns = [self._campaigns[number] for number in numbers]
            own = counts[counts["series"].isin(numbers)]
            own = own.assign(series=np.searchsorted(numbers, own["series"]))
            start = self._events["start"].to_numpy()[numbers] - self.first_day
            if sells_catalogue:
                history = self._with_catalogue(start, own, self._catalogue_counts(repeat, longest_horizon))
            else:
                history = self._among_campaigns(campaigns, start, own)
            groups.append(CampaignGroup(campaigns, history, sells_catalogue))
        return groups

    def _with_catalogue(self, start: np.ndarray, own: pd.DataFrame, catalogue: pd.DataFrame) -> History:
        """Return the history of some campaigns, then of the catalogue's total, and then of its teachers."""
        total = len(start)
        catalogue = catalogue.assign(series=catalogue["series"] - _TOTAL + total)
        teacher_starts = self._teachers["start"].to_numpy(float) - self.first_day
        teaches_from = self._teachers["teaches_from"].to_numpy(float) - self.first_day
        start = np.concatenate([start, [teacher_starts.min(initial=self._as_of)], teacher_starts])
        series = Series(
            start=start,
            end=np.full(len(start), np.inf),
            teaches_from=np.append(np.full(total + 1, np.inf), teaches_from),
            is_common=np.arange(len(start)) == total,
        )
        return History(series, _conversions(pd.concat([own, catalogue])), self._traffic(self._logs[0]))

    def _among_campaigns(self, campaigns: list[Campaign], start: np.ndarray, own: pd.DataFrame) -> History:
        """Return the history of campaigns that teach each other. Those as old as the log make up the common total."""
        end_dates = [campaign.columns.get("end_date") for campaign in campaigns]
        end = np.array([day_number(date) + 1 if date else np.inf for date in end_dates]) - self.first_day
        shares_data = np.array([campaign.id in self._sharing_ids for campaign in campaigns])
        series = Series(
            start=start,
            end=end,
            teaches_from=np.where(shares_data, -np.inf, np.inf),
            is_common=shares_data & (start <= SETTLING_DAYS) & (end >= self._as_of - self.first_day),
        )
        # Goals find their conversions in activity.
        activity, ad_events = self._logs
        return History(
            series,
            _conversions(own),
            self._traffic(activity if all(map(_has_goal, campaigns)) else ad_events),
        )


def _has_goal(campaign: Campaign) -> bool:
    return not campaign.columns.keys().isdisjoint(GOAL_COLUMNS)


def _conversions(counts: pd.DataFrame) -> Conversions:
    columns = [counts[name].to_numpy(np.int32) for name in ("series", "day", "notice", "users")]
    order = np.argsort(columns[1], kind="stable")
    return Conversions(*(column[order] for column in columns))
