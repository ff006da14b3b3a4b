"""Fetches many URLs in threads, with robots.txt, retries and redirects. Each address is requested once."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from string import punctuation
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from protego import Protego
from requests import Response
from requests.cookies import RequestsCookieJar

from conv_assets.crawl.extract import read_html
from conv_assets.crawl.hosts import Host, retry_after
from conv_assets.crawl.network import Network, read_body
from conv_assets.crawl.page import OK, Page, Unusable
from conv_assets.crawl.urls import destination, page_url
from conv_assets.project.basics.progress import tracked
from conv_assets.project.settings.crawl import CrawlSettings

T = TypeVar("T")

_MAX_HOPS = 10
_ROBOTS_BYTES = 512 * 1024
_BACKOFF_SECONDS = 0.25
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_NOT_THE_PAGE = {202, 204, 205, 206}
"""Successes that bring a promise, nothing or a part. Some firewalls send their challenge with 202."""
_HTML = {"", "text/html", "application/xhtml+xml"}


def _location(response: Response) -> str:
    """Return a redirect's target, percent-encoding the bytes that the HTTP library has read as Latin-1."""
    return quote(response.headers["Location"].strip(), safe=punctuation, encoding="latin-1")


def _joined(base: str, link: str) -> str:
    try:
        return urljoin(base, link.strip())
    except ValueError:
        raise Unusable("invalid_url") from None


def _parse_robots(body: bytes, agent: str) -> Protego:
    """Parse robots.txt, taking a group for ours only if its product token is exactly `agent`.

    Protego alone would apply a group for `conv`, and miss one for `conv-assets/1.0`.
    """

    def renamed(line: re.Match[str]) -> str:
        return f"User-agent: {line[1] if line[1].lower() in ('*', agent.lower()) else '0'}"

    text = "\n".join(body.decode("utf-8-sig", errors="replace").splitlines())
    return Protego.parse(re.sub(r"(?im)^[ \t]*user-agent[ \t]*:[ \t]*(\*|[\w-]+).*", renamed, text))


class Crawler:
    """One crawl.

    Attributes:
        earlier: The last crawl's replies by URL. They are revalidated instead of being fetched again.
        replies: This crawl's replies by URL, for the next one.
    """

    def __init__(self, settings: CrawlSettings, earlier: Mapping[str, Page]) -> None:
        self.settings = settings
        self.earlier = earlier
        self.replies: dict[str, Page] = {}
        self._network = Network(settings)
        self._agent = settings.user_agent.replace("/", " ").split()[0]
        self._stop = threading.Event()
        # Parsing holds the interpreter lock, so several pages at once would only take more memory.
        self._parsing = threading.Lock()
        self._results: dict[tuple[str, str], Future[Any]] = {}
        self._hosts: dict[str, Host] = {}

    def crawl(self, urls: Sequence[str]) -> dict[str, Page]:
        """Return the page at the end of each URL's redirects. A host's URLs are fetched in the order given."""
        pages: dict[str, Future[Page]] = {url: Future() for url in urls}
        queues: dict[str, deque[str]] = defaultdict(deque)
        for url in pages:
            queues[urlsplit(url).netloc].append(url)

        def drain(queue: deque[str]) -> None:
            for url in _taken(queue):
                _settle(pages[url], self._follow, url)

        with ThreadPoolExecutor(self.settings.connections) as pool:
            try:
                for queue in sorted(queues.values(), key=len, reverse=True):
                    for _ in range(min(len(queue), self.settings.connections_per_host)):
                        pool.submit(drain, queue)
                return {url: pages[url].result() for url in tracked(pages, len(pages), "Landing pages")}
            except BaseException:
                self._stop.set()
                raise

    def _once(self, function: Callable[[str], T], url: str) -> T:
        """Call `function(url)` once per crawl. Other threads that ask for it wait for the same result or exception."""
        fresh: Future[T] = Future()
        shared = self._results.setdefault((function.__name__, url), fresh)
        if shared is fresh:
            _settle(fresh, function, url)
        return shared.result()

    def _host(self, url: str) -> Host:
        return self._hosts.setdefault(urlsplit(url).netloc, Host(self.settings, self._stop))

    def _follow(self, start: str) -> Page:
        """Follow a URL's redirects and refreshes. A failure gives a page with its status."""
        url = start
        seen = set()
        cookies = None
        trackers = self.settings.tracker_hosts
        try:
            for _ in range(_MAX_HOPS + 1):
                seen.add(url)
                page = self._once(self._fetch, url) if cookies is None else self._fetch(url, cookies)
                link = _joined(url, page.moved_to)
                current = page_url(url, trackers)
                url = page_url(link, trackers)
                if url == current and (page.status == OK or not page.moved_to):
                    return replace(page, url=current)
                if cookies is None and url in seen:
                    # The site insists on a cookie or a parameter: go on as a browser would.
                    cookies = RequestsCookieJar()
                if cookies is not None:
                    url = destination(link, trackers)
        except Unusable as fault:
            return Page(fault.status, url)
        return Page("too_many_redirects", start)

    def _fetch(self, url: str, cookies: RequestsCookieJar | None = None) -> Page:
        """Fetch or revalidate one address, if robots.txt allows it."""
        if not self._once(self._robots, urljoin(url, "/robots.txt")).can_fetch(url, self._agent):
            raise Unusable("robots_disallowed")
        earlier = self.earlier.get(url, Page(""))
        conditions = {"If-None-Match": earlier.etag, "If-Modified-Since": earlier.modified}
        conditions = {name: " ".join(value.split()) for name, value in conditions.items() if value}
        response, body = self._request(url, conditions, self._html_body, cookies)
        if response.is_redirect:
            return Page("moved", url, moved_to=_location(response))
        if response.status_code == 304 and conditions:
            page = earlier
        elif response.status_code >= 300 or response.status_code in _NOT_THE_PAGE:
            raise Unusable(f"http_{response.status_code}")
        else:
            headers = response.headers
            with self._parsing:
                page = read_html(body, headers.get("Content-Type"), headers.get("Refresh", ""))
            page = replace(
                page, url=url, etag=headers.get("ETag", ""), modified=headers.get("Last-Modified", "")
            )
        self.replies[url] = page
        return page

    def _html_body(self, response: Response) -> bytes:
        media_type = re.split("[,;]", response.headers.get("Content-Type", ""))[0]
        if media_type.strip().lower() not in _HTML:
            raise Unusable("not_html")
        body = read_body(response, self.settings.max_page_bytes)
        if len(body) > self.settings.max_page_bytes:
            raise Unusable("too_large")
        return body

    def _robots(self, url: str) -> Protego:
        """Fetch a robots.txt. By RFC 9309, a missing one allows everything, and an unavailable one nothing."""
        host = self._host(url)
        for _ in range(_MAX_HOPS):
            try:
                response, body = self._request(url, {}, lambda reply: read_body(reply, _ROBOTS_BYTES))
                if not response.is_redirect:
                    break
                url = destination(_joined(url, _location(response)), self.settings.tracker_hosts)
            except Unusable as fault:
                if fault.status in ("private_address", "unreachable", "tls_error", "postponed"):
                    raise
                raise Unusable("robots_unavailable") from None
        if response.status_code >= 500 or response.status_code == 429:
            raise Unusable("robots_unavailable")
        if len(body) > _ROBOTS_BYTES:
            body = body.rpartition(b"\n")[0]
        rules = _parse_robots(body, self._agent)
        host.crawl_delay = max(host.crawl_delay, rules.crawl_delay(self._agent) or 0)
        return rules

    def _request(
        self,
        url: str,
        headers: Mapping[str, str],
        read: Callable[[Response], bytes],
        cookies: RequestsCookieJar | None = None,
    ) -> tuple[Response, bytes]:
        """Send a request, retrying transient faults. Return the last response, and its body if it succeeded."""
        host = self._host(url)
        tries = 0
        while True:
            is_last_try = tries == self.settings.retries
            try:
                with host.turn(), self._network.get(url, headers, cookies) as response:
                    body = read(response) if response.status_code < 300 else b""
                    is_transient = response.status_code in _TRANSIENT_STATUSES
                    if is_transient and not host.pause(retry_after(response.headers.get("Retry-After", ""))):
                        return response, body
                if is_last_try or not is_transient:
                    host.record(answered=response.status_code not in (429, 503))
                    return response, body
            except Unusable as fault:
                if fault.status in ("timeout", "unreachable"):
                    host.record(answered=False)
                if is_last_try or fault.status != "broken_reply":
                    raise
            self._stop.wait(_BACKOFF_SECONDS * 2**tries)
            tries += 1


def _taken(queue: deque[str]) -> Iterator[str]:
    """Pop URLs from a queue until it is empty. Other threads may pop from it too."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _settle(future: Future[T], function: Callable[[str], T], url: str) -> None:
    """Store the result or the exception of `function(url)` in the future."""
    try:
        future.set_result(function(url))
    except Exception as error:
        future.set_exception(error)
