"""Gathers every link between ids from the stored tables, and keeps what `graph` makes of them.

The result does not depend on the as-of day. Attribution and refusals use all of it, and the `people` asset uses the
links that were known by its day.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from conv_assets.people import graph
from conv_assets.people.contacts import build_contacts
from conv_assets.project import Scope, tables
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.tables.sql import fetch

NAME = "id_links"
REFUSED = "refused.parquet"
"""`user_id, other_id, reason` for each link that was not trusted."""
EMAIL_IDS = "email_ids.parquet"
"""Every id that is an email address, linked or not."""
SOURCES = ("activity", "ad_events", "users", "identities")
LINKABLE_SCHEMA = pa.schema(
    {"user_id": pa.string(), "anonymous_id": pa.string(), "timestamp": pa.timestamp("us")}
)
"""Of a log's `tables.LINKABLE_IDS`."""

_GATHER = f"""
CREATE TABLE email_ids AS
    SELECT DISTINCT user_id FROM (
        SELECT unnest([user_id, anonymous_id]) AS user_id FROM linkable
        UNION ALL SELECT unnest([user_id, other_id]) FROM identities
        UNION ALL SELECT user_id FROM users
    ) WHERE contains(user_id, '@');

-- The lowercase spelling stands for the others, if it occurs.
CREATE TABLE spellings AS
    SELECT user_id,
        first(user_id) OVER (PARTITION BY lower(user_id) ORDER BY user_id <> lower(user_id), user_id) AS main
    FROM email_ids QUALIFY user_id <> main;

CREATE TABLE stated AS
    WITH given AS (
        SELECT anonymous_id AS child, user_id AS parent, timestamp, true AS is_from_log
        FROM linkable WHERE anonymous_id NOT NULL
        UNION ALL
        SELECT other_id, user_id, timestamp, false FROM identities
    ), respelt AS (
        SELECT coalesce(of_child.main, child) AS child, coalesce(of_parent.main, parent) AS parent,
            timestamp, is_from_log
        FROM given LEFT JOIN spellings AS of_child ON child = of_child.user_id
        LEFT JOIN spellings AS of_parent ON parent = of_parent.user_id
    )
    SELECT child, parent, coalesce(min(timestamp)::DATE - DATE '1970-01-01', {graph.UNDATED}) AS day,
        bool_and(is_from_log) AS is_from_log
    FROM respelt WHERE child <> parent GROUP BY child, parent
    UNION ALL
    SELECT user_id, main, {graph.ALWAYS}, false FROM spellings;

-- An id that is an email address holds that address.
CREATE TABLE shared AS
    WITH held AS NOT MATERIALIZED (
        SELECT user_id, unnest([google_email, meta_email, google_phone, national_phone]) AS contact, false AS is_device
        FROM contacts
        UNION ALL SELECT user_id, meta_madid, true FROM contacts
        UNION ALL SELECT user_id, sha256(lower(user_id)), false FROM email_ids WHERE EXISTS (FROM contacts)
    )
    SELECT DISTINCT user_id, contact, is_device FROM held SEMI JOIN (
        SELECT hash(contact) AS contact_hash FROM held WHERE contact NOT NULL
        GROUP BY ALL HAVING min(hash(user_id)) < max(hash(user_id))
    ) ON hash(contact) = contact_hash;

CREATE TABLE ids AS
    SELECT user_id, (row_number() OVER (ORDER BY user_id) - 1)::INT AS number FROM (
        SELECT child AS user_id FROM stated UNION SELECT parent FROM stated UNION SELECT user_id FROM shared
    );
"""
_STATED = """
    SELECT of_child.number AS child, of_parent.number AS parent, day, is_from_log
    FROM stated JOIN ids AS of_child ON child = of_child.user_id JOIN ids AS of_parent ON parent = of_parent.user_id"""
_SHARED = """
    SELECT number AS holder, dense_rank() OVER (ORDER BY contact) - 1 AS contact, is_device
    FROM shared JOIN ids USING (user_id)"""
_IDS = """
    SELECT user_id, user_id IN (
        SELECT user_id FROM contacts WHERE coalesce(google_email, google_phone, national_phone) NOT NULL
    ) AS has_email_or_phone FROM ids ORDER BY number"""


class LinkFacts(Facts):
    """`rows` counts the ids that any link names."""

    rows: int = 0
    refused_links: dict[str, int] = Field(default={})


@dataclass(frozen=True)
class Links:
    """The ids that any link names, in order, and which of those links are trusted.

    Attributes:
        ids: `user_id`, and the arrays of `graph.Resolution` as columns. `parent` and the labels are row numbers.
        refused: See `REFUSED`.
    """

    ids: pd.DataFrame
    refused: pd.DataFrame

    @staticmethod
    def read(artifact: Artifact) -> "Links":
        return Links(artifact.folder.read_frame(tables.ROWS), artifact.folder.read_frame(REFUSED))

    def with_same(self, label: str, user_ids: pd.Series) -> pd.DataFrame:
        """Return `source, user_id`: each given id beside itself, and each id of its `"person"` or `"household"`.

        Where several of the given ids have one label, the first of them is the source of the other ids.
        """
        given = pd.DataFrame({"source": user_ids, "user_id": user_ids}, dtype="str")
        sources = given.merge(self.ids[["user_id", label]]).drop_duplicates(label)
        linked = sources[["source", label]].merge(self.ids[[label, "user_id"]])
        return pd.concat([given, linked[["source", "user_id"]]]).drop_duplicates("user_id")


def scan_linkable(sql: duckdb.DuckDBPyConnection, logs: Sequence[Artifact]) -> None:
    """Create the view `linkable` over the `tables.LINKABLE_IDS` of these logs or cleaned files."""
    urls = [
        tables.exact(log.folder.url(tables.LINKABLE_IDS)) for log in logs if tables.LINKABLE_IDS in log.sizes
    ]
    if urls:
        sql.read_parquet(urls, hive_partitioning=False).create_view("linkable")
    else:
        sql.register("linkable", LINKABLE_SCHEMA.empty_table())


def find_links(scope: Scope, logs: Sequence[Artifact], folder: Folder | None = None) -> Links:
    """Resolve the links in these logs or cleaned files, together with the stored `users` and `identities`.

    If a folder is given, `EMAIL_IDS` is written to it.
    """
    contacts = build_contacts(scope)
    with scope.sql() as sql:
        scan_linkable(sql, logs)
        tables.scan(sql, "contacts", [contacts])
        for name in ("users", "identities"):
            if table := scope.store.find(name):
                tables.scan(sql, name, [table])
            else:
                sql.register(name, tables.SCHEMAS[name].empty_table())
        sql.execute(_GATHER)
        if folder:
            folder.write_batches(
                EMAIL_IDS, pa.schema({"user_id": pa.string()}), fetch(sql.table("email_ids"))
            )
        stated = graph.StatedLinks(**sql.sql(_STATED).fetchnumpy())
        shared = graph.SharedContacts(**sql.sql(_SHARED).fetchnumpy())
        ids = sql.sql(_IDS).to_arrow_table().to_pandas()

    resolution = graph.resolve(stated, shared, ids.pop("has_email_or_phone").to_numpy(bool))
    for column in ("parent", "day", "contact_group", "person", "household"):
        ids[column] = getattr(resolution, column).astype(np.int32)
    user_ids = ids["user_id"].array
    refused = [
        pd.DataFrame({"user_id": user_ids[edges.other], "other_id": user_ids[edges.one], "reason": reason})
        for reason, edges in resolution.refused.items()
    ]
    return Links(ids, pd.concat(refused, ignore_index=True).astype("str"))


def build_links(scope: Scope, newer_files: Sequence[Artifact] = ()) -> Artifact:
    """Store the links of the stored tables, and of any cleaned files that the logs do not include yet."""
    stored = [table for table in map(scope.store.find, SOURCES) if table]

    def write(folder: Folder) -> LinkFacts:
        links = find_links(scope, [*stored, *newer_files], folder)
        folder.write_table(tables.ROWS, links.ids)
        folder.write_table(REFUSED, links.refused)
        return LinkFacts(rows=len(links.ids), refused_links=links.refused["reason"].value_counts().to_dict())

    return scope.store.build(
        NAME, write, inputs=[*stored, *newer_files], params=scope.settings.audience.phone_region
    )
