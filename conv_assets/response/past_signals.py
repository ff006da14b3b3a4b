"""Gives each labelled row the signals that its user had on the Monday before it.

Signals in service are up to a week old, so the models learn from signals of that age. Nothing from the row's own
week is in them: no event, no row of `users`, no link between ids and no click that `ClickAffinity` learned from.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.profiles import Profiles
from conv_assets.ingest.columns import plain_name
from conv_assets.people import People
from conv_assets.project.basics.progress import tracked
from conv_assets.project.inputs import Table
from conv_assets.response.affinity import AffinityLearner, ClickAffinity
from conv_assets.response.hashing import hash_texts
from conv_assets.response.learning import period_start
from conv_assets.response.sample import KNOWN_USER
from conv_assets.response.signals import BATCH_USERS, SignalEncoder, in_reading_order, profile_ids
from conv_assets.seeds.attribution import DAY

_WEEK = 7


@dataclass(frozen=True)
class SignalSources:
    """What the users' signals are made from.

    Attributes:
        profiles: The users' profiles.
        people: Says which ids are one person.
        campaign_vectors: The campaigns' words.
        has_refused: Says for each of some ids whether that user has said no. Those count as unknown.
    """

    profiles: Profiles
    people: People
    campaign_vectors: Table
    has_refused: Callable[[pd.Series], np.ndarray]

    def encoder(self, campaign_ids: list[str]) -> SignalEncoder:
        """Return the encoder for these campaigns."""
        return SignalEncoder(self.profiles, self.campaign_vectors.read(), campaign_ids)

    def consenting(self, user_ids: pa.ChunkedArray) -> pa.Array:
        """Return the distinct ids of those who have not said no, in the order in which to read their profiles."""
        distinct = in_reading_order(user_ids)
        return distinct.filter(~self.has_refused(distinct.to_pandas()))


def past_signals(
    sources: SignalSources,
    rows: pa.Table,
    campaign_ids: list[str],
    shares_data: np.ndarray,
    ignore: Collection[str],
) -> tuple[dict[str, np.ndarray], ClickAffinity]:
    """Return the rows' hashed signals by name, and the affinity that all of the rows teach.

    Args:
        sources: Where the signals come from.
        rows: `user_id`, `_key`, `_day`, `_campaign`, `_is_view` and `_clicked_at`, which is null without a click.
        campaign_ids: The ids that `_campaign` points into.
        shares_data: For each campaign, whether others may learn from it.
        ignore: The signals that the settings rule out.
    """
    encoder = sources.encoder(campaign_ids)
    ignored = set(map(plain_name, ignore))
    level_hashes = {
        name: hash_texts(pa.array(levels))
        for name, levels in encoder.levels.items()
        if name == KNOWN_USER or plain_name(name) not in ignored
    }
    signals = {name: np.zeros(len(rows), np.uint32) for name in level_hashes}
    learner = AffinityLearner(campaign_ids, shares_data, len(sources.profiles.features))
    campaign, is_view = rows["_campaign"].to_numpy(), rows["_is_view"].to_numpy()
    clicked_at = rows["_clicked_at"].fill_null(np.inf).to_numpy()
    # The order of the keys makes the sums independent of the order of the log.
    order = np.argsort(rows["_key"].to_numpy())
    monday = period_start(rows["_day"].to_numpy(), _WEEK)
    mondays = np.unique(monday).tolist()
    for day in tracked(mondays, len(mondays), "Reading users' signals"):
        affinity = learner.affinity()
        week = order[monday[order] == day]
        owners = profile_ids(sources.people, rows["user_id"].take(week), day)
        users = sources.consenting(owners)
        user = pc.index_in(owners, users).fill_null(-1).to_numpy()
        for first in range(0, len(users), BATCH_USERS):
            batch = encoder.read(users[first : first + BATCH_USERS], day)
            in_batch = (user >= first) & (user < first + BATCH_USERS)
            row, position = week[in_batch], user[in_batch] - first
            for name, codes in batch.codes(level_hashes, affinity).items():
                code = codes[position, campaign[row]] if codes.ndim == 2 else codes[position]
                signals[name][row] = level_hashes[name][code]
            views = row[is_view[row]]
            clicked = clicked_at[views] < (day + _WEEK) * DAY
            learner.add(batch.common_activity, position[is_view[row]], campaign[views], clicked)
    return signals, learner.affinity()
