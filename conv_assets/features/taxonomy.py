"""Expands categories to their ancestors, from paths such as `a > b` and from the IAB content taxonomy."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import Lists, integers, offsets_of, texts_of
from conv_assets.features.text import Tokeniser
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder

Path = tuple[str, ...]
_DEEPEST, _LONGEST_PHRASE = 10, 4


def _plain(name: str) -> str:
    return " ".join(name.lower().split())


def _lineage(path: Path) -> list[str]:
    """Return the names of a category's ancestors and of itself: `a`, `a > b` and so on."""
    return [" > ".join(path[:depth]) for depth in range(1, min(len(path), _DEEPEST) + 1)]


def _singular(words: pa.Array) -> pa.Array:
    """Reduce English nouns and their plurals to the same stem."""
    for ending, plain in ((r"(..[^s])s$", r"\1"), ("ie$", "y"), ("(ch|sh|ss|x)e$", r"\1")):
        words = pc.replace_substring_regex(words, ending, plain)
    return words


def _phrases(name: str) -> list[str]:
    """Split a category's name into the phrases that refer to it.

    "Bars & Restaurants" gives two, but in "Auto Buying and Selling" the last word is no topic by itself.
    """
    topics = [topic.strip() for topic in re.split(r",|&|/|\band\b", name) if topic.strip()]
    return [topic for topic in topics if " " in topic] or topics


@dataclass(frozen=True)
class Taxonomy:
    """A tree of categories. Without a taxonomy file it is empty, and only written-out paths are expanded."""

    paths: dict[str, Path] = field(default_factory=dict)
    """Each node's path from the root, by its id, and also by its name if no other node has that name."""
    phrases: dict[Path, list[str]] = field(default_factory=dict)
    """The categories, ancestors included, that a sequence of words names."""

    def expand(self, cell: str) -> list[str]:
        """Return the categories in a cell of the column `category`, with their ancestors."""
        categories = []
        for value in map(_plain, re.split("[|;]", cell)):
            listed = re.findall(r"[^\s,\[\]\"']+", value)
            if value in self.paths:
                paths = [self.paths[value]]
            elif "," in value and all(node in self.paths for node in listed):
                paths = [self.paths[node] for node in listed]
            else:
                paths = [tuple(filter(None, map(str.strip, value.split(">" if ">" in value else "/"))))]
            categories += [category for path in paths for category in _lineage(path)]
        return categories

    def mentioned(self, texts: Lists, words: pa.Array) -> tuple[Lists, pa.Array]:
        """Find the categories whose names occur in texts.

        Args:
            texts: Each text's words, as positions in `words`. Both are the result of `Tokeniser.split`.
            words: The distinct words.

        Returns:
            Each text's categories, as positions among some names, and those names.
        """
        # Stems are numbered from 1, and a phrase is encoded as a number with one digit for each stem.
        all_stems = sorted({stem for phrase in self.phrases for stem in phrase})
        digits = {stem: digit for digit, stem in enumerate(all_stems, 1)}
        base = len(digits) + 1
        categories_by_code = {
            sum(digits[stem] * base**place for place, stem in enumerate(phrase)): categories
            for phrase, categories in self.phrases.items()
        }
        codes = np.array(sorted(categories_by_code))
        digit_of_word = integers(pc.index_in(_singular(words), texts_of(all_stems)).fill_null(-1)) + 1
        text_digits, owners = digit_of_word[texts.values], texts.owners()

        # A candidate phrase starts at every known stem, and grows by one word in each round.
        starts = np.flatnonzero(text_digits)
        prefixes = np.zeros(len(starts), np.int64)
        hit_texts, hit_phrases = [], []
        for place in range(_LONGEST_PHRASE):
            continues = starts + place < texts.offsets[owners[starts] + 1]
            continues[continues] = text_digits[starts[continues] + place] > 0
            starts = starts[continues]
            prefixes = prefixes[continues] + text_digits[starts + place] * base**place
            is_phrase = np.isin(prefixes, codes)
            hit_texts.append(owners[starts[is_phrase]])
            hit_phrases.append(np.searchsorted(codes, prefixes[is_phrase]))

        text_of_hit = np.concatenate(hit_texts)
        names = [categories_by_code[code] for code in codes]
        name_offsets = offsets_of([len(categories) for categories in names])
        by_phrase = Lists(name_offsets, np.arange(name_offsets[-1], dtype=np.int32))
        by_hit = by_phrase.take(np.concatenate(hit_phrases)[np.argsort(text_of_hit)])
        offsets = by_hit.offsets[offsets_of(np.bincount(text_of_hit, minlength=len(texts)))]
        return Lists(offsets, by_hit.values), texts_of([name for group in names for name in group])


def read_taxonomy(folder: Folder, name: str | None) -> Taxonomy:
    """Read the IAB content taxonomy from the input folder.

    Args:
        folder: The input folder.
        name: The file to read. None looks for the one CSV or TSV file with "taxonomy" in its name, and "" reads none.

    Raises:
        InputError: If several files qualify, or the file cannot be parsed.
    """
    names = (
        [name]
        if name
        else [file for file in folder.children() if re.search(r"(?i)taxonomy.*\.[ct]sv$", file)]
    )
    if not names or name == "":
        return Taxonomy()
    if len(names) > 1:
        raise InputError(f"{folder.url()} holds {' and '.join(names)}. Name one in features.taxonomy.")
    try:
        return _parse(folder.read_bytes(names[0]).decode("utf-8-sig"))
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(
            f"{folder.url(names[0])} cannot be read as the IAB content taxonomy in UTF-8: {error}. "
            'Use the file as published, or set features.taxonomy = "" to do without.'
        ) from None


def _parse(text: str) -> Taxonomy:
    """Parse the text of the file that IAB Tech Lab publishes."""
    header = re.search(r'(?i)unique id *"?([\t,;]) *"?parent(?: id)? *"?\1 *"?name', text)
    if not header:
        raise ValueError("no line starts with the columns Unique ID, Parent and Name")
    _, *rows = csv.reader(io.StringIO(text[header.end() :].lstrip('"'), newline=""), delimiter=header[1])
    nodes = {
        _plain(row[0]): (_plain(row[1]), _plain(row[2])) for row in rows if len(row) > 2 and row[2].strip()
    }
    paths, named = {}, defaultdict(list)
    for node, (parent, name) in nodes.items():
        line = [node]
        while parent in nodes and parent not in line:
            line.append(parent)
            parent = nodes[parent][0]
        paths[node] = tuple(nodes[ancestor][1] for ancestor in reversed(line))
        named[name].append(paths[node])
    topics = [(phrase, path) for path in paths.values() for phrase in _phrases(path[-1])]
    lists, words = Tokeniser().split(texts_of([phrase for phrase, _ in topics]))
    stems = _singular(words).take(lists.values).to_pylist()
    phrases: dict[Path, list[str]] = defaultdict(list)
    for (phrase, path), start, end in zip(topics, lists.offsets, lists.offsets[1:], strict=False):
        # Without its lone letters, "Business I.T." would claim every mention of business.
        if len(phrase.split()) <= end - start <= _LONGEST_PHRASE:
            phrases[tuple(stems[start:end])] += _lineage(path)
    return Taxonomy(
        {name: namesakes[0] for name, namesakes in named.items() if len(namesakes) == 1} | paths, phrases
    )
