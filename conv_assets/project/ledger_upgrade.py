"""Converts the ledgers of format version 2, which held plain ids, to today's, which hold keyed digests."""

import hashlib

import pandas as pd

from conv_assets.project.digests import DigestKey, coarse_draws

_HIDDEN_PREFIX = "opt-out, SHA-256 "
"""In `converters`, an opt-out's id was replaced by this and the id's SHA-256."""


def upgraded(
    name: str, rows: pd.DataFrame, key: DigestKey, old_refusals: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the rows of the ledger with this name in today's form. Columns that the old form lacks are left out.

    `old_refusals` is the ledger `refusals` in its old form, which `converters` needs to tell whom its digests mean.
    """
    if name == "refusals":
        return rows.assign(source=key.digests(rows["source"]), value=key.digests(rows["value"]))
    if "user_id" not in rows:
        return rows

    user_ids = rows["user_id"]
    if name == "converters" and old_refusals is not None:
        opt_outs = old_refusals.loc[old_refusals["kind"] == "id", "value"]
        by_digest = {
            _HIDDEN_PREFIX + hashlib.sha256(user_id.encode()).hexdigest(): user_id for user_id in opt_outs
        }
        user_ids = user_ids.map(by_digest).fillna(user_ids)
    rows = rows.assign(user=key.digests(user_ids))
    if name == "converters":
        rows["timestamp"] = rows["day"].to_numpy().astype("datetime64[D]").astype("datetime64[us]")
    if name in ("converters", "conversions"):
        return rows.assign(orders=1, has_aged_out=False)
    return rows.assign(draw=coarse_draws(rows["draw"].to_numpy()))
