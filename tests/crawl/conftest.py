"""Sites on loopback, and a guard that keeps every test in this folder from reaching anything else."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from conv_assets.crawl import crawler
from conv_assets.project import Project, tables
from conv_assets.project.settings import Settings
from conv_assets.stages import graph


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers, time.monotonic()))
        route = self.server.routes.get(self.path, (404, {}, ""))
        with suppress(OSError):
            route = route(self) if callable(route) else route
            if route is not None:
                status, headers, body = (200, {}, route) if isinstance(route, str) else route
                body = body.encode() if isinstance(body, str) else body
                self.send_response(status)
                for name, value in {
                    "Content-Type": "text/html",
                    "Content-Length": len(body),
                    **headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    """A route is HTML, `(status, headers, body)`, or a function that returns either or writes for itself."""

    def __init__(self, routes, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.requests = routes, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    @property
    def paths(self):
        return [path for path, _, _ in self.requests]


@pytest.fixture(autouse=True)
def wire(monkeypatch):
    """Stands in for DNS, and lets connections through only to the test's own sites."""

    class Wire:
        def __init__(self):
            self.names, self.ports, self.looked_up, self.stopped = {}, set(), [], []

    state, connect = Wire(), socket.socket.connect

    def getaddrinfo(host, port, *args, **options):
        if host[0].isalpha():
            state.looked_up.append(host)
            if host not in state.names:
                raise socket.gaierror(socket.EAI_NONAME, "unknown")
            host = state.names[host]() if callable(state.names[host]) else state.names[host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port or 0))]

    def guarded(self, address):
        if address[0] != "127.0.0.1" or address[1] not in state.ports:
            state.stopped.append(address)
            raise ConnectionRefusedError
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", guarded)
    monkeypatch.setattr(crawler, "_BACKOFF_SECONDS", 0.001)
    return state


@pytest.fixture
def serve(wire):
    sites = []

    def start(routes, tls=None):
        sites.append(site := Site(routes, tls))
        wire.ports.add(site.server_port)
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        return site

    yield start
    for site in sites:
        site.shutdown()
        site.server_close()


@pytest.fixture
def build(tmp_path):
    def run(urls, **settings):
        crawl = {"allow_hosts": ["127.0.0.1"], **settings}
        project = Project.open(tmp_path, Settings.model_validate({"crawl": crawl}))
        creatives = pd.DataFrame({"landing_url": urls}, dtype="str")
        project.store.build("creatives", lambda to: to.write_table(tables.ROWS, creatives) or {}, params=urls)
        return graph.landing_pages(project)

    return run


@pytest.fixture
def crawl(build):
    """The rows of `landing_pages` for these URLs, in their order."""

    def run(*urls, **settings):
        rows = build(urls, **settings).folder.read_frame(tables.ROWS)
        return list(rows.set_index("url").loc[list(urls)].itertuples())

    return run
