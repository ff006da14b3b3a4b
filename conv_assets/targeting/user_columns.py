"""The columns of `users` that `audience_only` names: which there are, and their values today and on earlier days."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.store import Artifact
from conv_assets.project.tables.users import HISTORY
from conv_assets.targeting.conditions import Condition

_MIN_USERS_TO_NAME_VALUE = 5
_MAX_VALUES_NAMED = 8

# Each id has its latest value, and the ids of a profile fill the blanks of the one that it is listed under.
_VALUES_IN_FORCE = """
SELECT profile_id AS user_id, day, arg_min(cell, (user_id <> profile_id, user_id)) AS cell FROM (
    SELECT profile_id, day, user_id, nullif(arg_max(cell, since), '') AS cell
    FROM profile_members JOIN (
        SELECT user_id, {column} AS cell, {since} AS since FROM read_parquet($file, hive_partitioning = false)
    ) USING (user_id)
    WHERE since < DATE '1970-01-01' + day GROUP BY ALL
) GROUP BY ALL"""


def column_names(users: Artifact, file: str = tables.ROWS) -> list[str]:
    """Return the names of all columns of the stored `users`, or of another of its files."""
    with users.folder.open(file) as stream:
        return pq.read_schema(stream).names


def count_values(users: Artifact, column: str) -> pd.Series:
    """Return how many users have each value of the column, commonest first."""
    counts = Counter[str]()
    for rows in users.folder.read_batches(tables.ROWS, [column]):
        counts.update(rows[column].cast("string").to_pandas().value_counts().to_dict())
    return pd.Series(dict(counts.most_common()), dtype=int)


def require_matches(condition: Condition, value_counts: pd.Series) -> None:
    """Raise unless some user has each value of the condition. Rare values may be personal, so none is named."""
    known = pd.Series(value_counts.index)
    for value in condition.values:
        single = replace(condition, sign=condition.sign.removeprefix("!"), values=(value,))
        if single.holds(known).any():
            continue
        common = value_counts[value_counts >= _MIN_USERS_TO_NAME_VALUE].index.tolist()
        named = get_close_matches(value, common, 3) or common[:_MAX_VALUES_NAMED]
        hint = f". Values that users have: {', '.join(map(repr, named))}" if named else ""
        raise ValueError(f"no user has {condition.column} {single.sign} {value!r}{hint}")


def read_latest_values(users: Artifact, people: People, columns: list[str]) -> Iterator[pa.Table]:
    """Yield these columns of `users` by person. The rows of a person's aliases fill the blanks in the person's row."""
    linked_ids = pa.chunked_array(
        [*people.aliases["user_id"].chunks, *people.aliases["person_id"].chunks], pa.string()
    )
    linked = []
    for rows in users.folder.read_batches(tables.ROWS, ["user_id", *columns]):
        is_linked = pc.is_in(rows["user_id"], linked_ids)
        linked.append(rows.filter(is_linked).to_pandas())
        yield rows.filter(pc.invert(is_linked))
    if any(map(len, linked)):
        merged = pd.concat(linked, ignore_index=True)
        person_ids = people.person_ids(merged["user_id"])
        is_alias = merged["user_id"] != person_ids
        aliases_last = merged.assign(user_id=person_ids).iloc[np.argsort(is_alias, kind="stable")]
        yield pa.Table.from_pandas(aliases_last.groupby("user_id", as_index=False).first(), rows.schema)


def values_in_force(sql: duckdb.DuckDBPyConnection, users: Artifact, column: str) -> duckdb.DuckDBPyRelation:
    """Return `user_id, day, cell`: the column's value for the profiles and days of the view `profile_members`.

    A dated row counts from the day after its `valid_from`. An undated value counts on every day until then.
    """
    is_dated = users.folder.exists(HISTORY) and column in column_names(users, HISTORY)
    always = "TIMESTAMP '-infinity'"
    query = _VALUES_IN_FORCE.format(
        column=f'"{column}"::VARCHAR', since=f"coalesce(valid_from, {always})" if is_dated else always
    )
    file = users.folder.url(HISTORY if is_dated else tables.ROWS)
    return sql.sql(query, params={"file": tables.exact(file)})
