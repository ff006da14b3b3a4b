"""The values of `users` that the models may read, each with the cut-off days on which it was known."""

from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER
from conv_assets.project.store import Artifact
from conv_assets.project.tables import ROWS
from conv_assets.project.tables.lasting import UserColumns
from conv_assets.project.tables.users import HISTORY, VALID_FROM

_EARLIEST_DATE = "1980-01-01"
"""An earlier `valid_from`, such as 1900-01-01, is a snapshot's way to say "since always"."""


@dataclass(frozen=True)
class UserVersions:
    """One row for each stretch of days in which a user's readable values stayed the same."""

    values: pa.Table
    """`user_id` and the readable columns."""
    counts_from: np.ndarray
    counts_until: np.ndarray
    """A row counts on the cut-off days from `counts_from` up to but excluding `counts_until`."""
    has_unread_values: np.ndarray
    """Whether the row also has values that the models may not read. Its user can be listed all the same."""


def read_versions(
    sql: duckdb.DuckDBPyConnection, users: Artifact, columns: UserColumns, as_of: int
) -> UserVersions:
    """Read the stored `users` as it was known up to the as-of day.

    A dated row counts from the day after its `valid_from`, as an event does. Where it has no value of a lasting
    column, the user's undated one shows through.
    """
    file = HISTORY if users.folder.exists(HISTORY) else ROWS
    rows = users.folder.read_table(file, ["user_id", VALID_FROM, *columns.readable])
    has_unread_values = np.zeros(len(rows), bool)
    for name in columns.unknown_in_time:
        has_unread_values |= np.array(pc.is_valid(users.folder.read_table(file, [name])[0]))
    if file == ROWS:
        first, end = (np.full(len(rows), day, np.int32) for day in (ALWAYS, NEVER))
        return UserVersions(rows.drop_columns(VALID_FROM), first, end, has_unread_values)

    sql.register("history", rows.append_column("_has_unread_values", [has_unread_values]))
    values = "".join(
        f', {_value_in_force(name, name in columns.lasting)} AS "{name}"' for name in columns.readable
    )
    versions = sql.sql(f"""
        WITH known AS (
            SELECT *, if(
                valid_from >= '{_EARLIEST_DATE}', valid_from::DATE - DATE '1970-01-01' + 1, {ALWAYS}
            )::INT AS _from
            FROM history WHERE _from <= {as_of}
        )
        SELECT _from, coalesce(lead(_from) OVER so_far, {NEVER})::INT AS _until,
            bool_or(_has_unread_values) OVER so_far AS _has_unread_values, user_id {values}
        FROM known WINDOW so_far AS (PARTITION BY user_id ORDER BY valid_from NULLS FIRST)
        QUALIFY _from < _until ORDER BY user_id, _from""").to_arrow_table()
    return UserVersions(
        versions.select(["user_id", *columns.readable]),
        *(versions[name].to_numpy() for name in ("_from", "_until", "_has_unread_values")),
    )


def _value_in_force(column: str, is_lasting: bool) -> str:
    """SQL for a column's value in a row of `history`, given the user's earlier rows in the window `so_far`."""
    cell = f'"{column}"'
    if is_lasting:
        undated = f"any_value({cell}) FILTER (valid_from IS NULL) OVER so_far"
    else:
        # A date after the row's own, such as when the row was replaced, may have been written in later.
        cell, undated = f"if(try_cast({cell} AS DATE) > valid_from::DATE, '', {cell})", "NULL"
    dated = f"last_value(if(valid_from IS NULL, NULL, {cell}) IGNORE NULLS) OVER so_far"
    return f"coalesce(nullif({dated}, ''), {undated})"
