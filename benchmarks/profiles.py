"""Events to profiles: ours against pandas and CountVectorizer, on a simulated log of searches and page views.

Both start from the same clean weekly Parquet files. Both end with every user's counts, over the whole log, of
the 70,000 features that most users hold: words and bigrams by kind, URL words, sites, items and categories.
Ours also scrubs contact data and stores profiles that can be read as of any day; the peer does neither.
The peer vectorises each distinct string once, and runs its fields in as many processes as there are cores.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks._measure import alone, peak_gb, timed
from conv_assets.features.profiles import Profiles
from conv_assets.ingest import read_table
from conv_assets.project import Project, tables
from conv_assets.project.engine import cores
from conv_assets.project.settings import Settings
from conv_assets.project.settings.features import FeatureSettings
from conv_assets.stages import graph

MONDAY, WEEKS = 20_094, 8
SETTINGS = Settings(features=FeatureSettings(profile_days=7 * WEEKS))
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def write_week(data: Path, week: int, users: int, events: int) -> None:
    """Words, pages and items follow Zipf's law. Searches are mostly new; page views share a million pages."""

    def zipf(draw: np.random.Generator, values: int, size: int) -> np.ndarray:
        return (10 * (values / 10 + 1) ** draw.random(size) - 10).astype(int)

    def phrases(draw: np.random.Generator, size: int, least: int, most: int, between: str) -> pa.Array:
        offsets = np.concatenate([[0], np.cumsum(draw.integers(least, most + 1, size))])
        chosen = words.take(zipf(draw, len(words), offsets[-1]))
        return pc.binary_join(pa.ListArray.from_arrays(offsets, chosen), between)

    def join(*parts: Any) -> pa.Array:
        texts = (pa.array(part).cast(pa.string()) if isinstance(part, np.ndarray) else part for part in parts)
        return pc.binary_join_element_wise(*texts, "")

    web, draw, pages = np.random.default_rng(0), np.random.default_rng([1, week]), min(events, 1_000_000)
    words = pa.array(["".join(web.choice(_SYLLABLES, size)) for size in web.integers(2, 5, 100_000)])
    titles, site = pc.utf8_capitalize(phrases(web, pages, 4, 9, " ")), zipf(web, 5000, pages)
    urls = join("https://www.", words.take(site), ".example/", phrases(web, pages, 1, 4, "-"))
    page, search = zipf(draw, pages, events), draw.random(events) < 0.4
    viewed = pa.array(page, mask=search)
    log = {
        "user_id": join("user-", (users * draw.random(events) ** 1.5).astype(int)),
        "timestamp": ((MONDAY + 7 * (week + draw.random(events))) * 86_400e6).astype("datetime64[us]"),
        "kind": pc.if_else(search, "search", "page_view"),
        "text": pc.if_else(search, phrases(draw, events, 1, 6, " "), titles.take(page)),
        "url": urls.take(viewed),
        "category": join("topic", site % 20, "/part", site % 300).take(viewed),
        "item_id": pc.if_else(page % 5 == 0, join("sku", page), None),
    }
    ads = pa.table(log).select([0, 1])[: events // 100]
    for name, value in (("event", "view"), ("campaign_id", "c")):
        ads = ads.append_column(name, pa.repeat(value, len(ads)))
    for name, table in (("activity", pa.table(log)), ("ad_events", ads)):
        (data / "input" / name).mkdir(parents=True, exist_ok=True)
        pq.write_table(table, data / "input" / name / f"week-{week}.parquet")
    (data / "input" / "creatives.csv").write_text("campaign_id,creative_id,text\nc,1,Hello\n")


def ingest(data: Path) -> Project:
    project = Project.open(data, SETTINGS)
    for name in tables.SCHEMAS:
        read_table(project, name)
    graph.campaign_roster(project)
    return project


def prepare(data: Path, users: int, events: int) -> dict[str, Any]:
    for week in range(WEEKS):
        write_week(data, week, users, events // WEEKS)
    ingest(data)
    return {}


def _shard_totals(profiles: Profiles, shard: int) -> np.ndarray:
    counts = profiles.shard_at(shard, profiles.facts.as_of).counts
    return np.ones(counts.shape[0], np.float32) @ counts


def ours(data: Path) -> dict[str, Any]:
    project, start, cpu = Project.open(data, SETTINGS), time.perf_counter(), time.process_time()
    _, build_seconds = timed(graph.user_profiles, project)
    profiles = Profiles.open(project)
    totals = sum(project.engine.map(partial(_shard_totals, profiles), range(profiles.shards)))
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "build_seconds": round(build_seconds, 2),
        "cpu_seconds": round(time.process_time() - cpu, 2),
        "totals": pd.Series(totals, profiles.features["feature"]),
    }


def _url_tokens(url: str) -> list[str]:
    host, _, path = url.removeprefix("https://www.").partition("/")
    return [f"site:{host}", *(f"url:{word}" for word in [host.partition(".")[0], *path.split("-")])]


def _category_tokens(path: str) -> list[str]:
    names = path.split("/")
    return [f"category:{' > '.join(names[: k + 1])}" for k in range(len(names))]


def _vectorise(files: list[str], users: pd.Index, job: tuple[str, str | None]) -> tuple[Any, ...]:
    column, kind = job
    events = pd.read_parquet(
        files, columns=["user_id", column], filters=[("kind", "=", kind)] if kind else None
    )
    events = events.dropna()
    codes, strings = pd.factorize(events[column])
    analyzer = {"text": "word", "url": _url_tokens, "category": _category_tokens}.get(column, str.split)
    ngrams = (1, 2) if column == "text" else (1, 1)
    vectoriser = CountVectorizer(analyzer=analyzer, ngram_range=ngrams, binary=True, dtype=np.float32)
    held = vectoriser.fit_transform(strings.tolist())
    user_codes, seen = pd.factorize(events["user_id"])
    cells = (
        np.ones(len(codes), np.float32),
        (users.get_indexer(seen)[user_codes].astype(np.int32), codes.astype(np.int32)),
    )
    counts = sparse.csr_array(cells, shape=(len(users), len(strings))) @ held
    holders = np.bincount(counts.indices)
    top = np.argsort(-holders)[: SETTINGS.features.max_features]
    names = pd.Index(list(vectoriser.vocabulary_))[np.argsort(list(vectoriser.vocabulary_.values()))[top]]
    if column == "text":
        names = np.where(names.str.contains(" "), f"bigram:{kind}:", f"word:{kind}:") + names
    prefix = {"item_id": f"item:{kind}:", "kind": "kind:"}.get(column, "")
    return counts[:, top], prefix + names, holders[top], (os.getpid(), peak_gb())


def peer(data: Path) -> dict[str, Any]:
    weeks = tables.event_slices(Project.open(data), "activity")
    files = [
        week.folder.url(name) for week in weeks for name in week.folder.files() if name.startswith("rows")
    ]
    jobs = [(column, kind) for column in ("text", "item_id") for kind in ("search", "page_view")]
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        list(pool.map(_category_tokens, ["start the workers"] * cores()))
        start = time.perf_counter()
        users = pd.Index(pd.read_parquet(files, columns=["user_id"])["user_id"].unique())
        results = pool.map(
            partial(_vectorise, files, users), [*jobs, ("url", None), ("category", None), ("kind", None)]
        )
        blocks, names, holders, peaks = zip(*results, strict=True)
        top = np.argsort(-np.concatenate(holders))[: SETTINGS.features.max_features]
        counts = sparse.hstack(blocks, format="csr")[:, top]
        totals = pd.Series(np.ones(len(users), np.float32) @ counts, np.concatenate(names)[top])
        seconds = round(time.perf_counter() - start, 2)
    return {
        "seconds": seconds,
        "cpu_seconds": round(sum(os.times()[:4]), 2),
        "workers_peak_gb": round(sum(dict(sorted(peaks)).values()), 2),
        "totals": totals,
    }


def main(events: int = 10_000_000, users: int = 300_000) -> dict[str, Any]:
    """`shared_features` is the share of ours that the peer keeps too; they differ in ties at the cut."""
    with tempfile.TemporaryDirectory() as scratch:
        # A tiny run first, so that compiling the kernels, which happens once an install, is not timed.
        for name, size in (("tiny", (100, 8_000)), ("full", (users, events))):
            alone(prepare, Path(scratch, name), *size)
            our = alone(ours, Path(scratch, name))
        their = alone(peer, Path(scratch, "full"))
    our_totals = our.pop("totals")
    first, second = our_totals.align(their.pop("totals"), join="inner")
    return {
        "events": events,
        "users": users,
        "features": len(our_totals),
        "ours": our,
        "pandas_count_vectorizer": their,
        "speedup": round(their["seconds"] / our["seconds"], 1),
        "shared_features": round(len(first) / len(our_totals), 4),
        "equal_counts": round(float((first == second).mean()), 4),
    }
