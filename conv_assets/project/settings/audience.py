"""The settings for ranking, sizing, sharing and exporting audiences."""

import re
from decimal import Decimal
from typing import Literal

from pydantic import Field, field_validator

from conv_assets.project.settings.section import Section
from conv_assets.project.settings.traits import MAX_DAYS

Destination = Literal["google", "meta", "xandr"]
"""The names of the upload formats. Each has a module of its name in `audiences/uploads/`."""
ObjectiveName = Literal["conversions", "value", "uplift"]
"""The names of the objectives. Each has a module of its name in `audiences/objectives/`."""
DEFAULT_SHARE = 0.05
"""The share of the eligible users that an audience takes if neither a budget nor any of `SIZES` is set."""
SIZES = ("share", "count", "min_probability", "most_profitable")
"""The keys that set an audience's size."""
SAME_FOR_ALL = (
    "budget",
    "max_per_user",
    "holdout_share",
    "phone_region",
    "xandr_holdout_segment",
    "xandr_member_id",
    "xandr_external_ids",
)
"""The keys that a campaign cannot override."""
_SEGMENT = r"^([A-Za-z0-9_.-]|\{key\})+$"


class AudienceSettings(Section):
    """The table `[audience]`. A column `audience_KEY` in `campaigns` overrides a key for one campaign."""

    share: float | None = Field(default=None, gt=0, le=1)
    count: int | None = Field(default=None, ge=1)
    min_probability: float | None = Field(default=None, ge=0, le=1)
    max_probability: float | None = Field(default=None, gt=0, le=1)
    most_profitable: bool = False
    objective: ObjectiveName = "conversions"
    only: str | None = None
    cool_off_days: int = Field(default=0, ge=0, le=MAX_DAYS)
    max_per_user: int | None = Field(default=None, ge=1)
    budget: float | None = Field(default=None, gt=0)
    cost_per_user: float | None = Field(default=None, gt=0)
    margin: float | None = Field(default=None, gt=0, le=1)
    conversion_value: float | None = Field(default=None, gt=0)
    control_share: float = Field(default=0, ge=0, le=0.9)
    holdout_share: float = Field(default=0, ge=0, le=0.9)
    destinations: tuple[Destination, ...] = ()
    phone_region: str | None = None
    xandr_segment: str = Field(default="{key}", pattern=_SEGMENT)
    xandr_control_segment: str = Field(default="{key}-control", pattern=_SEGMENT)
    xandr_holdout_segment: str = Field(default="all-holdout", pattern=r"^[A-Za-z0-9_.-]+$")
    xandr_days: int = Field(default=14, ge=1, le=180)
    xandr_member_id: int | None = Field(default=None, ge=1)
    xandr_external_ids: bool = False
    max_daily_events: int = Field(default=2000, ge=1)
    max_volume_ratio: float = Field(default=10, ge=1)
    explain_min_users: int = Field(default=20, ge=1)
    allow_leak: bool = False

    @field_validator(
        "share",
        "min_probability",
        "max_probability",
        "control_share",
        "holdout_share",
        "margin",
        mode="before",
    )
    @classmethod
    def _parse_percentage(cls, given: object) -> object:
        percent = re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", str(given))
        return float(Decimal(percent[1]) / 100) if percent else given

    @field_validator("budget", "cost_per_user", "conversion_value", mode="before")
    @classmethod
    def _parse_money(cls, given: object) -> object:
        """Accept `$0.05` or `0,05 €`. `€1,234` could be either of two numbers, and stays an error."""
        if not isinstance(given, str):
            return given
        return re.sub(r"^(0(?=,)|\d+(?=,\d\d?$)),", r"\1.", re.sub(r"[\s$€£¥]", "", given))

    @field_validator("objective", mode="before")
    @classmethod
    def _ignore_case(cls, given: object) -> object:
        return given.strip().lower() if isinstance(given, str) else given

    @field_validator("destinations", mode="before")
    @classmethod
    def _parse_names(cls, given: object) -> object:
        """Accept a list, or a cell such as `google; meta` or `none`."""
        names = re.findall(r"[^\s,;|\[\]'\"]+", given) if isinstance(given, str) else given
        if not isinstance(names, list | tuple):
            return given
        return sorted({str(name).strip().lower() for name in names} - {"none"})

    @field_validator("xandr_segment", "xandr_control_segment", "xandr_holdout_segment", mode="before")
    @classmethod
    def _segment_id(cls, given: object) -> str:
        """Turn `12.0` back into `12`. Many tools write that for a numeric column with blanks."""
        return re.sub(r"^(\d+)\.0$", r"\1", str(given).strip())

    @field_validator("phone_region")
    @classmethod
    def _known_region(cls, region: str | None) -> str | None:
        import phonenumbers

        if region is not None and region.upper() not in phonenumbers.SUPPORTED_REGIONS:
            raise ValueError(f'{region!r} is not a two-letter country code such as "US" or "GB"')
        return region and region.upper()
