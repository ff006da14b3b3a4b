"""The schemas of the clean tables that ingest writes, and the functions with which later stages read them.

A small table is the artifact of its name, with `rows.parquet`. An optional table that is absent has no rows.

A log (`activity` or `ad_events`) is partitioned into slices: one busy UTC week, or several quiet ones. Each slice is a
deduplicated artifact of its own, so that a new week leaves the others cached. It has `rows.parquet`, and may have
`rows-1.parquet` and so on. The artifact of the log's name lists the slices in its facts.

Every table has all the columns of its schema, null where the input has none, and then its extra columns as text.
- `users` also has the boolean `consent`, which is null for a user of whom no column says yes or no.
- In a log, `user_id` holds the `anonymous_id` of a row that came without a user id.
- A conversion that a goal found has the `order_id` of its lines, so a user's two orders at one instant are two rows.
"""

import glob

import duckdb
import pandas as pd
import pyarrow as pa

from conv_assets.project import Scope
from conv_assets.project.store import Artifact
from conv_assets.project.tables.facts import LogFacts, SliceFacts, UserFacts

ROWS = "rows.parquet"
ALL_CONTACTS = "contacts.parquet"
"""A file of `users` with each distinct `user_id, email, phone, device_id`. A user may have several rows."""
LINKABLE_IDS = "ids.parquet"
"""A file of each log with the ids that may belong together: see `ingest.linkable_ids`."""
LOGS = ("activity", "ad_events")
FEW_VALUES = frozenset({"kind", "category"})
"""Columns that are always stored as dictionaries, and so can be read as such."""
CONSENT = "consent"
HOLDOUT = "holdout"
"""The `event` of a user who would have been shown the campaign, and was kept from it. It is no exposure."""
_TEXT = pa.string()
_UTC_TIME = pa.timestamp("us")


def _texts(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, _TEXT) for name in names]


SCHEMAS: dict[str, pa.Schema] = {
    "activity": pa.schema(
        [
            ("user_id", _TEXT),
            ("timestamp", _UTC_TIME),
            *_texts("kind", "text", "url", "category", "item_id"),
            ("value", pa.float64()),
            *_texts("anonymous_id", "order_id"),
        ]
    ),
    "ad_events": pa.schema(
        [
            ("user_id", _TEXT),
            ("timestamp", _UTC_TIME),
            *_texts("event", "campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id"),
            ("value", pa.float64()),
            *_texts("anonymous_id", "order_id"),
        ]
    ),
    "creatives": pa.schema(_texts("campaign_id", "creative_id", "landing_url", "text")),
    "campaigns": pa.schema(
        [
            *_texts("campaign_id", "name", "advertiser_id", "pricing"),
            ("bid", pa.float64()),
            ("end_date", pa.date32()),
        ]
    ),
    "users": pa.schema([*_texts("user_id", "email", "phone", "device_id"), ("valid_from", _UTC_TIME)]),
    "identities": pa.schema([*_texts("user_id", "other_id"), ("timestamp", _UTC_TIME)]),
    "opt_outs": pa.schema(_texts("user_id")),
}


def read_small_table(scope: Scope, name: str, columns: list[str] | None = None) -> pd.DataFrame:
    """Return the rows of a stored table that is not a log, or some of its columns."""
    return scope.store.get(name).folder.read_frame(ROWS, columns)


def event_slices(scope: Scope, name: str, start: int | None = None, end: int | None = None) -> list[Artifact]:
    """Return a log's slices, oldest first: all, or those that overlap the day numbers `start <= day < end`."""
    slices = []
    for slice_name in LogFacts.of(scope.store.get(name)).slices:
        artifact = scope.store.get(slice_name)
        facts = SliceFacts.of(artifact)
        if (start is None or facts.last_day >= start) and (end is None or facts.first_day < end):
            slices.append(artifact)
    return slices


def states_consent(scope: Scope) -> bool:
    """Return whether any column of the input's `users` grants or refuses consent."""
    return UserFacts.of(scope.store.get("users")).consent is not None


def exact(url: str) -> str:
    """Escape a file's address for DuckDB's readers, which would take `acme[1]` for a pattern that matches `acme1`."""
    return glob.escape(url)


def scan(connection: duckdb.DuckDBPyConnection, view: str, artifacts: list[Artifact]) -> None:
    """Create a DuckDB view with the rows of these tables or slices.

    A column that was added to the table's schema after they were stored is null.
    """
    urls = [
        artifact.folder.url(file)
        for artifact in artifacts
        for file in artifact.folder.files()
        if file.startswith("rows")
    ]
    rows = connection.read_parquet(list(map(exact, urls)), union_by_name=True, hive_partitioning=False)
    schema = SCHEMAS.get(artifacts[0].name.partition("/")[0].removesuffix("_weeks"), pa.schema([]))
    if added := [field for field in schema if field.name not in rows.columns]:
        types = connection.from_arrow(pa.schema(added).empty_table()).types
        nulls = [f"NULL::{kind} AS {field.name}" for field, kind in zip(added, types, strict=True)]
        rows = rows.project(", ".join(["*", *nulls]))
    rows.create_view(view)
