"""The settings for user profiles and campaign vectors."""

import re
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from conv_assets.project.settings.section import Section


class FeatureSettings(Section):
    """The table `[features]`."""

    profile_days: int | None = Field(default=None, ge=1, le=36_500)
    history_days: int = Field(default=365, ge=1, le=36_500)
    max_features: int = Field(default=70_000, ge=1)
    min_users: int = Field(default=3, ge=1)
    blocked_terms: tuple[str, ...] = ()
    own_domains: tuple[str, ...] = ()
    lasting_columns: tuple[str, ...] = ()
    taxonomy: str | None = None
    creative_weighting: Literal["equal", "shared"] = "shared"

    @field_validator("blocked_terms")
    @classmethod
    def _one_term_each(cls, terms: tuple[str, ...]) -> tuple[str, ...]:
        for term in terms:
            if not any(map(str.isalnum, term)) or re.search(r"[,;\n]|\*.", term.strip()):
                raise ValueError(f'{term!r} is not one word or phrase. Write ["debt relief", "pregnan*"]')
        return tuple(sorted({term.strip() for term in terms}))

    @field_validator("own_domains")
    @classmethod
    def _bare_domains(cls, domains: tuple[str, ...]) -> tuple[str, ...]:
        hosts = set()
        for domain in map(str.strip, domains):
            url = urlsplit(domain if "//" in domain else f"//{domain}")
            host = (url.hostname or "").lstrip("*").strip(".").removeprefix("www.")
            if not re.fullmatch(r"[^\s,;*]+", host) or url.path.strip("/*"):
                raise ValueError(f'{domain!r} is not a domain. Write ["shop.example", "brand.example"]')
            hosts.add(host)
        return tuple(sorted(hosts))
