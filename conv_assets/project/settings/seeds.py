"""The settings for attributing conversions and drawing seed sets."""

from typing import Literal

from pydantic import Field

from conv_assets.project.settings.section import Section

_LONGEST_DAYS = 182


class SeedSettings(Section):
    """The table `[seeds]`. A column of the same name in `campaigns` overrides a key for one campaign."""

    horizon_days: int = Field(default=28, ge=1, le=365)
    repeat: bool = False
    examples: Literal["cutoff_days", "first_exposure"] = "cutoff_days"
    window_days: int = Field(default=90, ge=1)
    post_click_days: float = Field(default=30, ge=0)
    post_view_days: float = Field(default=7, ge=0)
    waiting_days: float | None = Field(default=None, ge=0)
    max_negatives: int = Field(default=30_000, ge=10)
    max_positives: int | None = Field(default=None, ge=0)
    share_data: bool = True

    @property
    def window_is_set(self) -> bool:
        """Whether the user has set `window_days`."""
        return "window_days" in self.model_fields_set

    @property
    def training_days(self) -> int:
        """How many days before the as-of day the cut-off days may lie."""
        return self.window_days if self.window_is_set else max(_LONGEST_DAYS, 2 * self.horizon_days + 7)
