"""Finds in `activity` the shop's sales of items and categories, from which the forecasts of its campaigns learn.

It works in the connection of `forecast_logs`, on the views `products` and `campaign_events` and the table `known`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import duckdb
import pandas as pd
import pyarrow as pa

TOTAL = -1
"""The number of the series that adds up the whole catalogue."""
_MATCHING_DAYS = 91
_BEST_AND_SAMPLED = {"item_id": (200, 2000), "category": (40, 200)}
"""For each column of `activity`: how many of each week's best sellers teach, and how many others are sampled."""

# A conversion is a row of activity if they have the same time, or if the user paid for something on that day.
_MATCHES = f"""
    WITH conversions AS (
        SELECT DISTINCT series, user_id, timestamp, day FROM campaign_events WHERE event = 'conversion'
        QUALIFY day > max(day) OVER (PARTITION BY series) - {_MATCHING_DAYS}
    ), nearby AS (
        SELECT DISTINCT user_id, timestamp, day, kind, is_paid FROM products SEMI JOIN conversions USING (user_id, day)
    ), matched AS (
        SELECT DISTINCT series, conversions.user_id, conversions.timestamp, kind
        FROM conversions JOIN nearby
        ON conversions.user_id = nearby.user_id AND conversions.day = nearby.day
            AND (conversions.timestamp = nearby.timestamp OR is_paid)
    )
    SELECT series, kind, count(*) / any_value(total) AS share
    FROM matched JOIN (SELECT series, count(*) AS total FROM conversions GROUP BY ALL) USING (series)
    GROUP BY ALL HAVING share >= 0.5"""
_SALES = """
    CREATE TABLE sales AS
    SELECT hash(user_id) AS person, known_from, day,
        if(item_id IS NULL, NULL, hash(item_id, 'item')) AS item_id,
        if(category IS NULL, NULL, hash(category, 'category')) AS category
    FROM products JOIN known USING (user_id) WHERE kind = ?"""
# The weeks end on the as-of day's weekday, and a best seller teaches once its week has ended.
_TEACHERS = """
    WITH weekly AS (
        SELECT {column} AS series, {as_of} - ({as_of} - 1 - day) // 7 * 7 AS week_end,
            min(day) AS start, count(*) AS sold
        FROM sales WHERE {column} IS NOT NULL GROUP BY ALL
    ), ranked AS (
        SELECT *, row_number() OVER (PARTITION BY week_end ORDER BY sold DESC, series) AS place FROM weekly
    )
    SELECT series, min(start) AS start, row_number() OVER (ORDER BY series) <= {sampled} AS is_sampled,
        if(is_sampled, 0, min(week_end) FILTER (place <= {best})) AS teaches_from
    FROM ranked GROUP BY series QUALIFY teaches_from IS NOT NULL ORDER BY series"""


def match_conversions(sql: duckdb.DuckDBPyConnection) -> tuple[str | None, list[int]]:
    """Return the kind of activity that most campaigns convert on, if there is one, and those campaigns' numbers."""
    matches = sql.sql(_MATCHES).df()
    if matches.empty:
        return None, []
    kind = str(matches.groupby("kind")["share"].sum().round(6).idxmax())
    return kind, matches.loc[matches["kind"] == kind, "series"].tolist()


@dataclass(frozen=True)
class Catalogue:
    """The sales of one kind of activity. A *teacher* is an item or a category that forecasts learn from.

    Attributes:
        sql: The connection, which holds the tables `sales` and `teachers`.
        teachers: Each one's first sale `start` and its `teaches_from`, in days since 1970, and whether it `is_sample`
            of what the total adds up.
        columns: The columns of `activity` that have sales. The total adds up the first.
    """

    sql: duckdb.DuckDBPyConnection
    teachers: pd.DataFrame
    columns: list[str]

    @staticmethod
    def read(sql: duckdb.DuckDBPyConnection, kind: str, as_of: int) -> "Catalogue | None":
        """Gather the sales of this kind and choose the teachers. Returns None if no listable user has bought."""
        sql.execute(_SALES, [kind])
        by_column: dict[str, pd.DataFrame] = {}
        for column, (best, sampled) in _BEST_AND_SAMPLED.items():
            rows = sql.sql(_TEACHERS.format(column=column, as_of=as_of, best=best, sampled=sampled)).df()
            if len(rows):
                by_column[column] = rows.assign(is_sample=rows["is_sampled"] & (not by_column))
        if not by_column:
            return None
        teachers = pd.concat(by_column.values(), ignore_index=True)
        sql.register("teachers", pa.table({"series": teachers["series"], "number": teachers.index}))
        return Catalogue(sql, teachers, list(by_column))

    def counts(self, with_notice: Callable[[str], str]) -> pd.DataFrame:
        """Return `series, day, notice, users` of the teachers, by their position, and of the `TOTAL`.

        `with_notice` turns a source of `series, person, known_from, day` into a query for `series, day, notice`.
        """
        total, *others = self.columns
        sales = "(SELECT {0} AS series, person, known_from, day FROM sales WHERE {0} {1})"
        whole = with_notice(sales.format(total, "IS NOT NULL"))
        teaching = [
            with_notice(sales.format(column, "IN (SELECT series FROM teachers)")) for column in others
        ]
        return self.sql.sql(f"""
            WITH whole AS MATERIALIZED ({whole})
            SELECT number AS series, day, notice, count(*) AS users
            FROM ({" UNION ALL ".join(["FROM whole", *teaching])}) JOIN teachers USING (series) GROUP BY ALL
            UNION ALL
            SELECT {TOTAL}, day, notice, count(*) FROM whole GROUP BY ALL""").df()
