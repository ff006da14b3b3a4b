"""`objective = "uplift"`: what the ad changes for each user, learned from those who were held back at random."""

from conv_assets.audiences.uplift.experiments import build_experiments
from conv_assets.audiences.uplift.model import Uplift, build_uplift_model

__all__ = ["Uplift", "build_experiments", "build_uplift_model"]
