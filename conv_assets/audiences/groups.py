"""The random draws that keep users from ads. They rest on ids alone, so a user stays on one side every week."""

import numpy as np
from numpy.typing import ArrayLike

from conv_assets.basics.keys import uniform
from conv_assets.settings.audience import AudienceSettings

MEMBER, CONTROL, HELD_OUT = range(3)
"""What becomes of a user who is chosen for a campaign, in the order of `files.GROUPS`."""


def holdout_draws(user_ids: ArrayLike) -> np.ndarray:
    """A user is kept from all campaigns if this is below `holdout_share`."""
    return uniform(user_ids, "holdout")


def control_draws(user_ids: ArrayLike, campaign_id: str) -> np.ndarray:
    """A user is kept from this campaign if this is below its `control_share`."""
    return uniform(user_ids, f"control {campaign_id}")


def is_held_out(user_ids: ArrayLike, share: float) -> np.ndarray:
    return holdout_draws(user_ids) < share


def member_share(settings: AudienceSettings) -> float:
    """The chance that a chosen user escapes both draws."""
    return (1 - settings.holdout_share) * (1 - settings.control_share)
