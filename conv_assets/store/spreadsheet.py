"""Tables meant for people, written so that a spreadsheet runs none of their text as a formula."""

from collections.abc import Collection

import pandas as pd

from conv_assets.store.folder import Folder

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(folder: Folder, name: str, frame: pd.DataFrame, exact: Collection[str] = ()) -> None:
    """Text that starts like a formula gets a leading `'`. Numbers and the `exact` columns do not."""
    safe = frame.rename(columns=_as_text)
    for position, (column, cells) in enumerate(frame.items()):
        if column not in exact and not pd.api.types.is_numeric_dtype(cells):
            safe.isetitem(position, cells.map(_as_text, na_action="ignore").array)
    # With this line ending a lone CR or LF in a cell is quoted too, so it cannot start a new row.
    folder.write_bytes(name, safe.to_csv(index=False, lineterminator="\r\n").encode())
