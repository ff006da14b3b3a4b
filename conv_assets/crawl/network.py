"""One GET: only to an address that was checked, within a time and a size, following nothing."""

import http.client
import ipaddress
import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar
from requests_hardened.ip_filter import EXTRA_BLOCKED_NET_RANGES

from conv_assets.crawl.page import Unusable
from conv_assets.project.settings.crawl import CrawlSettings

CONNECT_SECONDS = 4.0
_SILENT_HOSTS_WHEN_OFFLINE = 24
_NO_CODING = re.compile(r"|identity|none|chunked|binary|[78]bit|text.*|utf-?8|iso-8859-\d+|windows-\d+")
"""Servers also name a character set or a file type as the coding, and browsers pass over that."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    special = ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False)
    return ip.is_global and not special and not any(ip in net for net in EXTRA_BLOCKED_NET_RANGES)


def look_up(host: str) -> list[str]:
    """The host's addresses. The system's resolver has no time limit, so a slow one is left behind."""
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    answer: Future[list[str]] = Future()

    def ask() -> None:
        try:
            answer.set_result([str(a[4][0]) for a in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)])
        except OSError as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(CONNECT_SECONDS)


class _FinalReply(http.client.HTTPResponse):
    """Passes over every interim reply, such as `103 Early Hints`. Python's own class passes over 100 alone."""

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, 100 if status < 200 else status, reason


class _OverSocket(HTTPAdapter):
    """Speaks over a socket that is already open, so that no second look-up can lead somewhere else."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__()
        self.connected = connected

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        changes = {"_new_conn": lambda _: self.connected.dup(), "response_class": _FinalReply}
        pool.ConnectionCls = type("Connection", (pool.ConnectionCls,), changes)
        return pool


def read_body(response: requests.Response, limit: int) -> bytes:
    """The decompressed body, cut off soon after `limit` bytes. One that cannot be decompressed is refused."""
    for header, undone in (("Content-Encoding", response.raw.CONTENT_DECODERS), ("Transfer-Encoding", ())):
        codings = map(str.strip, response.headers.get(header, "").lower().split(","))
        if not all(coding in undone or _NO_CODING.fullmatch(coding) for coding in codings):
            raise Unusable("unknown_encoding")
    body = bytearray()
    for chunk in response.iter_content(65_536):
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


class Network:
    """Takes neither proxies nor passwords from the environment: a proxy would undo the address check."""

    def __init__(self, settings: CrawlSettings) -> None:
        self.settings = settings
        self._ranges = [ipaddress.ip_network(entry) for entry in settings.allow_hosts if "/" in entry]
        self._silent: set[str] = set()
        self._online = False

    def _allowed(self, host: str) -> bool:
        with suppress(ValueError):
            if any(ipaddress.ip_address(host) in net for net in self._ranges):
                return True
        return host in self.settings.allow_hosts

    def addresses(self, host: str) -> list[str]:
        """Those of the host's addresses that may be crawled; at least one."""
        found = [a for a in look_up(host) if self._allowed(host) or self._allowed(a) or is_public(a)]
        if not found:
            raise Unusable("private_address")
        return found

    def _connect(self, url: str) -> socket.socket:
        """If many hosts keep us waiting and none has answered, there is no network: stop trying."""
        parsed = urlsplit(url)
        host, port = parsed.hostname or "", parsed.port or (443 if parsed.scheme == "https" else 80)
        remote, start = not self._allowed(host), time.monotonic()
        given_up = host in self._silent or len(self._silent) >= _SILENT_HOSTS_WHEN_OFFLINE
        if remote and given_up and not self._online:
            raise Unusable("unreachable")
        try:
            if self.settings.proxy:
                with suppress(OSError):  # Behind a proxy, public names often resolve only there.
                    self.addresses(host)
                proxy = urlsplit(self.settings.proxy)
                port = proxy.port or (443 if proxy.scheme == "https" else 80)
                addresses = look_up(proxy.hostname or "")
            else:
                addresses = self.addresses(host)
            connected = _first_to_answer(addresses, port)
        except OSError:
            if time.monotonic() - start > CONNECT_SECONDS / 2:
                self._silent.add(host)
            raise Unusable("unreachable") from None
        self._online = self._online or remote
        return connected

    @contextmanager
    def get(
        self, url: str, headers: Mapping[str, str], cookies: RequestsCookieJar | None = None
    ) -> Iterator[requests.Response]:
        """The response, its body unread. When time is up the socket is shut, however slowly it drips."""
        settings, late = self.settings, threading.Event()
        headers = {
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.5",
            "Accept-Encoding": "gzip, deflate",
            **headers,
        }
        with ExitStack() as stack:
            connected = stack.enter_context(self._connect(url))
            timer = threading.Timer(settings.timeout_seconds, _cut_off, (connected, late))
            timer.start()
            stack.callback(timer.cancel)
            try:
                request = requests.Request("GET", url, headers, cookies=cookies).prepare()
                # Not a Session, which reads a redirect's whole body even when told not to follow it.
                response = stack.enter_context(closing(_OverSocket(connected))).send(
                    request,
                    stream=True,
                    timeout=settings.timeout_seconds + 1,
                    verify=os.environ.get("REQUESTS_CA_BUNDLE") or True,
                    proxies={"all": settings.proxy} if settings.proxy else {},
                )
                if cookies is not None:
                    extract_cookies_to_jar(cookies, request, response.raw)
                if not late.is_set():
                    yield stack.enter_context(response)
            except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
                if not late.is_set():
                    tls = isinstance(error, requests.exceptions.SSLError)
                    raise Unusable("tls_error" if tls else "broken_reply") from None
            if late.is_set():
                raise Unusable("timeout")


def _first_to_answer(addresses: list[str], port: int) -> socket.socket:
    """Tries the first address and the last, which is of the other IP version if the host has both."""
    if len(addresses) > 1:
        with suppress(OSError):
            return socket.create_connection((addresses[0], port), CONNECT_SECONDS / 2)
    return socket.create_connection((addresses[-1], port), CONNECT_SECONDS)


def _cut_off(connected: socket.socket, late: threading.Event) -> None:
    late.set()
    with suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)
