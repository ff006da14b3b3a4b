"""Categories and their ancestors: from paths such as `a > b`, and from the IAB content taxonomy."""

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
    return [" > ".join(path[:depth]) for depth in range(1, min(len(path), _DEEPEST) + 1)]


def _singular(words: pa.Array) -> pa.Array:
    """The same stem for an English noun and its plural."""
    for ending, plain in ((r"(..[^s])s$", r"\1"), ("ie$", "y"), ("(ch|sh|ss|x)e$", r"\1")):
        words = pc.replace_substring_regex(words, ending, plain)
    return words


def _phrases(name: str) -> list[str]:
    """Two topics in "Bars & Restaurants", but in "Auto Buying and Selling" the last word is none."""
    topics = [topic.strip() for topic in re.split(r",|&|/|\band\b", name) if topic.strip()]
    return [topic for topic in topics if " " in topic] or topics


@dataclass(frozen=True)
class Taxonomy:
    """With no file there are no nodes, and only paths are expanded."""

    paths: dict[str, Path] = field(default_factory=dict)
    """By node id, and by node name where only one node has it."""
    phrases: dict[Path, list[str]] = field(default_factory=dict)
    """The categories, ancestors included, that a sequence of words names."""

    def expand(self, cell: str) -> list[str]:
        """The categories in a `category` cell, with their ancestors."""
        found = []
        for value in map(_plain, re.split("[|;]", cell)):
            listed = re.findall(r"[^\s,\[\]\"']+", value)
            if value in self.paths:
                paths = [self.paths[value]]
            elif "," in value and all(one in self.paths for one in listed):
                paths = [self.paths[one] for one in listed]
            else:
                paths = [tuple(filter(None, map(str.strip, value.split(">" if ">" in value else "/"))))]
            found += [category for path in paths for category in _lineage(path)]
        return found

    def mentioned(self, texts: Lists, words: pa.Array) -> tuple[Lists, pa.Array]:
        """The categories that each tokenised text names, as positions among the returned names."""
        stems = {stem: k for k, stem in enumerate(sorted({s for phrase in self.phrases for s in phrase}), 1)}
        base = len(stems) + 1
        known = {sum(stems[s] * base**k for k, s in enumerate(p)): c for p, c in self.phrases.items()}
        codes = np.array(sorted(known))
        stem = integers(pc.index_in(_singular(words), texts_of(list(stems))).fill_null(-1))[texts.values] + 1
        owners, starts = texts.owners(), np.flatnonzero(stem)
        code, rows, hits = np.zeros(len(starts), np.int64), [], []
        for k in range(_LONGEST_PHRASE):
            going = starts + k < texts.offsets[owners[starts] + 1]
            going[going] = stem[starts[going] + k] > 0
            starts = starts[going]
            code = code[going] + stem[starts + k] * base**k
            whole = np.isin(code, codes)
            rows.append(owners[starts[whole]])
            hits.append(np.searchsorted(codes, code[whole]))
        row, names = np.concatenate(rows), [known[code] for code in codes]
        sizes = offsets_of([len(categories) for categories in names])
        found = Lists(sizes, np.arange(sizes[-1], dtype=np.int32)).take(np.concatenate(hits)[np.argsort(row)])
        offsets = found.offsets[offsets_of(np.bincount(row, minlength=len(texts)))]
        return Lists(offsets, found.values), texts_of([name for group in names for name in group])


def read_taxonomy(folder: Folder, name: str | None) -> Taxonomy:
    """From the named file, or else from the one CSV or TSV file with "taxonomy" in its name."""
    names = [name] if name else [n for n in folder.children() if re.search(r"(?i)taxonomy.*\.[ct]sv$", n)]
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
    header = re.search(r'(?i)unique id *"?([\t,;]) *"?parent(?: id)? *"?\1 *"?name', text)
    if not header:
        raise ValueError("no line starts with the columns Unique ID, Parent and Name")
    _, *rows = csv.reader(io.StringIO(text[header.end() :].lstrip('"'), newline=""), delimiter=header[1])
    nodes = {_plain(r[0]): (_plain(r[1]), _plain(r[2])) for r in rows if len(r) > 2 and r[2].strip()}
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
    return Taxonomy({name: found[0] for name, found in named.items() if len(found) == 1} | paths, phrases)
