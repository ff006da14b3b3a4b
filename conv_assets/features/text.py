"""The tokeniser for both profiles and campaigns. It also removes contact data and blocked terms.

Plain ASCII text goes straight to a numba kernel. Only the strings that need it go through the slower Unicode
normalisation and regular expressions.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import TEXT, Lists, distinct, flags, from_raw, raw, texts_of
from conv_assets.maths.jit import kernel

_GAP = "|"
"""Stands where something was removed, so that its neighbours form no bigram."""

# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han, and Hangul, whose particles stick to its words.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U000323af"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_LETTER = rf"[^\x00-`{{-\x7f{_UNSPACED}]"
_SEPARATOR = r"[\x00-/:-@\[-`{-\x7f]"

EMAIL = r'[^\s/?&=,;:<>()"|]+@[^\s/?&=,;:<>()"|]+'
_DEVICE = (
    r"[0-9a-f]{8}(?:[-_ ][0-9a-f]{4}){3}[-_ ][0-9a-f]{12}|[0-9a-f]{16,}|[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}"
)
_PHONE = r"\d(?:[ .()+/_-]{0,3}\d){6,}"
_ESCAPED, _FOREIGN, _PERSONAL = 1, 2, 4
_LONGEST_CODE, _LONGEST_WORD = 15, 90
_LONG_TERM = 5
"""A blocked term of this many letters also matches inside compounds, hashtags and host names."""


class _Characters(dict[int, str]):
    """A table for `str.translate`: digits become ASCII, invisible marks are dropped, and other non-letters become
    spaces.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Nd":
            character = str(unicodedata.digit(character))
        elif (category == "Cf" and code != 0x200B) or code in (0x307, 0xFE0E, 0xFE0F):
            character = ""
        elif code > 127 and category[0] not in "LMN":
            character = " "
        self[code] = character
        return character


_CHARACTERS = _Characters()


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_CHARACTERS)


def _pairs(run: re.Match[str]) -> str:
    """Split a run of a script without spaces into overlapping pairs of characters, each with its vowel and tone
    marks.
    """
    units: list[str] = []
    for character in run[0]:
        if units and unicodedata.category(character)[0] == "M":
            units[-1] += character
        else:
            units.append(character)
    return f" {' '.join(map(str.__add__, units, units[1:])) or run[0]} "


def readable(bigram: str) -> str:
    """Join two overlapping pairs from a script without spaces, for display. Other text is returned unchanged."""
    return bigram if bigram.isascii() else re.sub(rf"([{_UNSPACED}]+) \1", r"\1", bigram)


def _rewrite(texts: pa.Array, chosen: np.ndarray, change: Callable[[str], str]) -> pa.Array:
    """Apply `change` to the texts that are marked in the mask `chosen`."""
    if not chosen.any():
        return texts
    changed = [change(text) for text in texts.filter(chosen).to_pylist()]
    return pc.replace_with_mask(texts, chosen, pa.array(changed, TEXT))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the texts in which this RE2 pattern occurs."""
    return flags(pc.match_substring_regex(texts, pattern))


def normalise(texts: pa.Array) -> pa.Array:
    """Return the texts percent-decoded, in lower case, and with one spelling for each character."""
    needs = _needs(*raw(texts))
    texts = _rewrite(texts, needs & _ESCAPED > 0, lambda text: unquote(unquote(text)))
    return pc.ascii_lower(_rewrite(texts, needs & (_ESCAPED | _FOREIGN) > 0, _fold))


def _without_contacts(texts: pa.Array) -> pa.Array:
    """Replace email addresses, device ids and phone numbers with gaps."""
    chosen = _needs(*raw(texts)) & _PERSONAL > 0
    if not chosen.any():
        return texts
    suspects = texts.filter(chosen)
    for pattern in (EMAIL, _DEVICE, _PHONE):
        suspects = pc.replace_substring_regex(suspects, pattern, _GAP)
    return pc.replace_with_mask(texts, chosen, suspects)


def holds_contact(texts: pa.Array) -> np.ndarray:
    """Return a mask of the texts that contain what looks like an email address, a phone number or a device id."""
    texts = normalise(texts)
    return flags(pc.not_equal(texts, _without_contacts(texts))) | matches(texts, "[0-9a-f]{16}")


class Tokeniser:
    """Splits text into lower-case words, leaving out contact data and the blocked terms."""

    def __init__(self, blocked_terms: Sequence[str] = ()) -> None:
        by_edges = defaultdict(list)
        for term in blocked_terms:
            body = f"{_SEPARATOR}*".join(filter(None, re.split(_SEPARATOR, _fold(term))))
            inside = sum(map(str.isalnum, term)) >= _LONG_TERM
            before = f"(?<!{_LETTER})" + (f"{_LETTER}*?" if inside else "")
            after = f"{_LETTER}*" if inside or term.endswith("*") else f"(?:e?s)?(?!{_LETTER})"
            edges = before if re.match(_LETTER, body) else "", after if re.match(_LETTER, body[-1]) else ""
            by_edges[edges].append(body)
        self._anywhere = "|".join(body for bodies in by_edges.values() for body in bodies)
        # Of two terms that start alike, the longer must be tried first.
        self._blocked = re.compile(
            "|".join(
                f"{before}(?:{'|'.join(sorted(bodies, key=len, reverse=True))}){after}"
                for (before, after), bodies in sorted(by_edges.items(), key=lambda group: -len(group[0][0]))
            )
        )

    def _without_blocked(self, texts: pa.Array) -> pa.Array:
        if not self._anywhere:
            return texts
        return _rewrite(texts, matches(texts, self._anywhere), lambda text: self._blocked.sub(_GAP, text))

    def blocks(self, names: pa.Array) -> np.ndarray:
        """Return a mask of the names that contain a blocked term."""
        if not self._anywhere:
            return np.zeros(len(names), bool)
        names = normalise(names)
        return flags(pc.not_equal(names, self._without_blocked(names)))

    def split(self, texts: pa.Array) -> tuple[Lists, pa.Array]:
        """Return each text's words as positions among the distinct words, and those words. The word "" marks a gap."""
        texts = self._without_blocked(_without_contacts(normalise(texts)))
        foreign = ~flags(pc.string_is_ascii(texts))
        texts = _rewrite(texts, foreign, lambda text: _UNSPACED_RUN.sub(_pairs, text))
        offsets, word_offsets, letters = _split(*raw(texts))
        positions, words = distinct(from_raw(word_offsets, letters))
        return Lists(offsets, positions), words

    def words(self, texts: Sequence[str]) -> list[list[str]]:
        """Return the result of `split` as a Python list of words for each text."""
        lists, words = self.split(texts_of(texts))
        return pa.LargeListArray.from_arrays(lists.offsets, words.take(lists.values)).to_pylist()


@kernel
def _needs(offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Return for each string the flags `_ESCAPED`, `_FOREIGN` and `_PERSONAL`, which say what cleaning it may need."""
    needs = np.empty(len(offsets) - 1, np.uint8)
    for row in range(len(needs)):
        escapes = foreign = digits = 0
        for at in range(offsets[row], offsets[row + 1]):
            byte = content[np.uint64(at)]
            escapes += byte == ord("%")
            foreign += byte > 127
            digits += ((byte >= ord("0")) & (byte <= ord(":"))) + 7 * (byte == ord("@"))
        needs[row] = _ESCAPED * (escapes > 0) + _FOREIGN * (foreign > 0) + _PERSONAL * (digits >= 7)
    return needs


@kernel
def _split(offsets: np.ndarray, content: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split strings into words, and return each string's offsets into the words, and the words' offsets and bytes.

    Lone letters and digits are skipped. A long code, which may be an id, leaves a gap.
    """
    rows = np.zeros(len(offsets), np.int64)
    letters = np.empty(offsets[-1] - offsets[0], np.uint8)
    ends = np.empty(len(letters) + len(offsets), np.int64)
    ends[0] = words = size = 0
    for row in range(len(offsets) - 1):
        start, digits, stop = size, False, offsets[row + 1]
        for at in range(offsets[row], stop + 1):
            byte = content[np.uint64(at)] if at < stop else 32
            digit = ord("0") <= byte <= ord("9")
            if ord("a") <= byte <= ord("z") or digit or byte > 127:
                letters[np.uint64(size)] = byte
                size += 1
                digits |= digit
                continue
            gap = size - start > (_LONGEST_CODE if digits else _LONGEST_WORD)
            if gap or size - start < 2:
                size = start
            else:
                words += 1
                ends[words] = size
            if gap or byte == ord("|") or byte == ord("\n"):
                words += 1
                ends[words] = size
            start, digits = size, False
        rows[row + 1] = words
    return rows, ends[: words + 1], letters[:size]
