"""Who has converted on each campaign, including those whose conversion has since aged out of the input."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.incrementality import reconciling
from conv_assets.people import People
from conv_assets.project import Scope
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger
from conv_assets.roster import Campaign

LEDGER = Ledger("converters", reconciling.SCHEMA)
"""Each conversion that a published run saw, without its value, under every id that its person had.

Opt-outs stay in it, so that one who opts in again is still known for a converter."""


def read_converters(
    scope: Scope, campaigns: list[Campaign], as_of: int, known_ids: Iterable[pd.Series]
) -> pa.Table:
    """Return each day before the as-of day on which a person converted on one of the campaigns.

    The ledger holds only digests, so a converter whom the log no longer names is found only among the `known_ids`
    and the aliases.

    Returns:
        `campaign`, its position in `campaigns`; `user_id`; and `day`.
    """
    people = People.open(scope)
    conversions = reconciling.reconcile(scope, LEDGER.rows(scope))
    conversions["campaign"] = pd.Index([campaign.id for campaign in campaigns]).get_indexer(
        conversions["campaign_id"]
    )
    conversions["day"] = reconciling.days_of(conversions)
    conversions = conversions[(conversions["campaign"] >= 0) & (conversions["day"] < as_of)]

    unnamed = conversions.loc[conversions["user_id"].isna(), "user"]
    candidates = chain([people.aliases["user_id"].to_pandas()], known_ids)
    user_ids = conversions["user_id"].fillna(
        conversions["user"].map(DigestKey.read(scope).look_up(unnamed, candidates))
    )
    conversions = conversions.assign(user_id=people.person_ids(user_ids.dropna().astype("str")))
    days = conversions[["campaign", "user_id", "day"]].dropna().drop_duplicates()
    return pa.Table.from_pandas(days, preserve_index=False)


def remember_converters(scope: Scope, run: int) -> None:
    """Bring the ledger up to date with the stored logs, as this run is published."""
    conversions = reconciling.reconcile(scope, LEDGER.rows(scope), to_store=True, under_every_id=True)
    LEDGER.write(scope, reconciling.for_ledger(conversions.assign(value=np.nan), run))


def forget_converters(scope: Scope, after_run: int) -> None:
    """Delete the conversions that only later runs saw, since a run may have been rolled back for false ones."""
    if (rows := LEDGER.read(scope)) is not None:
        LEDGER.write(scope, rows[rows["run"] <= after_run])
