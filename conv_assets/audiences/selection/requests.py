"""What is asked of each audience."""

from dataclasses import dataclass

from conv_assets.audiences.overrides import is_sized
from conv_assets.audiences.selection.only import Only
from conv_assets.project.settings.audience import DEFAULT_SHARE, AudienceSettings
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign


@dataclass(frozen=True)
class AudienceRequest:
    """One audience to build."""

    campaign: Campaign
    settings: AudienceSettings
    seeds: SeedSettings
    only: Only
    evaluation: Artifact
    previous: Artifact | None
    """The audience published for the latest earlier as-of day."""
    since: list[Artifact]
    """Those published after it: for this same week, or in runs that were rolled back."""

    def size(self, eligible: int) -> int:
        """The most members that the share and the count allow."""
        share = self.settings.share or (1 if is_sized(self.settings) else DEFAULT_SHARE)
        return min(max(round(share * eligible), 1), self.settings.count or eligible, eligible)

    @property
    def has_costs(self) -> bool:
        return bool(self.settings.cost_per_user and self.settings.margin)
