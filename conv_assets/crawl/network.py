"""Sends single HTTP requests to checked addresses, within limits on time and size.

Landing URLs come from outside, so they must not make the crawler reach the user's private network. Each request
resolves its host once, checks the addresses, and connects to one that passed.
"""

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
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar
from requests_hardened.ip_filter import EXTRA_BLOCKED_NET_RANGES

from conv_assets.crawl.page import Unusable
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.crawl import CrawlSettings

CONNECT_SECONDS = 4.0
_SILENT_HOSTS_WHEN_OFFLINE = 24
_NO_CODING = re.compile(r"|identity|none|chunked|binary|[78]bit|text.*|utf-?8|iso-8859-\d+|windows-\d+")
"""Servers also name a character set or a file type as the coding, and browsers ignore that."""


def is_public(address: str) -> bool:
    """Tell whether an IP address is on the public internet, and in no private or special range."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    special = ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False)
    return ip.is_global and not special and not any(ip in net for net in EXTRA_BLOCKED_NET_RANGES)


def look_up(host: str) -> list[str]:
    """Resolve a host to its IP addresses, or raise `OSError`.

    The system's resolver has no time limit, so it runs in a thread that is abandoned after `CONNECT_SECONDS`.
    """
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    answer: Future[list[str]] = Future()

    def ask() -> None:
        try:
            records = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            answer.set_result([str(socket_address[0]) for *_, socket_address in records])
        except OSError as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(CONNECT_SECONDS)


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim response, such as `103 Early Hints`. Python's own class skips only `100 Continue`."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]  # Otherwise `begin` takes the headers as read.
            super().begin()


class _PinnedAdapter(HTTPAdapter):
    """Sends one request to the address of an open socket, which the caller has checked.

    The address is pinned through `build_connection_pool_key_attributes`, the public hook of requests, so that no
    second DNS lookup can lead elsewhere. The certificate is still verified against the URL's host name.

    urllib3 is also handed the open socket, so that the caller can shut it down when time is up. It has no public way
    to take one, so `used_socket` tells whether it did. The address check does not rest on that.
    """

    def __init__(self, connected: socket.socket, is_proxy: bool) -> None:
        super().__init__()
        self._connected = connected
        self._is_proxy = is_proxy
        self.used_socket = False

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        target: Any
        options: Any
        target, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if not self._is_proxy:  # A proxy is given the host name, and resolves it itself.
            if target["scheme"] == "https":
                options["server_hostname"] = options["assert_hostname"] = target["host"]
            target["host"], target["port"] = self._connected.getpeername()[:2]
        return target, options

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        adapter = self

        class Connection(pool.ConnectionCls):
            response_class = _FinalResponse

            def _new_conn(self) -> socket.socket:
                adapter.used_socket = True
                return adapter._connected.dup()

        pool.ConnectionCls = Connection
        return pool


def read_body(response: requests.Response, limit: int) -> bytes:
    """Read the decompressed body, stopping soon after `limit` bytes. An unknown coding raises `Unusable`."""
    for header, supported in (("Content-Encoding", response.raw.CONTENT_DECODERS), ("Transfer-Encoding", ())):
        codings = map(str.strip, response.headers.get(header, "").lower().split(","))
        if not all(coding in supported or _NO_CODING.fullmatch(coding) for coding in codings):
            raise Unusable("unknown_encoding")
    body = bytearray()
    for chunk in response.iter_content(65_536):
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


class Network:
    """The HTTP client of one crawl, shared by its threads.

    It takes neither proxies nor passwords from the environment, because a proxy would bypass the address check.
    """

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
        """Return the host's addresses that are public or in `crawl.allow_hosts`. Raises `Unusable` if none is."""
        permitted = [
            address
            for address in look_up(host)
            if self._allowed(host) or self._allowed(address) or is_public(address)
        ]
        if not permitted:
            raise Unusable("private_address")
        return permitted

    def _connect(self, url: str) -> socket.socket:
        """Open a socket to a checked address of the URL's host, or to the proxy.

        If many hosts have timed out and none has answered, the machine is taken to be offline, and no more are tried.
        """
        parsed = urlsplit(url)
        host = parsed.hostname or ""
        port = parsed.port or (443 if parsed.scheme == "https" else 80)
        remote = not self._allowed(host)
        start = time.monotonic()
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
        """Send one GET and yield the response, with its body unread. Redirects are not followed.

        After `crawl.timeout_seconds` the socket is shut down, even if the server is still sending slowly.

        Args:
            url: A URL as `urls.destination` returns it.
            headers: Headers to send besides the usual ones.
            cookies: A jar to send cookies from, and to store the response's cookies in.

        Raises:
            Unusable: The address is private or unreachable, or the response is broken or late.
            InputError: The installed urllib3 did not use our socket, so the time limit would not hold.
        """
        settings = self.settings
        timed_out = threading.Event()
        headers = {
            "Host": urlsplit(url).netloc,  # It would otherwise be the pinned address.
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.5",
            "Accept-Encoding": "gzip, deflate",
            **headers,
        }
        with ExitStack() as stack:
            connected = stack.enter_context(self._connect(url))
            timer = threading.Timer(settings.timeout_seconds, _cut_off, (connected, timed_out))
            timer.start()
            stack.callback(timer.cancel)
            # A Session is not used, because it reads a redirect's whole body even when told not to follow it.
            adapter = stack.enter_context(closing(_PinnedAdapter(connected, is_proxy=bool(settings.proxy))))
            try:
                request = requests.Request("GET", url, headers, cookies=cookies).prepare()
                response = adapter.send(
                    request,
                    stream=True,
                    timeout=settings.timeout_seconds + 1,
                    verify=os.environ.get("REQUESTS_CA_BUNDLE") or True,
                    proxies={"all": settings.proxy} if settings.proxy else {},
                )
                stack.enter_context(response)
                if not adapter.used_socket:
                    raise InputError(
                        f"With urllib3 {version('urllib3')} and requests {version('requests')}, the crawl cannot "
                        "keep its time limit, so it has stopped. Upgrade conv-assets, or install urllib3 2.8."
                    )
                if cookies is not None:
                    extract_cookies_to_jar(cookies, request, response.raw)
                if not timed_out.is_set():
                    yield response
            except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
                if not timed_out.is_set():
                    is_tls_error = isinstance(error, requests.exceptions.SSLError)
                    raise Unusable("tls_error" if is_tls_error else "broken_reply") from None
            if timed_out.is_set():
                raise Unusable("timeout")


def _first_to_answer(addresses: list[str], port: int) -> socket.socket:
    """Connect to the first address, or else to the last, which is of the other IP version if the host has both."""
    if len(addresses) > 1:
        with suppress(OSError):
            return socket.create_connection((addresses[0], port), CONNECT_SECONDS / 2)
    return socket.create_connection((addresses[-1], port), CONNECT_SECONDS)


def _cut_off(connected: socket.socket, timed_out: threading.Event) -> None:
    timed_out.set()
    with suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)
