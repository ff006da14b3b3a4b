"""Converts the ledgers of format 2, which held plain ids, to today's, which hold keyed digests."""

import hashlib
from collections.abc import Callable

import pandas as pd
import pyarrow as pa

from conv_assets.project.digests import DigestKey, coarse_draws

_HASHED_ID_PREFIX = "opt-out, SHA-256 "
"""In `converters`, an opt-out's id was replaced by this prefix and the id's SHA-256."""


def has_plain_ids(stored: pa.Table) -> bool:
    """Return whether a stored ledger is of format 2, which named no digest key in its metadata."""
    return b"key" not in (stored.schema.metadata or {})


def upgrade_ledger(
    name: str,
    stored: pa.Table,
    schema: pa.Schema,
    key: DigestKey,
    read_ledger: Callable[[str], pa.Table | None],
) -> pa.Table:
    """Return a ledger of format 2 in today's form. Columns that cannot be derived are null.

    Args:
        name: The ledger's name.
        stored: Its rows, as they are stored.
        schema: Its schema today.
        key: The key with which to digest the ids.
        read_ledger: Returns another ledger as it is stored, or None if there is none of that name.
    """
    rows = stored.to_pandas()
    if name == "refusals":
        rows = rows.assign(source=key.digests(rows["source"]), value=key.digests(rows["value"]))
    elif name == "converters":
        user_ids = _restore_hashed_ids(rows["user_id"], read_ledger("refusals"))
        timestamps = rows["day"].to_numpy().astype("datetime64[D]").astype("datetime64[us]")
        rows = rows.assign(user=key.digests(user_ids), timestamp=timestamps, orders=1, has_aged_out=False)
    elif name == "conversions":
        rows = rows.assign(user=key.digests(rows["user_id"]), orders=1, has_aged_out=False)
    elif "user_id" in rows:  # a campaign's assignments
        rows = rows.assign(user=key.digests(rows["user_id"]), draw=coarse_draws(rows["draw"].to_numpy()))

    table = pa.Table.from_pandas(rows)
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema.names).cast(schema)


def _restore_hashed_ids(user_ids: pd.Series, refusals: pa.Table | None) -> pd.Series:
    """Replace the hashed ids of opt-outs by their plain ids, which the old `refusals` ledger still lists."""
    if refusals is None or not has_plain_ids(refusals):
        return user_ids
    rows = refusals.to_pandas()
    plain_by_hashed = {
        _HASHED_ID_PREFIX + hashlib.sha256(user_id.encode()).hexdigest(): user_id
        for user_id in rows.loc[rows["kind"] == "id", "value"]
    }
    return user_ids.map(plain_by_hashed).fillna(user_ids)
