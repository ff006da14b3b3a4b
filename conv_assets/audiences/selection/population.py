"""Decides which of the profiled users each campaign may select, one shard at a time.

Everything that bears on a user, from their consent to last week's lists, is first partitioned like the profiles. So no
process holds a row for every user. The partitioned tables are:

- `opted_out`, `declined`, `consenting`: the refusals. See `refusals.stored.Refusals`.
- `machines-...`: the robots, for each combination of limits that a campaign sets.
- `user_columns`: the columns of `users` that some `audience_only` names.
- `traits`: the `value` of each `trait` that one names, on each `day` on which an audience is or was last drawn.
- `sharing`: the users who hold a contact that another id holds too.
- `values`: each buyer's spending `factor`. See `values`.
- `converters`: each campaign's converters. See `converters.read_converters`.
- `previous`, `last_week`: the users of the earlier audiences that `AudienceRequest` has under these names.
- `existing`: the users of this week's audiences that are not being built.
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
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import group_files
from conv_assets.audiences.refusals import stored as refusals
from conv_assets.audiences.selection.machines import find_machines
from conv_assets.audiences.selection.requests import AudienceInputs, AudienceRequest
from conv_assets.audiences.selection.scratch import ShardedTables
from conv_assets.audiences.sides import Sides, control_of
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.people.contacts import read_sharing
from conv_assets.project import Scope, tables
from conv_assets.project.basics.keys import uniform
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.settings.traits import TraitSettings
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Roster
from conv_assets.targeting.conditions import Condition
from conv_assets.targeting.filters import columns_of, traits_of
from conv_assets.targeting.traits import value_without_rows, values_for_everyone
from conv_assets.targeting.user_columns import read_latest_values

_MAY_LACK_PROFILES = ("converters", "previous", "last_week", "sharing")


def require_current_profiles(profiles: Profiles, roster: Roster) -> None:
    """Raise an `InputError` if the profiles were built for another as-of day than the run's."""
    if profiles.facts.as_of != roster.as_of:
        require_built_from(profiles.artifact, roster.artifact)


def _machines_table(settings: AudienceSettings) -> str:
    return f"machines-{settings.max_daily_events}-{settings.max_volume_ratio}"


def read_memberships(audiences: Iterable[Artifact | None]) -> Iterator[pa.Table]:
    """Yield everyone whom the audiences selected: `user_id`, `campaign` (the audience's position) and `group`."""
    for position, audience in enumerate(audiences):
        if audience is None:
            continue
        for group, file in group_files(audience).items():
            user_ids = audience.folder.read_table(file, ["user_id"])["user_id"].cast(pa.string())
            yield pa.table(
                {
                    "user_id": user_ids,
                    "campaign": np.full(len(user_ids), position, np.int32),
                    "group": np.full(len(user_ids), groups.CODES[group], np.int8),
                }
            )


@dataclass(frozen=True)
class Population:
    """All users and the campaigns that select from them. It holds no rows, so it is cheap to send to a worker.

    Attributes:
        profiles: The users' profiles, whose shards are the units of work.
        requests: The audiences to build, by campaign index.
        tables: The partitioned tables that this module's docstring lists.
        requires_consent: Whether only users who have said yes may be listed.
        people: Which ids belong to one person.
        sides: The draws that put users into control groups.
    """

    profiles: Profiles
    requests: list[AudienceRequest]
    tables: ShardedTables
    requires_consent: bool
    people: People
    sides: Sides

    @staticmethod
    def partition(
        scope: Scope,
        inputs: AudienceInputs,
        requests: list[AudienceRequest],
        existing: list[Artifact],
        contacts: Artifact | None,
        values: Artifact | None,
        scratch: Folder,
    ) -> "Population":
        """Write the partitioned tables into `scratch`, and return the population that reads them.

        Args:
            scope: Gives the logs and the ledger of converters.
            inputs: The profiles, people and refusals.
            requests: The audiences to build.
            existing: Other campaigns' audiences, whose users count against `max_per_user`.
            contacts: The artifact of `build_contacts`, or None if no upload format needs contacts.
            values: The artifact of `build_values`, or None if nobody will be ranked.
            scratch: A temporary folder that outlives the population.
        """
        profiles, people = inputs.profiles, inputs.people
        require_current_profiles(profiles, inputs.roster)
        sharded = ShardedTables(scratch / "users", profiles.shards)

        opt_outs = inputs.opt_outs.artifact.folder
        sharded.write("opted_out", opt_outs.read_batches(tables.ROWS, ["user_id"]))
        for name, file in (("declined", refusals.DECLINED), ("consenting", refusals.CONSENTING)):
            if opt_outs.exists(file):
                sharded.write(name, opt_outs.read_batches(file, ["user_id"]))
        machine_limits = {_machines_table(request.settings): request.settings for request in requests}
        for name, settings in machine_limits.items():
            sharded.write(
                name, [pa.table({"user_id": find_machines(scope, profiles, settings).astype("str")})]
            )
        if columns := columns_of(request.filter for request in requests):
            sharded.write("user_columns", read_latest_values(inputs.users.artifact, people, columns))
        if traits := traits_of(request.filter for request in requests):
            days = {AudienceFacts.of(request.last_week).as_of for request in requests if request.last_week}
            sharded.write("traits", values_for_everyone(scope, traits, {*days, profiles.facts.as_of}))
        sharing = read_sharing(contacts, people)[["user_id"]]
        sharded.write("sharing", [pa.Table.from_pandas(sharing, preserve_index=False)])
        if values:
            sharded.write("values", values.folder.read_batches(tables.ROWS))

        profiled_ids = (profiles.users(shard)["user_id"] for shard in range(profiles.shards))
        known_ids = chain([sharing["user_id"]], profiled_ids)
        campaigns = [request.campaign for request in requests]
        sharded.write("converters", [read_converters(scope, campaigns, profiles.facts.as_of, known_ids)])
        previous = read_memberships(request.previous for request in requests)
        sharded.write("previous", map(people.by_person, previous))
        last_week = read_memberships(request.last_week for request in requests)
        sharded.write("last_week", map(people.by_person, last_week))
        sharded.write("existing", read_memberships(existing))
        return Population(
            profiles, requests, sharded, opt_outs.exists(refusals.CONSENTING), people, inputs.sides
        )


class Shard:
    """One shard's users. Its methods return arrays with one entry for each user, unless they say otherwise.

    The first `profiled` users are those of `Profiles.users`, in that order. The others have no profile, and are here
    because they converted, were listed last week or share a contact.
    """

    def __init__(self, population: Population, index: int) -> None:
        self.population = population
        self.index = index
        self.requests = population.requests
        self.as_of = population.profiles.facts.as_of
        users = population.profiles.users(index)
        self.profiled = len(users)
        self.first_days = users["first_day"].to_numpy()

        other_tables = [population.tables.read(name, index) for name in _MAY_LACK_PROFILES]
        id_columns = [pa.chunked_array(users["user_id"]), *(rows["user_id"] for rows in other_tables if rows)]
        self._ids = pa.chunked_array(
            [ids.cast(pa.large_string()).combine_chunks() for ids in id_columns]
        ).unique()
        self.user_ids = self._ids.to_pandas()
        self._masks: dict[str | Condition | tuple[Condition, int], np.ndarray] = {}
        self._by_campaign: dict[str, dict[object, dict[str, np.ndarray]]] = {}

    def __len__(self) -> int:
        return len(self.user_ids)

    def _read(self, table: str) -> pd.DataFrame | None:
        """Return a table's rows for these users, with the user's position `_row` in place of `user_id`."""
        rows = self.population.tables.read(table, self.index)
        if rows is None:
            return None
        positions = pc.index_in(rows["user_id"].cast(pa.large_string()), self._ids)
        return (
            rows.drop_columns("user_id")
            .append_column("_row", positions)
            .filter(positions.is_valid())
            .to_pandas()
        )

    def _mask(self, rows: pd.DataFrame | None) -> np.ndarray:
        mask = np.zeros(len(self), bool)
        if rows is not None:
            mask[rows["_row"]] = True
        return mask

    def is_in(self, table: str) -> np.ndarray:
        """Return whether the named table lists each user."""
        if table not in self._masks:
            self._masks[table] = self._mask(self._read(table))
        return self._masks[table]

    def has_row(
        self, table: str, campaign_index: int, column: str, at_least: float = -np.inf, below: float = np.inf
    ) -> np.ndarray:
        """Return whether each user has a row of this campaign in the table, with `at_least <= column < below`."""
        if table not in self._by_campaign:
            rows = self._read(table)
            groups_of_rows = [] if rows is None else rows.groupby("campaign").indices.items()
            arrays = {} if rows is None else {name: cells.to_numpy() for name, cells in rows.items()}
            self._by_campaign[table] = {
                index: {name: cells[positions] for name, cells in arrays.items()}
                for index, positions in groups_of_rows
            }
        mask = np.zeros(len(self), bool)
        if columns := self._by_campaign[table].get(campaign_index):
            mask[columns["_row"][(columns[column] >= at_least) & (columns[column] < below)]] = True
        return mask

    def _meets(self, condition: Condition, trait: TraitSettings | None, day: int) -> np.ndarray:
        """Return whether each user meets a condition on this trait as of the day, or else on a column of `users`."""
        key = (condition, day) if trait else condition
        if key in self._masks:
            return self._masks[key]
        if trait:
            values = np.full(len(self), value_without_rows(trait))
            if (rows := self._traits.get((condition.column, day))) is not None:
                values[rows["_row"]] = rows["value"]
            self._masks[key] = condition.holds_for_numbers(values)
        else:
            rows = self._user_columns
            self._masks[key] = self._mask(
                None if rows is None else rows[condition.holds(rows[condition.column])]
            )
        return self._masks[key]

    @cached_property
    def _user_columns(self) -> pd.DataFrame | None:
        return self._read("user_columns")

    @cached_property
    def _traits(self) -> dict[object, pd.DataFrame]:
        rows = self._read("traits")
        return {} if rows is None else dict(list(rows.groupby(["trait", "day"])))

    @cached_property
    def _lacks_consent(self) -> np.ndarray:
        if self.population.requires_consent:
            return ~self.is_in("consenting") | self.is_in("declined")
        return self.is_in("declined")

    @cached_property
    def _is_held_out(self) -> np.ndarray:
        return self.population.sides.is_held_out(self.user_ids, self.requests[0].settings.holdout_share)

    @cached_property
    def has_refused(self) -> np.ndarray:
        """Whether each user has opted out or lacks consent."""
        return self.is_in("opted_out") | self._lacks_consent

    @cached_property
    def tie_breakers(self) -> np.ndarray:
        """A hash of each user's id in [0, 1), which orders users of equal utility."""
        return uniform(self.user_ids, "rank")

    @cached_property
    def existing_memberships(self) -> np.ndarray:
        """How many of the audiences that are not being built have selected each user, as a member or as a control."""
        rows = self._read("existing")
        return np.bincount([] if rows is None else rows["_row"], minlength=len(self))

    @cached_property
    def value_factors(self) -> np.ndarray:
        """What each user spends relative to a typical buyer. It is 1 for those who have bought nothing."""
        factors = np.ones(len(self))
        if (rows := self._read("values")) is not None:
            factors[rows["_row"]] = rows["factor"]
        return factors

    def is_excluded_converter(self, campaign_index: int, day: int | None = None) -> np.ndarray:
        """Return whether the campaign leaves each user out for having converted, on the as-of day or an earlier one."""
        request, day = self.requests[campaign_index], day or self.as_of
        if not request.seeds.repeat:
            return self.has_row("converters", campaign_index, "day", below=day)
        if cool_off_days := request.filter.cool_off_days:
            return self.has_row("converters", campaign_index, "day", at_least=day - cool_off_days, below=day)
        return np.zeros(len(self), bool)

    def exclusions(self, campaign_index: int, day: int | None = None) -> dict[str, np.ndarray]:
        """Return, by reason, a mask of the profiled users whom the campaign leaves out whatever their score.

        A user is marked under the first reason that holds. Conversions and traits are as of `day`, which is the
        as-of day or that of the campaign's audience of last week.
        """
        request, day = self.requests[campaign_index], day or self.as_of
        reasons = {"opted_out": self.is_in("opted_out"), "no_consent": self._lacks_consent}
        if conditions := request.filter.conditions:
            traits = request.filter.traits
            met = [self._meets(condition, traits.get(condition.column), day) for condition in conditions]
            reasons["not_in_audience_only"] = ~np.all(met, axis=0)
        reasons["converted"] = self.is_excluded_converter(campaign_index, day)
        reasons["machine_like"] = self.is_in(_machines_table(request.settings))

        exclusions = {}
        is_excluded = np.zeros(self.profiled, bool)
        for reason, applies in reasons.items():
            exclusions[reason] = applies[: self.profiled] & ~is_excluded
            is_excluded |= exclusions[reason]
        return exclusions

    def is_eligible(self, campaign_index: int, day: int | None = None) -> np.ndarray:
        """Return, for the profiled users only, whether none of the `exclusions` applies."""
        return ~np.any(list(self.exclusions(campaign_index, day).values()), axis=0)

    def assign_groups(self, campaign_index: int, rows: np.ndarray) -> np.ndarray:
        """Return the one of `groups` that each user at these positions joins if the campaign selects them."""
        request = self.requests[campaign_index]
        assigned = np.full(len(rows), groups.MEMBER, np.int8)
        if share := request.settings.control_share:
            draws = self.population.sides.draws(self.user_ids.take(rows), control_of(request.campaign.id))
            assigned[draws < share] = groups.CONTROL
        assigned[self._is_held_out[rows]] = groups.HELD_OUT
        return assigned
