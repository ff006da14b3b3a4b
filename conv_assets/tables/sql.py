"""Users' text in SQL, where it stays text."""

import re
from collections.abc import Collection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def among(value: str, options: Collection[str]) -> str:
    return f"{value} IN ({', '.join(map(literal, sorted(options)))})" if options else "false"


def like(cell: str, pattern: str) -> str:
    """Only `*` is special in a pattern."""
    if "*" not in pattern:
        return f"{cell} = {literal(pattern)}"
    return rf"{cell} LIKE {literal(like_pattern(pattern))} ESCAPE '\'"


def like_pattern(pattern: str) -> str:
    """For `LIKE` with a backslash as its escape."""
    return re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%")
