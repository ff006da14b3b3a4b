"""Finds the header among the first rows of a text file or a sheet, which may begin with titles."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from conv_assets.ingest.columns import Layout, squashed
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.errors import InputError

HEADER_SEARCH_ROWS = 50


class _Candidate(NamedTuple):
    """A row that may be the header, under one way of splitting the lines."""

    split: int
    row_number: int
    layout: Layout

    def rank(self) -> tuple[int, ...]:
        """Prefer more known columns, then an earlier row, then more columns, then an earlier split."""
        return len(self.layout.known), -self.row_number, len(self.layout.header), -self.split


def find_header(
    splits: Sequence[Sequence[list[str]]], feed: Feed, where: str
) -> tuple[int, int, list[str], list[int]]:
    """Find the first row that names the most of the table's columns. Raises `InputError` if some are missing.

    Args:
        splits: The file's first rows, once for each way of splitting them into cells.
        feed: The feed. If it gives a `header`, the file has none.
        where: The file's name, for messages.

    Returns:
        The index of the best split, the header's row number from 1 (0 if the file has none), the header, and the
        numbers of the filled rows above it.
    """
    if feed.header:
        misfits = [abs(len(rows[0]) - len(feed.header)) for rows in splits]
        return misfits.index(min(misfits)), 0, list(feed.header), []
    filled = [
        (split, number, row)
        for split, rows in enumerate(splits)
        for number, row in enumerate(rows, 1)
        if "".join(row).strip()
    ]
    # Matching a row is slow, so only the first is tried, and those with a cell that starts like a wanted name.
    specs = chain.from_iterable(Layout([], feed).wanted.values())
    prefixes = tuple(squashed(re.split(r"[.\[]", spec)[0]) for spec in specs)
    first = min(number for _, number, _ in filled)
    candidates = [
        _Candidate(split, number, Layout(row, feed))
        for split, number, row in filled
        if number == first or any(squashed(cell).startswith(prefixes) for cell in row)
    ]
    choice, header_number, layout = max(candidates, key=_Candidate.rank)
    layout.check_names(where)
    layout.check_complete(where)
    titles = {
        row_number: row
        for row_number, row in enumerate(splits[choice][: header_number - 1], 1)
        if "".join(row).strip()
    }
    # What stands above the header is skipped, so it must not be an opt-out.
    if feed.table == "opt_outs":
        position = layout.known["user_id"][0][0]
        if any(
            re.fullmatch(r"\S*[\d@]\S*", "".join(row[position : position + 1]).strip())
            for row in titles.values()
        ):
            raise InputError(f"{where} has what may be an id above its header. Move the header to the top.")
    return choice, header_number, list(layout.header), list(titles)
