"""Reading a large log as shops bring it: as ordinary CSV, and as nested JSON Lines. The events are simulated.

Each contender builds `activity` from one file, in a new process and an empty store, with all cores. The time includes
the start of the process.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb

from benchmarks._measure import timed

_REPOSITORY = Path(__file__).parents[1]
_INGEST = """
import sys
from conv_assets.project import Project
from conv_assets.stages import build
project = Project.open(sys.argv[1])
build(project, ["activity"])
print(project.store.get("activity").meta["rows"])
"""
# Twelve weeks of events. A quarter are page views without a product, and a tenth of the titles need quotes in CSV.
_EVENTS = """
CREATE VIEW events AS
SELECT
    row, 'u' || hash(row) % ($rows // 20) AS user_id,
    strftime(TIMESTAMP '2025-01-06' + to_seconds(row * 7257600 // $rows), '%Y-%m-%dT%H:%M:%SZ') AS timestamp,
    ['page', 'view', 'view', 'view', 'view', 'page', 'cart', 'purchase'][1 + (hash(row, 1) % 8)::INT] AS kind,
    CASE WHEN kind <> 'page' THEN ((hash(row, 2) % 10000 / 10000) ** 2 * 20000)::INT END AS product,
    'sku-' || product AS item_id,
    'Trail tent ' || product || if(product % 10 = 0, ', 2" poles', ' in green') AS text,
    'Outdoor > Shelf ' || product % 200 AS category,
    'https://shop.example/' || coalesce('products/' || product, 'home') AS url,
    CASE WHEN kind = 'purchase' THEN product % 300 + 0.99 END AS value
FROM range($rows) AS numbers(row)
"""
_FORMATS = {
    "csv": "SELECT user_id, timestamp, kind, item_id, text, category, url, value FROM events",
    "jsonl": """
        SELECT 'm' || row AS messageId, user_id AS userId, timestamp, kind AS event,
            {'page': {'url': url, 'referrer': 'https://search.example/'}, 'locale': 'en-GB'} AS context,
            if(item_id IS NULL, '{"path": "/home"}'::JSON, to_json(
                {'product': {'sku': item_id, 'name': text, 'category': category}, 'revenue': value}
            )) AS properties
        FROM events""",
}
_NESTED_SOURCE = """
[[ingest.sources]]
table = "activity"
files = "events.jsonl"
[ingest.sources.columns]
user_id = "userId"
kind = "event"
url = "context.page.url"
item_id = "properties.product.sku"
text = "properties.product.name"
category = "properties.product.category"
value = "properties.revenue"
"""


def write_log(data: Path, file_format: str, rows: int) -> Path:
    """Write a data folder whose only input is a log in this format, and return the log's file."""
    (data / "input").mkdir(parents=True)
    file = data / "input" / ("activity.csv" if file_format == "csv" else "events.jsonl")
    with duckdb.connect() as sql:
        sql.execute(_EVENTS.replace("$rows", str(rows)))
        sql.execute(f"COPY ({_FORMATS[file_format]}) TO ?", [str(file)])
    if file_format == "jsonl":
        (data / "settings.toml").write_text(_NESTED_SOURCE)
    return file


def _ingest(data: Path, source: Path) -> dict[str, Any]:
    shutil.rmtree(data / "store", ignore_errors=True)
    command = [sys.executable, "-P", "-c", _INGEST, data]
    before = os.times()
    printed, seconds = timed(subprocess.check_output, command, env=os.environ | {"PYTHONPATH": str(source)})
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return {"seconds": round(seconds, 1), "cpu_seconds": round(cpu_seconds, 1), "rows": int(printed)}


def main(rows: int = 5_000_000, formats: str = "csv,jsonl", release: Path | None = None) -> dict[str, Any]:
    """--release names a checkout of another version of conv-assets, which is then timed on the same files."""
    results = {}
    for file_format in formats.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch)
            file = write_log(data, file_format, rows)
            figures: dict[str, Any] = {"file_mb": round(file.stat().st_size / 1e6)}
            figures["ours"] = _ingest(data, _REPOSITORY)
            if release:
                figures["release"] = _ingest(data, release)
                figures["speedup"] = round(figures["release"]["seconds"] / figures["ours"]["seconds"], 1)
            results[file_format] = figures
    return results
