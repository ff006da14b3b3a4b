"""The settings under `[destinations]` that need no platform's client library."""

import ipaddress
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from conv_assets.project.settings.ingest import Database
from conv_assets.publishing.destinations.base import DestinationSettings


def _account_digits(given: object) -> str:
    """Return the digits of an account's id, which a platform may show as `123-456-7890` or `act_123`."""
    digits = str(given).strip().removeprefix("act_").replace("-", "").replace(" ", "")
    if not (digits.isascii() and digits.isdigit()):
        raise ValueError("an account's id is a number, such as 123-456-7890")
    return digits


def _secure_url(url: str) -> str:
    """Accept an HTTPS address, or any address of this machine."""
    parsed = urlsplit(url)
    with suppress(ValueError):
        if parsed.scheme == "https" or ipaddress.ip_address(parsed.hostname or "").is_loopback:
            return url.rstrip("/")
    raise ValueError("logins and contacts are sent there, so it must start with https://")


Account = Annotated[str, BeforeValidator(_account_digits)]
Endpoint = Annotated[str, AfterValidator(_secure_url)]


class PlatformSettings(DestinationSettings):
    """The keys that the table of every ad platform has."""

    account: Account
    accounts: dict[str, Account] = Field(default_factory=dict)
    """The accounts of the campaigns that do not use `account`, by campaign id."""
    list_name: str = Field(default="conv-assets {key}", pattern=r"\{key\}")


class DatabaseSettings(DestinationSettings, Database):
    """The table `[destinations.database]`."""

    db_schema: str | None = Field(default=None, alias="schema")
    table_prefix: str = "conv_assets_"
