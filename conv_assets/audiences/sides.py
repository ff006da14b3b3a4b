"""Keeps each person on one side of an experiment when their ids are merged.

A side follows from a draw, which is a hash of the id. When ids with different draws turn out to be one person, the
person takes over the draw of the id that was assigned first. The ledger remembers that draw, because the id may later
leave the input.

An id that a campaign has chosen goes before one that only the holdout's exclusion list has named, because the
experiment is analysed by each person's first assignment. Stored draws are rounded, so that they identify nobody.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.incrementality.record import HOLDOUT, LISTS, Record, assignments_ledger
from conv_assets.people import People
from conv_assets.project import Scope
from conv_assets.project.basics.keys import fingerprint, uniform
from conv_assets.project.digests import DigestKey, coarse_draws
from conv_assets.project.ledger import Ledger

_LOSS = "merged people may change sides in the experiments"
INHERITED = Ledger(
    "inherited_draws", pa.schema({"experiment": pa.string(), "user": pa.int64(), "draw": pa.float64()}), _LOSS
)
"""The draws that people have taken over from another of their ids."""
FIRST_KNOWN = Ledger("first_known", pa.schema({"user": pa.int64(), "as_of": pa.int64()}), _LOSS)
"""The first published day on which each id was known during a holdout. The holdout's exclusion list gave it a side
on that day, even if no campaign has listed it."""


def control_of(campaign_id: str) -> str:
    """Return the name of the experiment that keeps users from this campaign. That for all campaigns is `HOLDOUT`."""
    return f"control {campaign_id}"


@dataclass(frozen=True)
class Sides:
    """Gives each user's draw. A user is held back if it is below the experiment's share.

    Attributes:
        inherited: By experiment, the draws that differ from the hash of the user's own id, indexed by digest.
    """

    key: DigestKey
    inherited: Mapping[str, pd.Series]

    @staticmethod
    def recorded(scope: Scope) -> "Sides":
        """Return the sides as the last published run had them."""
        rows = INHERITED.rows(scope).set_index("user")
        return Sides(
            DigestKey.read(scope), {str(name): draws["draw"] for name, draws in rows.groupby("experiment")}
        )

    @staticmethod
    def read(scope: Scope) -> "Sides":
        """Return the sides for the stored `people`, who may have been merged since the last published run."""
        recorded = Sides.recorded(scope)
        people = People.open(scope)
        lists = LISTS.rows(scope)
        record = Record(lists, lambda campaign_id: assignments_ledger(campaign_id).rows(scope))
        if not (people.has_aliases and record.is_randomised):
            return recorded

        ids = people.ids_by_digest(recorded.key)
        inherited = dict(recorded.inherited)
        for experiment, assigned in _first_assignments(scope, record, ids.index):
            firsts = assigned.join(ids, on="user").sort_values([*assigned.columns.drop("user"), "rank"])
            firsts = firsts.drop_duplicates("person").query("user != person")
            draws = pd.Series(coarse_draws(recorded.draws(firsts["user_id"], experiment)), firsts["person"])
            if len(draws):
                inherited[experiment] = draws.combine_first(inherited.get(experiment, draws))
        return Sides(recorded.key, inherited)

    def draws(self, user_ids: pd.Series, experiment: str) -> np.ndarray:
        """Return each user's draw in this experiment, which is uniform in [0, 1)."""
        draws = uniform(user_ids, experiment)
        if (inherited := self.inherited.get(experiment)) is None:
            return draws
        rows = inherited.index.get_indexer(self.key.digests(user_ids))
        return np.where(rows >= 0, inherited.to_numpy()[rows], draws)

    def is_held_out(self, user_ids: pd.Series, share: float) -> np.ndarray:
        """Return whether a holdout of this share keeps each user from all campaigns."""
        return self.draws(user_ids, HOLDOUT) < share if share else np.zeros(len(user_ids), bool)

    def version(self, *experiments: str) -> str:
        """Return a fingerprint of these experiments' inherited draws, for a cache key."""
        inherited = [self.inherited[name] for name in experiments if name in self.inherited]
        return fingerprint([int(pd.util.hash_pandas_object(draws).sum()) for draws in inherited])


def _first_assignments(scope: Scope, record: Record, users: pd.Index) -> Iterable[tuple[str, pd.DataFrame]]:
    """Yield each experiment with its assignments of these users: `user`, and the columns to sort by, in turn."""
    known = FIRST_KNOWN.rows(scope)
    in_holdout = [known[known["user"].isin(users)].assign(is_unlisted=True)]
    for campaign_id in record.campaign_ids:
        rows = record.assignments(campaign_id)
        rows = rows[rows["user"].isin(users)]
        yield control_of(campaign_id), rows.loc[rows["control_share"] > 0, ["user", "as_of", "list"]]
        in_holdout.append(rows.loc[rows["holdout_share"] > 0, ["user", "as_of"]].assign(is_unlisted=False))
    yield HOLDOUT, pd.concat(in_holdout)[["user", "is_unlisted", "as_of"]]


def remember_sides(scope: Scope, as_of: int, known_ids: Iterable[pd.Series]) -> None:
    """Record the sides of a run that is being published. The caller holds the service lock.

    `known_ids` are all whom its holdout has given a side.
    """
    sides = Sides.read(scope)
    rows = [
        pd.DataFrame({"experiment": experiment, "user": draws.index, "draw": draws.to_numpy()})
        for experiment, draws in sides.inherited.items()
    ]
    if rows:
        INHERITED.write(scope, pd.concat(rows).sort_values(["experiment", "user"]))
    known = [pd.DataFrame({"user": sides.key.digests(user_ids), "as_of": as_of}) for user_ids in known_ids]
    if known:
        FIRST_KNOWN.write(
            scope, pd.concat([FIRST_KNOWN.rows(scope), *known]).drop_duplicates("user").sort_values("user")
        )
