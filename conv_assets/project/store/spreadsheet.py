"""Escapes the text of CSV files, so that a spreadsheet does not run it as a formula."""

from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.project.store.folder import Folder

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"'*[+-]?\d+(\.\d+)?"


def ids_as_text(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put a `'` before each id that a spreadsheet would take for a formula. A number such as `-12` stays exact.

    An id that already has such marks gets one more, so that `ids_from_text` can undo it.
    """
    is_formula = pc.match_substring_regex(ids, f"^{_FORMULA}")
    if not pc.any(is_formula).as_py():
        return ids
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(ids, f"^{_NUMBER}$"))
    return pc.if_else(is_formula, pc.utf8_replace_slice(ids, 0, 0, "'"), ids)


def with_ids_as_text(rows: pa.Table) -> pa.Table:
    """Apply `ids_as_text` to each column of text whose name ends in `_id`."""
    for position, field in enumerate(rows.schema):
        if field.name.lower().endswith("_id") and field.type in (pa.string(), pa.large_string()):
            rows = rows.set_column(position, field.name, ids_as_text(rows[position]))
    return rows


def ids_from_text(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo `ids_as_text`."""
    is_marked = pc.and_not(
        pc.match_substring_regex(ids, f"^'{_FORMULA}"), pc.match_substring_regex(ids, f"^{_NUMBER}$")
    )
    return pc.if_else(is_marked, pc.utf8_slice_codeunits(ids, 1), ids)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(folder: Folder, name: str, frame: pd.DataFrame, exact: Collection[str] = ()) -> None:
    """Write a CSV file in which text that starts like a formula gets a leading `'`, except in the `exact` columns."""
    safe = frame.rename(columns=_as_text)
    for position, (column, cells) in enumerate(frame.items()):
        if column not in exact and not pd.api.types.is_numeric_dtype(cells):
            safe.isetitem(position, cells.map(_as_text, na_action="ignore").array)
    # With this line ending a lone CR or LF in a cell is quoted too, so it cannot start a new row.
    folder.write_bytes(name, safe.to_csv(index=False, lineterminator="\r\n").encode())
