"""Reads JSON objects from text, whether they stand on lines, in an array or back to back."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, cast

from conv_assets.ingest.formats.batches import MAX_ROW_CHARACTERS, Input, too_wide
from conv_assets.ingest.formats.nested import json_decoder

_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff]+|```\w*)*")
_NEXT_OBJECT = re.compile(r"\n|(?<=\})\{|\Z")


def read_objects(text: IO[str], source: Input) -> Iterator[Any]:
    """Yield the text's objects as dictionaries. A broken one yields None.

    Whole lines are decoded many at a time, which is several times faster. Where that fails, the next stretch of the
    text is read one object at a time.
    """
    decoder = json_decoder(source.feed)
    buffer = ""
    end = 0
    one_by_one_until = 0
    is_exhausted = False
    while not is_exhausted or end < len(buffer):
        if not is_exhausted and len(buffer) - end <= MAX_ROW_CHARACTERS:
            chunk = text.read(MAX_ROW_CHARACTERS + 1)
            is_exhausted = not chunk
            buffer = buffer[end:] + chunk
            one_by_one_until -= end
            end = 0
        start = end = cast("re.Match[str]", _BETWEEN_OBJECTS.match(buffer, end)).end()
        if start == len(buffer):
            continue
        if start >= one_by_one_until:
            last_line_end = buffer.rfind("\n", start, start + MAX_ROW_CHARACTERS)
            if last_line_end > start and (records := _decode_lines(buffer[start:last_line_end], decoder)):
                yield from records
                end = last_line_end
                continue
            one_by_one_until = start + MAX_ROW_CHARACTERS
        record, end = _decode_one(buffer, start, decoder)
        if end - start > MAX_ROW_CHARACTERS:
            raise too_wide(source.url)
        yield record


def _decode_one(buffer: str, start: int, decoder: json.JSONDecoder) -> tuple[Any, int]:
    """Return the object at `start` and its end. If it is broken, return None and where the next one may begin."""
    if buffer[start] == "{":
        try:
            return decoder.raw_decode(buffer, start)
        except (ValueError, RecursionError):
            pass
    return None, cast("re.Match[str]", _NEXT_OBJECT.search(buffer, start + 1)).start()


def _decode_lines(lines: str, decoder: json.JSONDecoder) -> list[Any] | None:
    """Return the objects of a text that has exactly one on each line, or None for any other text."""
    try:
        # The line ends stay, so that a string that is cut off cannot run on into the next line.
        records = decoder.decode("[" + lines.replace("\n", ",\n") + "]")
    except (ValueError, RecursionError):
        return None
    is_one_per_line = len(records) == lines.count("\n") + 1 and set(map(type, records)) == {dict}
    return records if is_one_per_line else None
