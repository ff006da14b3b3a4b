"""Reads the stored `people` asset."""

from dataclasses import dataclass
from functools import cached_property

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from conv_assets.project import Scope, tables
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Artifact, Facts

NAME = "people"
MEMBERSHIPS = "memberships.parquet"
ALIAS_SCHEMA = pa.schema({"user_id": pa.string(), "person_id": pa.string()})
MEMBERSHIP_SCHEMA = pa.schema(
    {"user_id": pa.string(), "profile_id": pa.string(), "since": pa.int32(), "until": pa.int32()}
)
"""On cut-off days from `since` up to but excluding `until`, the events of `user_id` count for `profile_id`.
An id without rows always has a profile of its own."""


class PeopleFacts(Facts):
    """`linked_ids` ids became `linked_people` people. Every other id is a person of its own."""

    rows: int = 0
    linked_ids: int = 0
    linked_people: int = 0
    refused_links: dict[str, int] = Field(default={})
    """The number of links that were not trusted, by reason."""


@dataclass(frozen=True)
class People:
    """Says whose each id is. An *alias* is any id of a person but the one under which they are listed."""

    artifact: Artifact | None
    """None if no id has an alias."""

    @staticmethod
    def open(scope: Scope) -> "People":
        """Open the stored asset. Without one, every id is a person of its own."""
        artifact = scope.store.find(NAME)
        return People(artifact if artifact and PeopleFacts.of(artifact).rows else None)

    def __reduce__(self) -> tuple[type, tuple[Artifact | None]]:
        """Workers read the tables themselves."""
        return People, (self.artifact,)

    @property
    def has_aliases(self) -> bool:
        """Whether any person has more than one id."""
        return self.artifact is not None

    def _table(self, file: str, schema: pa.Schema) -> pa.Table:
        return self.artifact.folder.read_table(file).cast(schema) if self.artifact else schema.empty_table()

    @cached_property
    def aliases(self) -> pa.Table:
        """`user_id, person_id`, with one row for each alias."""
        return self._table(tables.ROWS, ALIAS_SCHEMA)

    @cached_property
    def memberships(self) -> pa.Table:
        """See `MEMBERSHIP_SCHEMA`."""
        return self._table(MEMBERSHIPS, MEMBERSHIP_SCHEMA)

    @cached_property
    def _alias_index(self) -> pd.Index:
        return pd.Index(self.aliases["user_id"].to_pandas(), dtype=object)

    def person_ids(self, user_ids: pd.Series) -> pd.Series:
        """Return, for each of these ids, the id under which its person is listed."""
        if not self.has_aliases:
            return user_ids
        rows = self._alias_index.get_indexer(user_ids.astype(object))
        listed_as = self.aliases["person_id"].take(pa.array(rows, mask=rows < 0))
        merged = pc.coalesce(listed_as, pa.array(user_ids.astype("str"), pa.string()))
        return merged.to_pandas().set_axis(user_ids.index).rename(user_ids.name)

    def by_person(self, rows: pa.Table) -> pa.Table:
        """Return the rows with their person's id in the column `user_id`."""
        if not self.has_aliases:
            return rows
        person_ids = pa.array(self.person_ids(rows["user_id"].to_pandas()), pa.string())
        return rows.set_column(rows.column_names.index("user_id"), "user_id", person_ids)

    def aliases_of(self, person_ids: pd.Series) -> pd.DataFrame:
        """Return the rows of `aliases` that belong to these people."""
        wanted = pa.array(person_ids.astype("str"), pa.string())
        return self.aliases.filter(pc.is_in(self.aliases["person_id"], wanted)).to_pandas()

    def ids_by_digest(self, key: DigestKey) -> pd.DataFrame:
        """Return every id of the people who have aliases, indexed by its digest.

        The columns are `user_id`; `person`, the digest of the person's id; and `rank`, which orders a person's ids
        with their own first. It decides between ids that were assigned at the same time.
        """
        aliases = self.aliases.to_pandas().assign(rank=range(1, len(self.aliases) + 1))
        listed_ids = aliases[["person_id"]].drop_duplicates()
        ids = pd.concat([listed_ids.assign(user_id=listed_ids["person_id"], rank=0), aliases])
        return ids.assign(person=key.digests(ids.pop("person_id"))).set_axis(key.digests(ids["user_id"]))

    def register(self, sql: duckdb.DuckDBPyConnection) -> None:
        """Create the views `aliases` and `memberships`."""
        for view, file, schema in (
            ("aliases", tables.ROWS, ALIAS_SCHEMA),
            ("memberships", MEMBERSHIPS, MEMBERSHIP_SCHEMA),
        ):
            if self.artifact:
                url = tables.exact(self.artifact.folder.url(file))
                sql.read_parquet(url, hive_partitioning=False).create_view(view)
            else:
                sql.register(view, schema.empty_table())

    def scan(self, sql: duckdb.DuckDBPyConnection, view: str, artifacts: list[Artifact]) -> None:
        """Do as `tables.scan` does, but with each row's person in `user_id`."""
        if not self.has_aliases:
            tables.scan(sql, view, artifacts)
            return
        self.register(sql)
        tables.scan(sql, f"{view}_by_id", artifacts)
        sql.execute(f"""
            CREATE OR REPLACE VIEW {view} AS
            SELECT given.* REPLACE (coalesce(aliases.person_id, given.user_id) AS user_id)
            FROM {view}_by_id AS given LEFT JOIN aliases ON given.user_id = aliases.user_id""")
