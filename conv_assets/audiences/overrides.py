"""Each campaign's audience settings."""

from conv_assets.basics.errors import InputError
from conv_assets.project import Scope
from conv_assets.roster import Campaign
from conv_assets.settings.audience import SIZES, AudienceSettings

_PREFIX = "audience_"


def audience_settings(scope: Scope, campaign: Campaign) -> AudienceSettings:
    """A campaign that states any size sets aside all the sizes in `settings.toml`."""
    section = scope.settings.audience
    if any(_PREFIX + size in campaign.columns for size in SIZES):
        section = section.model_copy(update=dict.fromkeys(SIZES))
    settings = campaign.settings(section, prefix=_PREFIX)
    if settings.phone_region != section.phone_region:
        raise InputError(f"campaigns: {_PREFIX}phone_region is the same for all. Set it in settings.toml.")
    return settings.model_copy(update={"xandr_segment": settings.xandr_segment.format(key=campaign.key)})


def check_overrides(scope: Scope, campaigns: list[Campaign]) -> None:
    """Raise on a bad cell or a shared Xandr segment."""
    owners: dict[str, str] = {}
    for campaign in campaigns:
        settings = audience_settings(scope, campaign)
        segment = settings.xandr_segment
        if "xandr" in settings.destinations and owners.setdefault(segment, campaign.id) != campaign.id:
            raise InputError(
                f"Campaigns {owners[segment]!r} and {campaign.id!r} share the Xandr segment {segment}, so "
                f"each would remove the other's users. Give each its own {_PREFIX}xandr_segment in campaigns."
            )
