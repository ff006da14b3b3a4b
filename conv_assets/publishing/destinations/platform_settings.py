"""The keys that every ad platform has in its table under `[destinations]`."""

import ipaddress
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from conv_assets.publishing.destinations.base import DestinationSettings


def _digits(typed: object) -> str:
    """An account's id as the platform shows it, `123-456-7890` or `act_123`, without the decoration."""
    digits = str(typed).strip().removeprefix("act_").replace("-", "").replace(" ", "")
    if not (digits.isascii() and digits.isdigit()):
        raise ValueError("an account's id is a number, such as 123-456-7890")
    return digits


def _private_line(url: str) -> str:
    parsed = urlsplit(url)
    with suppress(ValueError):
        if parsed.scheme == "https" or ipaddress.ip_address(parsed.hostname or "").is_loopback:
            return url.rstrip("/")
    raise ValueError("logins and contacts are sent there, so it must start with https://")


Account = Annotated[str, BeforeValidator(_digits)]
Endpoint = Annotated[str, AfterValidator(_private_line)]


class PlatformSettings(DestinationSettings):
    """The keys of every ad platform."""

    account: Account
    accounts: dict[str, Account] = Field(default_factory=dict)
    """Other accounts, by campaign id."""
    list_name: str = Field(default="conv-assets {key}", pattern=r"\{key\}")
