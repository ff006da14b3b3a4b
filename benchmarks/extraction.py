"""Main-text extraction beside trafilatura's, on the Web Content Extraction Benchmark and Zyte's pages.

The first is Murrough Foley's (CC BY 4.0), and gives word F1. The second is Zyte's product extraction benchmark (MIT),
and gives statuses. Each folder holds `*.html.gz`. The first also holds `reference.jsonl.gz`, with `file` and
`main_content` on each line.
"""

import gzip
import json
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import trafilatura
import typer

from conv_assets.crawl.extract import read_html

Extractor = Callable[[bytes], str | None]

CONTENDERS: dict[str, Extractor] = {
    "conv_assets": lambda page: read_html(page).text,
    "trafilatura": partial(trafilatura.extract, include_comments=False),
    "trafilatura_recall": partial(trafilatura.extract, include_comments=False, favor_recall=True),
    "trafilatura_precision": partial(trafilatura.extract, include_comments=False, favor_precision=True),
}


def word_scores(text: str, reference: str) -> tuple[float, float, float]:
    """Precision, recall and F1 of the two bags of words."""
    found, wanted = (Counter(re.findall(r"\w+", words.lower())) for words in (text, reference))
    shared = (found & wanted).total()
    if not shared:
        return 0, 0, 0
    return shared / found.total(), shared / wanted.total(), 2 * shared / (found.total() + wanted.total())


def _measure(extract: Extractor, pages: list[bytes], references: list[str]) -> dict[str, float]:
    start = time.process_time()
    texts = [extract(page) or "" for page in pages]
    seconds = time.process_time() - start
    precision, recall, f1 = zip(*map(word_scores, texts, references), strict=True)
    means = {"f1": f1, "f1_held_out": f1[1::2], "precision": precision, "recall": recall}
    return {name: round(mean(values), 3) for name, values in means.items()} | {
        "cpu_seconds": round(seconds, 1)
    }


def main(
    wcxb: Annotated[Path, typer.Option(help="Folder of gzipped pages with reference.jsonl.gz.")],
    zyte: Annotated[Path | None, typer.Option(help="Folder of gzipped pages in other languages.")] = None,
    pages: Annotated[int | None, typer.Option(min=2, help="Use only the first so many of --wcxb.")] = None,
) -> dict[str, Any]:
    """Means over pages. `f1_held_out` is on every second page, on which our rules were not developed."""
    with gzip.open(wcxb / "reference.jsonl.gz") as file:
        rows = sorted(map(json.loads, file), key=lambda row: row["file"])[:pages]
    bodies = [gzip.decompress((wcxb / row["file"]).read_bytes()) for row in rows]
    references = [row["main_content"] for row in rows]
    result: dict[str, Any] = {
        name: _measure(extract, bodies, references) for name, extract in CONTENDERS.items()
    }
    result["wcxb_statuses"] = Counter(read_html(body).status for body in bodies)
    if zyte:
        read = [read_html(gzip.decompress(path.read_bytes())) for path in sorted(zyte.glob("*.html.gz"))]
        result["zyte"] = {
            "statuses": Counter(page.status for page in read),
            "shortest_text": min((len(page.text) for page in read if page.text), default=0),
            "garbled": sum(
                bool(re.search("\ufffd|[ÃÐ][\x80-\xbf]", page.title + page.text)) for page in read
            ),
        }
    return result
