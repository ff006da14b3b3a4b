"""Writes and reads `user_signals`: every known user's signals on the as-of day, as far as the models read them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Log
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.response.affinity import ClickAffinity
from conv_assets.response.hashing import hash_texts
from conv_assets.response.past_signals import SignalSources
from conv_assets.response.signals import BATCH_USERS, BY_CAMPAIGN, profile_ids
from conv_assets.response.training import ResponseModels
from conv_assets.roster import Roster

NAME = "user_signals"
_LEVELS, _ALIASES = "levels.parquet", "aliases.parquet"


class SignalFacts(Facts):
    """The facts of `user_signals`. It has `rows` users, and none unless a model reads some `signals`."""

    rows: int = 0
    signals: tuple[str, ...] = ()


def column_name(signal: str, campaign_id: str | None) -> str:
    """Return the name of the table's column that holds a signal for impressions of this campaign."""
    return f"{signal}: {campaign_id}" if signal in BY_CAMPAIGN else signal


def _everyone(scope: Scope, sources: SignalSources, ad_events: Log, as_of: int) -> pa.ChunkedArray:
    """Return the ids of the profiled users, and of those who have only ad events."""
    profiles = sources.profiles
    ids = [pa.array(profiles.users(shard)["user_id"]) for shard in range(profiles.shards)]
    start = as_of - profiles.facts.history_days
    if ad_events.slices(start, as_of):
        with scope.sql() as sql:
            ad_events.scan(sql, start, as_of)
            shown = sql.sql(f"SELECT DISTINCT user_id FROM ad_events WHERE timestamp < '{day_date(as_of)}'")
            ids.append(shown.to_arrow_table()["user_id"])
    return pa.concat_tables(pa.table({"id": part.cast(pa.string())}) for part in ids)["id"]


def write_user_signals(
    scope: Scope,
    models: Sequence[Artifact],
    sources: SignalSources,
    ad_events: Log,
    roster: Roster,
    folder: Folder,
) -> SignalFacts:
    """Write the signals that these response models read. It fits nothing.

    `rows.parquet` has `user_id` and a code for each signal, `levels.parquet` says what the codes mean, and
    `aliases.parquet` leads from a person's other ids to their row.
    """
    personal = [trained for trained in map(ResponseModels, models) if trained.facts.signals]
    if not personal:
        folder.write_table(tables.ROWS, pa.table({"user_id": pa.array([], pa.string())}))
        return SignalFacts()
    as_of, campaign_ids = roster.as_of, [campaign.id for campaign in roster.campaigns.values()]
    encoder, affinity = sources.encoder(campaign_ids), ClickAffinity.read(personal[0].artifact.folder)
    names = sorted({name for trained in personal for name in trained.facts.signals} & encoder.levels.keys())
    users = sources.consenting(
        profile_ids(sources.people, _everyone(scope, sources, ad_events, as_of), as_of)
    )
    columns = {column_name(name, campaign_id): pa.uint8() for name in names for campaign_id in campaign_ids}
    schema = pa.schema({"user_id": pa.string(), **columns})
    written = []

    def batches() -> Iterator[pa.Table]:
        for first in range(0, len(users), BATCH_USERS):
            user_ids = users[first : first + BATCH_USERS]
            batch = encoder.read(user_ids, as_of)
            codes = np.column_stack(list(batch.codes(names, affinity).values()))[batch.is_known]
            written.append(len(codes))
            yield pa.table([user_ids.filter(batch.is_known), *codes.T], schema.names)

    folder.write_batches(tables.ROWS, schema, batches())
    levels = [(name, *level) for name in names for level in enumerate(encoder.levels[name])]
    folder.write_table(_LEVELS, pd.DataFrame(levels, columns=["signal", "code", "level"]))
    linked = pa.chunked_array([sources.people.memberships["user_id"].unique()])
    aliases = pa.table({"user_id": linked, "profile_id": profile_ids(sources.people, linked, as_of)})
    is_alias = (pc.field("user_id") != pc.field("profile_id")) & pc.field("profile_id").isin(users)
    folder.write_table(_ALIASES, aliases.filter(is_alias).sort_by("user_id"))
    return SignalFacts(rows=sum(written), signals=tuple(names))


@dataclass(frozen=True)
class UserSignals:
    """The users' signals in memory. By default it knows nobody.

    Attributes:
        rows: By id, the user's row of `codes`. All ids of one person have the same.
        codes: (users, columns), one byte each.
        columns: By `column_name`, the column of `codes`.
        levels: By signal, the text of each code.
    """

    rows: dict[str, int] = field(default_factory=dict)
    codes: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint8))
    columns: dict[str, int] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)

    @staticmethod
    def read(
        artifact: Artifact | None,
        has_refused: Callable[[pd.Series], np.ndarray] | None = None,
        only: Collection[str] | None = None,
    ) -> "UserSignals":
        """Load the stored signals. A run of an earlier release has no `artifact`.

        Args:
            artifact: The artifact of `user_signals`.
            has_refused: Says which of some ids to leave out, because those users have said no.
            only: If given, the ids of the only users to load.
        """
        if artifact is None or not SignalFacts.of(artifact).signals:
            return UserSignals()
        aliases = artifact.folder.read_table(_ALIASES)
        wanted = None
        if only is not None:
            asked = pa.array(list(only), pa.string())
            aliases = aliases.filter(pc.field("user_id").isin(asked))
            wanted = pa.chunked_array([asked, *aliases["profile_id"].cast(pa.string()).chunks])

        def kept(table: pa.Table) -> pa.Table:
            return table.filter(~has_refused(table["user_id"].to_pandas())) if has_refused else table

        with artifact.folder.open(tables.ROWS) as file:
            names = pq.read_schema(file).names[1:]
        rows: dict[str, int] = {}
        codes = [np.zeros((0, len(names)), np.uint8)]
        # In small batches, so that no step keeps the threads that are pricing waiting for the interpreter.
        for stored in artifact.folder.read_batches(tables.ROWS):
            if wanted is not None:
                stored = stored.filter(pc.is_in(stored["user_id"], wanted))
            for first in range(0, len(stored), BATCH_USERS):
                batch = kept(stored[first : first + BATCH_USERS])
                rows.update(
                    zip(batch["user_id"].to_numpy(), range(len(rows), len(rows) + len(batch)), strict=True)
                )
                codes.append(np.column_stack([batch[name].to_numpy() for name in names]))
        for first in range(0, len(aliases), BATCH_USERS):
            batch = kept(aliases[first : first + BATCH_USERS])
            for alias, person in zip(
                batch["user_id"].to_numpy(), batch["profile_id"].to_numpy(), strict=True
            ):
                if person in rows:
                    rows[alias] = rows[person]
        levels = artifact.folder.read_frame(_LEVELS).groupby("signal")["level"].agg(list)
        columns = {name: position for position, name in enumerate(names)}
        return UserSignals(rows, np.concatenate(codes), columns, levels.to_dict())

    def level_hashes(self, signal: str) -> np.ndarray:
        """Return what the models read for each of a signal's codes."""
        return hash_texts(pa.array(self.levels[signal]))

    def records(self) -> list[dict[str, Any]]:
        """Return each id's signals in words."""
        signal_of = {column: column.partition(": ")[0] for column in self.columns}
        return [
            {"user_id": user_id}
            | {
                column: self.levels[signal_of[column]][self.codes[row, position]]
                for column, position in self.columns.items()
            }
            for user_id, row in self.rows.items()
        ]
