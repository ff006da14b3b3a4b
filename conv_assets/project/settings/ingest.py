"""The settings for reading the input files and databases."""

from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from conv_assets.project.settings.section import Section

Table = Literal["activity", "ad_events", "creatives", "campaigns", "users", "identities", "opt_outs"]
ConsentRole = Literal["grants", "refuses", "ignore"]
Texts = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: tuple(map(str, given if isinstance(given, list | tuple) else [given]))),
]
"""A tuple of texts, which may be given as one value or as a list. Numbers, such as ids, become text."""


class Database(Section):
    """A database to read from or to publish to. `login_env` names the environment variable with its login."""

    model_config = ConfigDict(hide_input_in_errors=True)

    driver: Literal["postgres", "snowflake", "bigquery", "sqlite", "duckdb"]
    login_env: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")


class Reading(Section):
    """The options for parsing files. They are set for all files in `[ingest]`, or for one source."""

    encoding: str = "utf-8"
    quotes: bool = True
    time_zone: str = "UTC"
    time_unit: Literal["s", "ms", "us", "ns", "excel"] | None = None
    time_format: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    literal_ids: bool = False
    placeholder_ids: Texts = ()
    real_ids: Texts = ()
    events: dict[str, Literal["view", "click", "conversion", "holdout", "skip"]] = Field(default={})
    statuses: dict[str, Literal["paid", "unpaid"]] = Field(default={})

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding, such as 'cp1252' or 'shift_jis'") from None
        return name

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError(f"{name!r} is not a time zone, such as 'Europe/Paris'")
        return name


class Source(Reading):
    """One `[[ingest.sources]]`: a database's table or query, or files with other names or columns than ours."""

    files: str = ""
    database: Database | None = None
    from_table: str | None = None
    query: str | None = None
    late_days: int = Field(default=14, ge=0)
    max_gigabytes: float = Field(default=1000, gt=0, allow_inf_nan=False)
    header: Texts = ()
    table: Table | None = None
    preset: Literal["cm360", "ga4", "rudderstack", "segment", "shopify", "snowplow", "xandr"] | None = None
    tables: tuple[Table, ...] | None = None
    conversions: Texts = ()
    columns: dict[str, Texts] = Field(default={})
    only_mapped: bool = False
    constants: dict[str, Annotated[str, BeforeValidator(str)]] = Field(default={})
    only: dict[str, Texts] = Field(default={})
    unique_by: str | None = None

    @model_validator(mode="after")
    def _has_a_table(self) -> Self:
        if bool(self.files) == bool(self.database):
            raise ValueError("a source needs either files or a database")
        if bool(self.from_table) + bool(self.query) != bool(self.database):
            raise ValueError("a database needs either from_table or query, and these need a database")
        if not self.table and not self.preset:
            raise ValueError("a source needs a table or a preset")
        if not self.preset and (self.tables or self.conversions):
            raise ValueError("tables and conversions belong to a preset; use table and events")
        return self


class IngestSettings(Reading):
    """The table `[ingest]`."""

    sources: tuple[Source, ...] = ()
    consent: dict[str, ConsentRole] = Field(default={})
    campaign_notes: Texts = ()
    max_bad_share: float = Field(default=0.05, ge=0, le=1)
    max_anonymous_share: float = Field(default=0.9, ge=0, le=1)
    max_weekly_events_per_user: int = Field(default=100_000, ge=1)
