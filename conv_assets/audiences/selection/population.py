"""The profiled users, and which of them each campaign may reach, a shard at a time.

All that bears on a user, from their consent to last week's lists, is first cut up as the profiles are. So no
process holds a row for every user.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.audiences import groups
from conv_assets.audiences.converters import read_converters
from conv_assets.audiences.files import GROUPS
from conv_assets.audiences.refusals import stored as refusals
from conv_assets.audiences.selection.machines import find_machines
from conv_assets.audiences.selection.only import Condition, columns_of
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.selection.scratch import Sharded
from conv_assets.audiences.sides import Sides, control_of
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.people.contacts import read_sharing
from conv_assets.project import Scope, tables
from conv_assets.project.basics.keys import uniform
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import read_roster

_REFUSALS = {"opted_out": tables.ROWS, "declined": refusals.DECLINED, "consenting": refusals.CONSENTING}
_MAY_LACK_PROFILES = ("converters", "previous", "sharing")


def current_profiles(scope: Scope) -> Profiles:
    """Refuses profiles of another as-of day than the run's."""
    profiles, roster = Profiles.open(scope), read_roster(scope)
    if profiles.facts.as_of != roster.as_of:
        require_built_from(profiles.artifact, roster.artifact)
    return profiles


def _machines_name(settings: AudienceSettings) -> str:
    return f"machines-{settings.max_daily_events}-{settings.max_volume_ratio}"


def listed_in(audiences: Iterable[Artifact | None]) -> Iterator[pa.Table]:
    """`user_id`, `group`, and `campaign`: the audience's place in the list."""
    for k, audience in enumerate(audiences):
        for group, file in enumerate(GROUPS.values()):
            if audience and audience.folder.exists(file):
                ids = audience.folder.read_table(file, ["user_id"])["user_id"].cast(pa.string())
                same = {"campaign": np.int32(k), "group": np.int8(group)}
                yield pa.table({"user_id": ids} | {name: np.full(len(ids), x) for name, x in same.items()})


def _traits(scope: Scope, people: People, columns: list[str]) -> Iterator[pa.Table]:
    """Yield these columns of `users` by person. The rows of a person's aliases fill the blanks of their own."""
    linked_ids = pa.chunked_array(
        [*people.aliases["user_id"].chunks, *people.aliases["person_id"].chunks], pa.string()
    )
    linked = []
    for rows in scope.store.get("users").folder.read_batches(tables.ROWS, ["user_id", *columns]):
        is_linked = pc.is_in(rows["user_id"], linked_ids)
        linked.append(rows.filter(is_linked).to_pandas())
        yield rows.filter(pc.invert(is_linked))
    if any(map(len, linked)):
        merged = pd.concat(linked, ignore_index=True)
        person_ids = people.person_ids(merged["user_id"])
        own_first = merged.assign(user_id=person_ids).iloc[
            np.argsort(merged["user_id"] != person_ids, kind="stable")
        ]
        yield pa.Table.from_pandas(own_first.groupby("user_id", as_index=False).first(), rows.schema)


@dataclass(frozen=True)
class Population:
    """Campaigns are numbered by their place in `orders`."""

    profiles: Profiles
    orders: list[AudienceRequest]
    cut: Sharded
    asks_consent: bool
    people: People
    sides: Sides

    @staticmethod
    def prepare(
        scope: Scope,
        orders: list[AudienceRequest],
        settled: list[Artifact],
        sides: Sides,
        contacts: Artifact | None,
        values: Artifact,
        scratch: Folder,
    ) -> "Population":
        """`settled` are other campaigns' audiences, whose places count against `max_per_user`."""
        profiles, refused = current_profiles(scope), scope.store.get(refusals.NAME).folder
        cut, people = Sharded(scratch / "users", profiles.shards), People.open(scope)
        for name, file in _REFUSALS.items():
            if name == "opted_out" or refused.exists(file):
                cut.write(name, refused.read_batches(file, ["user_id"]))
        for name, settings in {_machines_name(each.settings): each.settings for each in orders}.items():
            cut.write(name, [pa.table({"user_id": find_machines(scope, profiles, settings).astype("str")})])
        if columns := columns_of(order.only for order in orders):
            cut.write("traits", _traits(scope, people, columns))
        sharing = read_sharing(contacts, people)[["user_id"]]
        cut.write("sharing", [pa.Table.from_pandas(sharing, preserve_index=False)])
        cut.write("values", values.folder.read_batches(tables.ROWS))
        known_ids = chain(
            [sharing["user_id"]], (profiles.users(shard)["user_id"] for shard in range(profiles.shards))
        )
        campaigns = [order.campaign for order in orders]
        cut.write("converters", [read_converters(scope, campaigns, profiles.facts.as_of, known_ids)])
        cut.write("previous", map(people.by_person, listed_in(order.previous for order in orders)))
        cut.write("settled", listed_in(settled))
        return Population(profiles, orders, cut, refused.exists(refusals.CONSENTING), people, sides)


class Shard:
    """One shard's users, as arrays. The first `profiled` are those of `Profiles.users`, in that order.

    The others have no profile, and are here because they converted, were listed last week or share a contact.
    """

    def __init__(self, population: Population, number: int) -> None:
        self.population, self.number, self.orders = population, number, population.orders
        users = population.profiles.users(number)
        self.profiled, self.first_days = len(users), users["first_day"].to_numpy()
        named = [population.cut.read(name, number) for name in _MAY_LACK_PROFILES]
        ids = [pa.chunked_array(users["user_id"]), *(rows["user_id"] for rows in named if rows)]
        self._ids = pa.chunked_array([each.cast(pa.large_string()).combine_chunks() for each in ids]).unique()
        self.user_ids = self._ids.to_pandas()
        self._masks: dict[str | Condition, np.ndarray] = {}
        self._by_campaign: dict[str, dict[object, pd.DataFrame]] = {}

    def __len__(self) -> int:
        return len(self.user_ids)

    def _rows(self, name: str) -> pd.DataFrame | None:
        """A table's rows for these users, with `_row` in place of `user_id`."""
        if (rows := self.population.cut.read(name, self.number)) is None:
            return None
        found = pc.index_in(rows["user_id"].cast(pa.large_string()), self._ids)
        return rows.drop_columns("user_id").append_column("_row", found).filter(found.is_valid()).to_pandas()

    def mask(self, rows: pd.DataFrame | None) -> np.ndarray:
        marked = np.zeros(len(self), bool)
        if rows is not None:
            marked[rows["_row"]] = True
        return marked

    def among(self, name: str) -> np.ndarray:
        """Whether the table of this name lists each user."""
        if name not in self._masks:
            self._masks[name] = self.mask(self._rows(name))
        return self._masks[name]

    def of_campaign(self, name: str, k: int, column: str, least: float, below: float) -> np.ndarray:
        """Whether each user has a row of this campaign in the table, with `least <= column < below`."""
        if name not in self._by_campaign:
            rows = self._rows(name)
            self._by_campaign[name] = {} if rows is None else dict(list(rows.groupby("campaign")))
        own = self._by_campaign[name].get(k)
        return self.mask(None if own is None else own[own[column].between(least, below, "left")])

    def _meets(self, condition: Condition) -> np.ndarray:
        if condition not in self._masks:
            rows = self._traits
            self._masks[condition] = self.mask(
                None if rows is None else rows[condition.holds(rows[condition.column])]
            )
        return self._masks[condition]

    @cached_property
    def _traits(self) -> pd.DataFrame | None:
        return self._rows("traits")

    @cached_property
    def _lack_consent(self) -> np.ndarray:
        if self.population.asks_consent:
            return ~self.among("consenting") | self.among("declined")
        return self.among("declined")

    @cached_property
    def refusing(self) -> np.ndarray:
        return self.among("opted_out") | self._lack_consent

    @cached_property
    def draws(self) -> np.ndarray:
        """They break ties."""
        return uniform(self.user_ids, "rank")

    @cached_property
    def held_out(self) -> np.ndarray:
        return self.population.sides.is_held_out(self.user_ids, self.orders[0].settings.holdout_share)

    @cached_property
    def places(self) -> np.ndarray:
        """In how many of the settled audiences each user is, or would have been."""
        rows = self._rows("settled")
        return np.bincount([] if rows is None else rows["_row"], minlength=len(self))

    @cached_property
    def value_factors(self) -> np.ndarray:
        factors = np.ones(len(self))
        if (rows := self._rows("values")) is not None:
            factors[rows["_row"]] = rows["factor"]
        return factors

    def spent(self, k: int, before: float = np.inf) -> np.ndarray:
        """Those who are left out for having converted before this day."""
        return self.of_campaign(
            "converters", k, "day", -np.inf, -np.inf if self.orders[k].seeds.repeat else before
        )

    def reasons(self, k: int, before: float = np.inf) -> dict[str, np.ndarray]:
        """Which profiled users the campaign leaves out, each under the first reason that holds."""
        order, earlier = self.orders[k], np.zeros(self.profiled, bool)
        reasons = {"opted_out": self.among("opted_out"), "no_consent": self._lack_consent}
        if order.only:
            reasons["not_in_audience_only"] = ~np.all(list(map(self._meets, order.only)), axis=0)
        reasons |= {
            "converted": self.spent(k, before),
            "machine_like": self.among(_machines_name(order.settings)),
        }
        for name, holds in reasons.items():
            reasons[name], earlier = holds[: self.profiled] & ~earlier, earlier | holds[: self.profiled]
        return reasons

    def eligible(self, k: int, before: float = np.inf) -> np.ndarray:
        """Of the profiled users."""
        return ~np.any(list(self.reasons(k, before).values()), axis=0)

    def groups(self, k: int, rows: np.ndarray) -> np.ndarray:
        """The group that each of these users joins if the campaign chooses them."""
        order, joined = self.orders[k], np.full(len(rows), groups.MEMBER, np.int8)
        if share := order.settings.control_share:
            draws = self.population.sides.draws(self.user_ids.take(rows), control_of(order.campaign.id))
            joined[draws < share] = groups.CONTROL
        joined[self.held_out[rows]] = groups.HELD_OUT
        return joined
