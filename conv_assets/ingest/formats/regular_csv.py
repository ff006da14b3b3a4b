"""Parses with Arrow the stretches of a delimited text that a program wrote by the rules.

Arrow is several times faster than Python's `csv`, but rejects or garbles hand-made rows such as `a,  "b, c"` and
`"Big" tent`. So it is only given text on which the two agree.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_QUOTE, _LINE_END = b'"\n'


def has_regular_quotes(lines: bytes, separator: str) -> bool:
    """Tell whether each quote in these whole lines opens a field, closes one, or is doubled inside one."""
    content = np.frombuffer(lines, np.uint8)
    quotes = np.flatnonzero(content == _QUOTE)
    if len(quotes) % 2:
        return False
    # A doubled quote counts as one that closes and one that opens. Before the first byte comes the last, a line end.
    outer_neighbours = np.concatenate([content[quotes[::2] - 1], content[quotes[1::2] + 1]])
    return bool(np.isin(outer_neighbours, [ord(separator), _LINE_END, _QUOTE]).all())


def parse_regular(
    lines: bytes, separator: str, quotes: bool, width: int, needed: list[int]
) -> pa.Table | None:
    """Return the needed columns of some lines as text, or None unless every row has exactly `width` fields.

    Args:
        lines: Whole lines in UTF-8. If `quotes` is set, they must pass `has_regular_quotes`.
        separator: The character between the fields.
        quotes: Whether fields may be quoted.
        width: The number of columns in the header.
        needed: The positions of the columns to return.
    """
    names = list(map(str, range(width)))
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[position] for position in needed],
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow makes a row of blanks out of an empty line, which is no row at all.
    is_blank = np.ones(len(cells), bool)
    for column in cells.columns:
        is_blank &= pc.equal(column, "").to_numpy()
        if not is_blank.any():
            return cells
    return None
