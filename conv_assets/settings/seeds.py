"""How conversions are attributed and seed sets drawn."""

from pydantic import Field

from conv_assets.settings.section import Section


class SeedSettings(Section):
    """`[seeds]`. A column of the same name in `campaigns` overrides a key for one campaign."""

    horizon_days: int = Field(default=28, ge=1, le=365)
    repeat: bool = False
    window_days: int = Field(default=90, ge=1)
    post_click_days: float = Field(default=30, ge=0)
    post_view_days: float = Field(default=7, ge=0)
    waiting_days: float | None = Field(default=None, ge=0)
    max_negatives: int = Field(default=30_000, ge=10)
    max_positives: int | None = Field(default=None, ge=0)
    share_data: bool = True
