"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from itertools import chain

from conv_assets.ingest.columns import Layout, squashed
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.errors import InputError

HEADER_SEARCH_ROWS = 50


def find_header(
    splits: Sequence[Sequence[list[str]]], feed: Feed, where: str
) -> tuple[int, int, list[str], list[int]]:
    """Of a file's first rows, split in several ways, the first that names the most of the table's columns.

    Returns which split that is, the header's row number, the header, and the numbers of the titles above it.
    """
    if feed.header:
        choice = min(range(len(splits)), key=lambda k: abs(len(splits[k][0]) - len(feed.header)))
        return choice, 0, list(feed.header), []
    filled = [
        (k, n, row)
        for k, split in enumerate(splits)
        for n, row in enumerate(split, 1)
        if "".join(row).strip()
    ]
    # Matching a row is slow, so only the first is tried, and those with a cell that starts like a wanted name.
    specs = chain.from_iterable(Layout([], feed).wanted.values())
    starts, first = (
        tuple(squashed(re.split(r"[.\[]", spec)[0]) for spec in specs),
        min(n for _, n, _ in filled),
    )
    rows = [
        (k, n, Layout(row, feed))
        for k, n, row in filled
        if n == first or any(squashed(cell).startswith(starts) for cell in row)
    ]
    choice, at, layout = max(rows, key=lambda row: (len(row[2].known), -row[1], len(row[2].header), -row[0]))
    layout.check_names(where)
    layout.check_complete(where)
    titles = {n: row for n, row in enumerate(splits[choice][: at - 1], 1) if "".join(row).strip()}
    # What stands above the header is skipped, so it must not be an opt-out.
    if feed.table == "opt_outs":
        i = layout.known["user_id"][0][0]
        if any(re.fullmatch(r"\S*[\d@]\S*", "".join(row[i : i + 1]).strip()) for row in titles.values()):
            raise InputError(f"{where} has what may be an id above its header. Move the header to the top.")
    return choice, at, list(layout.header), list(titles)
