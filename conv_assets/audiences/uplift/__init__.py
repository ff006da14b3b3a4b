"""`objective = "uplift"`: what the ad changes for each user, learned from those who were held back at random."""

from conv_assets.audiences.uplift.model import Uplift

__all__ = ["Uplift"]
