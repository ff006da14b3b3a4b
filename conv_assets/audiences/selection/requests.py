"""What the selection of users is given: the inputs that all campaigns share, and a request for each audience."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conv_assets.audiences.overrides import is_sized
from conv_assets.audiences.sides import Sides
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.settings.audience import DEFAULT_SHARE, AudienceSettings
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, Roster
from conv_assets.targeting.filters import Filter


@dataclass(frozen=True)
class AudienceInputs:
    """The assets that every campaign's audience is built from, and the draws that decide the control groups."""

    roster: Roster
    profiles: Profiles
    people: People
    users: Table
    opt_outs: Table
    evaluations: PerCampaign
    sides: Sides


@dataclass(frozen=True)
class AudienceRequest:
    """One audience to build.

    Attributes:
        campaign: The campaign that it is for.
        settings: `[audience]`, with the campaign's overrides.
        seeds: `[seeds]`, with the campaign's overrides.
        filter: Its `audience_only` and `cool_off_days`.
        evaluation: The campaign's evaluation, which names the served model.
        previous: The audience that was published for the latest earlier as-of day.
        last_week: The earlier audience whose outcome is measured. Daily refreshes come between it and `previous`.
        trained_as_of: See `AudienceFacts`.
        published_since: The audiences published after `previous`: for this same day, or in runs that were rolled back.
        leak_ceiling: The most members that the budget may pay for, if the campaign's list is going to be withheld.
    """

    campaign: Campaign
    settings: AudienceSettings
    seeds: SeedSettings
    filter: Filter
    evaluation: Artifact
    previous: Artifact | None = None
    last_week: Artifact | None = None
    trained_as_of: int | None = None
    published_since: Sequence[Artifact] = ()
    leak_ceiling: int | None = None

    def max_size(self, eligible: int) -> int:
        """Return the most members that `share`, `count` and a leak allow, given the number of eligible users."""
        share = self.settings.share or (
            1 if is_sized(self.settings) or self.settings.budget else DEFAULT_SHARE
        )
        size = min(max(round(share * eligible), 1), self.settings.count or eligible, eligible)
        return size if self.leak_ceiling is None else min(size, self.leak_ceiling)

    def is_above_maximum(self, scores: np.ndarray) -> np.ndarray:
        """Return whether `max_probability` leaves out the users with these scores from the served model."""
        return scores > (self.settings.max_probability or np.inf)

    @property
    def has_costs(self) -> bool:
        """Whether the campaign has both settings that an expected profit needs."""
        return bool(self.settings.cost_per_user and self.settings.margin)
