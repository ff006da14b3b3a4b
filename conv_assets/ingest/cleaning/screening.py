"""What is done to a file's clean rows before they are stored: erased people leave, and linkable ids are noted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from conv_assets.ingest.cleaning.coding import coded, decoded, is_coded, values_of
from conv_assets.people import links
from conv_assets.people.erasures import Erasures
from conv_assets.people.links import LINKABLE_SCHEMA, scan_linkable
from conv_assets.project import Scope, tables
from conv_assets.project.store import Artifact, Folder, Overlay
from conv_assets.project.tables.facts import FileFacts
from conv_assets.project.tables.sql import fetch

ERASED = "erased person"
"""The reason under which such rows are counted as dropped."""


class ScreenedFileFacts(FileFacts):
    """The facts of a cleaned file, with what the ledgers need to know of it."""

    size: int = 0
    """Of the input file, in bytes."""
    reading: str = ""
    """Stands for the settings that it was read with."""
    linked_to_erased: list[int] = Field(default=[])
    """See `ErasureFilter.linked_digests`."""


class ErasureFilter:
    """Takes erased people out of one file's rows.

    Attributes:
        dropped: The number of rows that were taken out.
        linked_digests: The digests of ids that stood beside an erased one, such as a cookie that is new since.
    """

    def __init__(self, erasures: Erasures) -> None:
        self.erasures = erasures
        self.dropped = 0
        self.linked_digests: set[int] = set()

    def apply(self, rows: pa.Table) -> pa.Table:
        """Return the rows of everyone else. Where another customer used an erased cookie, only the cookie goes."""
        if not self.erasures or "user_id" not in rows.column_names:
            return rows
        names = [
            name for name in ("user_id", "other_id", "email", "anonymous_id") if name in rows.column_names
        ]
        cells = {name: decoded(rows[name]).to_pandas() for name in names}
        is_erased = {name: self.erasures.cover(cells[name]) for name in names}
        is_dropped = np.any([is_erased[name] for name in names if name != "anonymous_id"], axis=0)

        for name in names:
            linked = cells[name][is_dropped & ~is_erased[name]].dropna().unique()
            self.linked_digests.update(self.erasures.key.digests(linked).tolist())
        if "anonymous_id" in names:
            blanked = pc.if_else(is_erased["anonymous_id"], None, decoded(rows["anonymous_id"]))
            rows = rows.set_column(rows.column_names.index("anonymous_id"), "anonymous_id", blanked)
        self.dropped += int(is_dropped.sum())
        return rows.filter(~is_dropped)

    def amend(self, facts: FileFacts) -> ScreenedFileFacts:
        """Return the file's facts, with the rows that were taken out counted as dropped."""
        screened = ScreenedFileFacts(**dict(facts), linked_to_erased=sorted(self.linked_digests))
        if not self.dropped:
            return screened
        return screened.but(rows=facts.rows - self.dropped, dropped=facts.dropped | {ERASED: self.dropped})


def _may_hold_email(column: pa.ChunkedArray) -> bool:
    values = values_of(coded(column)) if is_coded(column) else column
    return bool(pc.any(pc.match_substring(values, "@")).as_py())


def linkable_ids(rows: pa.Table) -> pa.Table:
    """Return the ids in some rows of a log that may belong together with others.

    These are each pair of a user id and another anonymous id, with the time when it was first seen, and each id that
    is an email address, since that may also be typed in another case.
    """
    if rows["anonymous_id"].null_count == len(rows) and not _may_hold_email(rows["user_id"]):
        return LINKABLE_SCHEMA.empty_table()
    user_ids, anonymous_ids = decoded(rows["user_id"]), decoded(rows["anonymous_id"])
    anonymous_ids = pc.if_else(pc.equal(user_ids, anonymous_ids), None, anonymous_ids)
    ids = pa.table([user_ids, anonymous_ids, rows["timestamp"]], LINKABLE_SCHEMA.names)
    ids = ids.filter(pc.or_(anonymous_ids.is_valid(), pc.match_substring(user_ids, "@")))
    firsts = ids.group_by(["user_id", "anonymous_id"], use_threads=False).aggregate([("timestamp", "min")])
    return firsts.rename_columns(LINKABLE_SCHEMA.names).cast(LINKABLE_SCHEMA)


def merge_linkable_ids(scope: Scope, cleaned: list[Artifact], folder: Folder) -> None:
    """Write the linkable ids of all of a log's cleaned files to its folder, if there are any."""
    if not any(tables.LINKABLE_IDS in file.sizes for file in cleaned):
        return
    with scope.sql() as sql:
        scan_linkable(sql, cleaned)
        firsts = sql.sql(
            "SELECT user_id, anonymous_id, min(timestamp) AS timestamp FROM linkable GROUP BY ALL"
        )
        folder.write_batches(tables.LINKABLE_IDS, LINKABLE_SCHEMA, fetch(firsts))


def stored_file_facts(scope: Scope, table: str) -> list[ScreenedFileFacts]:
    """Return the facts of the table's cleaned files in the store."""
    home = f"{table}_files"
    roots = [scope.store.root, *([scope.store.base.root] if isinstance(scope.store, Overlay) else [])]
    names = {f"{home}/{child}" for root in roots for child in (root / home).children()}
    return [ScreenedFileFacts.of(cleaned) for cleaned in map(scope.store.find, sorted(names)) if cleaned]


def linked_to_erased(scope: Scope) -> np.ndarray:
    """Return the digests of the ids that some stored file has beside an erased one."""
    files = [file for table in links.SOURCES for file in stored_file_facts(scope, table)]
    return np.array([digest for file in files for digest in file.linked_to_erased], np.int64)
