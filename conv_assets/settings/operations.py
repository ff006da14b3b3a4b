"""Where the work runs and how its results are published."""

from pydantic import Field

from conv_assets.settings.section import Section


class ComputeSettings(Section):
    """`[compute]`"""

    threads: int | None = Field(default=None, ge=1)
    query_memory_mb: int = Field(default=1000, ge=200)
