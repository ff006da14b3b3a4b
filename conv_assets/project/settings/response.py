"""The settings for the click and conversion rate models."""

from pydantic import Field

from conv_assets.project.settings.section import Section


class ResponseSettings(Section):
    """The table `[response]`."""

    history_days: int = Field(default=56, ge=1)
    click_window_hours: float = Field(default=24, gt=0)
    negative_rate: float = Field(default=0.01, gt=0, le=1)
    min_daily_negatives: int = Field(default=10_000, ge=0)
    hash_bits: int = Field(default=24, ge=4, le=24)
    max_conjunctions: int = Field(default=10, ge=0)
    user_signals: bool = True
    ignore_fields: tuple[str, ...] = ()
    exploration: float = Field(default=0.5, ge=0)
