"""Credits the events of a cookie or other alias to the profiles that it has become part of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.sorted_files import user_hashes
from conv_assets.people import People
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER


@dataclass(frozen=True)
class AliasJoins:
    """Looks up `People.memberships` by the hash of the user's id."""

    people: People

    def __reduce__(self) -> tuple[type, tuple[People]]:
        """Pickle without the cached tables, which workers read themselves."""
        return AliasJoins, (self.people,)

    @cached_property
    def _in_others(self) -> tuple[np.ndarray, pa.Table]:
        """The memberships in another id's profile, sorted by member and day: the members' hashes, and the rows."""
        rows = self.people.memberships
        rows = rows.filter(pc.not_equal(rows["user_id"], rows["profile_id"]))
        members = user_hashes(rows["user_id"])
        order = np.lexsort([rows["since"].to_numpy(), members])
        return members[order], rows.select(["profile_id", "since"]).take(order).combine_chunks()

    def joined_on(self, users: np.ndarray) -> np.ndarray:
        """For each of these hashes, return the first cut-off day on which the id has no profile of its own, or
        `NEVER`.
        """
        members, memberships = self._in_others
        first = np.searchsorted(members, users)
        is_member = np.append(members, -1)[first] == users
        since = np.append(memberships["since"].to_numpy(), NEVER)[first]
        return np.where(is_member, since, NEVER).astype(np.int32)

    def joined_by(self, day: int) -> np.ndarray:
        """Return the hashes of the ids that are part of another profile on this day."""
        members, memberships = self._in_others
        return members[memberships["since"].to_numpy() <= day]

    def copies(self, events: pa.Table) -> pa.Table:
        """Return a copy of each event for each other profile that it counts for.

        A copy has that profile's id in `user_id`, and in `counts_from` the first cut-off day on which the link is
        known. That is `ALWAYS` if the link is no newer than the event. A row that has a later `counts_from` of its
        own keeps it.
        """
        members, memberships = self._in_others
        users = user_hashes(events["user_id"])
        first = np.searchsorted(members, users)
        counts = np.searchsorted(members, users, "right") - first
        event_rows = np.repeat(np.arange(len(events)), counts)
        offsets = np.arange(len(event_rows)) - (np.cumsum(counts) - counts)[event_rows]
        copies, matched = events.take(event_rows), memberships.take(first[event_rows] + offsets)

        since = matched["since"].to_numpy()
        counts_from = np.where(since <= copies["day"].to_numpy() + 1, ALWAYS, since).astype(np.int32)
        if "counts_from" in copies.column_names:
            counts_from = np.maximum(counts_from, copies["counts_from"].to_numpy())
            copies = copies.drop_columns("counts_from")
        copies = copies.set_column(copies.column_names.index("user_id"), "user_id", matched["profile_id"])
        return copies.append_column("counts_from", [counts_from])
