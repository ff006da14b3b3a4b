"""The clean tables that ingest writes, and how later stages read them.

A small table is the artifact of its name, with `rows.parquet`; an absent optional table has no rows.
An event table is cut by UTC week into slices, each an artifact of its own without repeated rows, so that
a new week leaves the others' ids alone. The artifact of the table's name lists them in `meta["slices"]`.
Every table has all the columns below, null where the input has none, and then its extra columns as text.
"""

import duckdb
import pandas as pd
import pyarrow as pa

from conv_assets.project import Project
from conv_assets.store import Artifact

ROWS = "rows.parquet"
LOGS = ("activity", "ad_events")
_TEXT = pa.string()
_UTC_TIME = pa.timestamp("us")


def _texts(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, _TEXT) for name in names]


SCHEMAS: dict[str, pa.Schema] = {
    "activity": pa.schema(
        [("user_id", _TEXT), ("timestamp", _UTC_TIME), *_texts("kind", "text", "url", "category", "item_id")]
    ),
    "ad_events": pa.schema(
        [
            ("user_id", _TEXT),
            ("timestamp", _UTC_TIME),
            *_texts("event", "campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id"),
            ("value", pa.float64()),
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
    "users": pa.schema(_texts("user_id", "email", "phone", "device_id")),
    "opt_outs": pa.schema(_texts("user_id")),
}


def read_small(project: Project, name: str, columns: list[str] | None = None) -> pd.DataFrame:
    return project.store.get(name).folder.read_frame(ROWS, columns)


def event_slices(project: Project, name: str) -> list[Artifact]:
    """Oldest first. Each has `first_day`, `last_day` (day numbers) and `rows` in its `meta`."""
    return [project.store.get(piece) for piece in project.store.get(name).meta["slices"]]


def scan(connection: duckdb.DuckDBPyConnection, view: str, artifacts: list[Artifact]) -> None:
    """Make the rows of these tables or slices a view of the connection."""
    urls = [a.folder.url(file) for a in artifacts for file in a.folder.files() if file.startswith("rows")]
    connection.read_parquet(urls, union_by_name=True, hive_partitioning=False).create_view(view)
