"""The settings for publishing, parallel work and the locations of files."""

from typing import Any

from pydantic import Field

from conv_assets.project.settings.section import Section


class PublishingSettings(Section):
    """The table `[publishing]`: how many runs are kept, and the limits of the guards."""

    keep_runs: int = Field(default=4, ge=1)
    keep_refreshes: int = Field(default=3, ge=1)
    keep_dagster_runs: int = Field(default=20, ge=1)
    max_feed_age_days: int = Field(default=3, ge=0)
    min_feed_share: float = Field(default=0.5, ge=0, le=1)
    max_auc_drop: float = Field(default=0.02, ge=0, le=1)
    max_model_age_days: int = Field(default=35, ge=0)


class ComputeSettings(Section):
    """The table `[compute]`: threads, memory and the optional Dask cluster."""

    threads: int | None = Field(default=None, ge=1)
    query_memory_mb: int = Field(default=1000, ge=200)
    dask_scheduler: str | None = Field(default=None, min_length=1)


class StorageSettings(Section):
    """The table `[storage]`. A location is an fsspec URL, or a path relative to the data folder."""

    input: str = Field(default="input", min_length=1)
    store: str = Field(default="store", min_length=1)
    output: str = Field(default="output", min_length=1)
    options: dict[str, Any] = Field(default={}, repr=False)
    lease_seconds: float = Field(default=120, ge=1)
