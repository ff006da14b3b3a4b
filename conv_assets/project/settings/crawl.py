"""The settings for fetching landing pages."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from conv_assets import __version__
from conv_assets.project.settings.section import Section


def _host_name(given: str) -> str:
    """Return the host name alone, even if a whole URL was pasted."""
    name = urlsplit(given.strip() if "//" in given else f"//{given.strip()}").hostname
    if not name or "*" in name or " " in name:
        raise ValueError(f"{given!r} is not a host name such as shop.example.com")
    return name.rstrip(".").encode("idna").decode()


def _host_name_or_range(given: str) -> str:
    try:
        return str(ipaddress.ip_network(given.strip(), strict=False))
    except ValueError:
        return _host_name(given)


class CrawlSettings(Section):
    """The table `[crawl]`."""

    allow_hosts: tuple[Annotated[str, AfterValidator(_host_name_or_range)], ...] = ()
    tracker_hosts: tuple[Annotated[str, AfterValidator(_host_name)], ...] = ()
    connections: int = Field(default=48, ge=1, le=256)
    connections_per_host: int = Field(default=2, ge=1, le=16)
    delay_seconds: float = Field(default=0, ge=0, le=3600)
    timeout_seconds: float = Field(default=15, gt=0, le=3600)
    host_wait_seconds: float = Field(default=300, ge=0, le=86_400)
    retries: int = Field(default=2, ge=0, le=10)
    max_page_mb: float = Field(default=8, gt=0)
    user_agent: str = Field(default=f"conv-assets/{__version__}", pattern=r"^[A-Za-z_-]+([/ ][ -~]*)?$")
    proxy: str | None = Field(default=None, pattern=r"^https?://\S+$")

    @property
    def max_page_bytes(self) -> int:
        """`max_page_mb` in bytes."""
        return int(self.max_page_mb * 1e6)
