"""The groups that a chosen user may join. `sides` has the draws that decide."""

from conv_assets.project.settings.audience import AudienceSettings

MEMBER, CONTROL, HELD_OUT = range(3)
"""What becomes of a user who is chosen for a campaign, in the order of `files.GROUPS`."""


def member_share(settings: AudienceSettings) -> float:
    """The chance that a chosen user escapes both draws."""
    return (1 - settings.holdout_share) * (1 - settings.control_share)
