"""Which columns of `ad_events` the models may learn from.

What is known of the user comes from `signals` instead. The audience score is no feature: it was trained on the very
conversions that are to be predicted.
"""

from collections.abc import Collection

import duckdb

from conv_assets.features.arrays import texts_of
from conv_assets.features.personal import look_personal
from conv_assets.ingest.columns import plain_name
from conv_assets.ingest.users.consent import speaks_of_consent
from conv_assets.project.tables.personal import names_a_person
from conv_assets.response.sample import TIME_FIELDS

_IDS = ("campaign_id", "creative_id", "advertiser_id")
_SAMPLED_VALUES = 1000
_FEWEST_SINGLE_USER_VALUES = 20
_PERSONAL_SHARE = 0.2
_SINGLE_USER_SHARE = 0.8


def choose_fields(
    sql: duckdb.DuckDBPyConnection, views: str, columns: list[str], ignore: Collection[str]
) -> list[str]:
    """Choose the ids, the time fields, and each context column that some row fills and that identifies nobody.

    Args:
        sql: The connection that holds `views`.
        views: The name of a table of impressions.
        columns: Its columns that could be fields.
        ignore: The names that the settings rule out. `campaign_id` cannot be ruled out.
    """
    ignored = set(map(plain_name, ignore)) - {"campaign_id"}
    return [
        name
        for name in (*columns, *TIME_FIELDS)
        if plain_name(name) not in ignored
        and (name in (*_IDS, *TIME_FIELDS) or _is_context(sql, views, name))
    ]


def _is_context(sql: duckdb.DuckDBPyConnection, views: str, name: str) -> bool:
    """Tell whether a column describes the impression, and not the person.

    A column may give a person away by its name, by the shape of its values, or by how they recur. The last finds ids
    under any name: when a value comes again, it nearly always comes with the same user.
    """
    if names_a_person(name) or speaks_of_consent(name):
        return False
    sql.execute(f"""
        CREATE OR REPLACE TEMP TABLE field_values AS
        SELECT "{name}" AS value, count(user_id) AS n, min(user_id) = max(user_id) AS owned
        FROM {views} WHERE "{name}" NOT NULL GROUP BY 1
    """)
    sample = sql.sql(
        f"SELECT value FROM field_values ORDER BY hash(value) LIMIT {_SAMPLED_VALUES}"
    ).to_arrow_table()
    if not len(sample) or look_personal(texts_of(sample["value"])).mean() >= _PERSONAL_SHARE:
        return False
    [(single_user_values, share)] = sql.sql(
        "SELECT count(*) FILTER (owned), count(*) FILTER (owned) / count(*) FROM field_values WHERE n > 1"
    ).fetchall()
    return single_user_values < _FEWEST_SINGLE_USER_VALUES or share < _SINGLE_USER_SHARE
