"""Crawl speed on simulated sites: many creatives that point, through trackers and tags, at fewer pages.

The sites listen on 127.0.0.1, 127.0.0.2 and so on, as Linux allows, in a process of their own.
"""

import multiprocessing
import random
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from typing import Any
from urllib.parse import quote

import pandas as pd

from benchmarks._measure import timed
from conv_assets.crawl.stage import PageFacts
from conv_assets.project import Project, tables
from conv_assets.project.settings import Settings
from conv_assets.project.settings.crawl import CrawlSettings
from conv_assets.project.store import Facts
from conv_assets.stages import graph


def _page(path: str) -> bytes:
    draw = random.Random(path)
    menu = "".join(f'<li><a href="/c/{n}">Category {n}</a></li>' for n in range(30))
    text = "".join(f"<p>{' '.join(f'word{draw.randrange(5000)}' for _ in range(50))}</p>" for _ in range(10))
    return f"<title>{path}</title><nav><ul>{menu}</ul></nav><main><h1>Product</h1>{text}</main>".encode()


class _Site(ThreadingHTTPServer):
    def __init__(self, address: str, reply_seconds: float) -> None:
        super().__init__((address, 0), _Handler)
        self.reply_seconds, self.lock = reply_seconds, threading.Lock()
        self.busy = self.peak = self.downloads = 0


class _Handler(BaseHTTPRequestHandler):
    server: _Site

    def do_GET(self) -> None:
        site, is_page = self.server, self.path != "/robots.txt"
        unchanged = self.headers["If-None-Match"] == '"1"'
        with site.lock:
            site.busy += 1
            site.peak = max(site.peak, site.busy)
            site.downloads += is_page and not unchanged
        time.sleep(site.reply_seconds)
        with site.lock:
            site.busy -= 1
        self.send_response(304 if unchanged else 200)
        self.send_header("Content-Type", "text/html" if is_page else "text/plain")
        self.send_header("ETag", '"1"')
        self.end_headers()
        if not unchanged:
            self.wfile.write(_page(self.path) if is_page else b"User-agent: *\nDisallow: /cart\n")

    def log_message(self, *args: Any) -> None:
        pass


def _serve(hosts: int, reply_seconds: float, pipe: Connection) -> None:
    """Sends the sites' addresses, then answers each message with the counts since the last."""
    sites = [_Site(f"127.0.0.{n + 1}", reply_seconds) for n in range(hosts)]
    for site in sites:
        threading.Thread(target=site.serve_forever, daemon=True).start()
    pipe.send([site.server_address for site in sites])
    while pipe.recv():
        pipe.send({"downloads": sum(s.downloads for s in sites), "peak_per_host": max(s.peak for s in sites)})
        for site in sites:
            site.peak = site.downloads = 0


def _landing_urls(sites: list[tuple[str, int]], creatives: int, pages: int) -> list[str]:
    urls = []
    for creative in range(creatives):
        host, port = sites[creative % pages % len(sites)]
        url = f"http://{host}:{port}/p/{creative % pages}?utm_content={creative}&cb=[CACHEBUSTER]"
        # The tracker is on the site itself, so a request to it would count as a download.
        wrapped = f"http://{host}:{port}/pcs/click?xai={creative}&adurl={quote(url, safe='')}"
        urls.append(url if creative % 3 else wrapped)
    return urls


def _crawl(data: str, urls: list[str], connections: int, pipe: Connection) -> dict[str, Any]:
    crawl = CrawlSettings(allow_hosts=("127.0.0.0/24",), connections=connections)
    project = Project.open(data, Settings(crawl=crawl))
    rows = pd.DataFrame({"landing_url": urls})
    project.store.build("creatives", lambda folder: folder.write_table(tables.ROWS, rows) or Facts())
    cpu = time.process_time()
    artifact, seconds = timed(graph.landing_pages, project)
    times = {"seconds": round(seconds, 1), "cpu_seconds": round(time.process_time() - cpu, 1)}
    pipe.send(True)
    return {**times, **pipe.recv(), "ok": PageFacts.of(artifact).statuses.get("ok", 0), "id": artifact.id}


def main(creatives: int = 15_000, pages: int = 1000, hosts: int = 20, reply_ms: int = 100) -> dict[str, Any]:
    """A first and a second crawl with default settings, and the same crawler on one connection."""
    context, usual = multiprocessing.get_context("spawn"), CrawlSettings()
    pipe, far_end = context.Pipe()
    server = context.Process(target=_serve, args=(hosts, reply_ms / 1000, far_end), daemon=True)
    server.start()
    far_end.close()
    urls = _landing_urls(pipe.recv(), creatives, pages)
    with tempfile.TemporaryDirectory() as data:
        runs = {
            "first": _crawl(f"{data}/a", urls, usual.connections, pipe),
            "second": _crawl(f"{data}/a", urls, usual.connections, pipe),
            "one_at_a_time": _crawl(f"{data}/b", urls, 1, pipe),
        }
    pipe.send(False)
    server.join()
    return {
        "same_table": len({run.pop("id") for run in runs.values()}) == 1,
        "speedup": round(runs["one_at_a_time"]["seconds"] / runs["first"]["seconds"], 1),
        "limit_per_host": usual.connections_per_host,
        **runs,
    }
