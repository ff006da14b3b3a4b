"""The groups that a selected user may join. `sides` has the draws that decide which."""

from conv_assets.project.settings.audience import AudienceSettings

MEMBER, CONTROL, HELD_OUT = range(3)
"""A selected user is listed, kept from this campaign, or kept from all campaigns."""
CODES = {"audience": MEMBER, "control": CONTROL, "holdout": HELD_OUT}
"""The groups, by the names that `files.GROUPS` and the published tables use."""


def member_share(settings: AudienceSettings) -> float:
    """Return the probability that a selected user is in neither the holdout nor the control group."""
    return (1 - settings.holdout_share) * (1 - settings.control_share)
