"""Keeping ad platforms and databases equal to the run in service. Nothing is sent until one is configured."""

from conv_assets.publishing.destinations.base import Outcome, summary
from conv_assets.publishing.destinations.rounds import deliver, outstanding, preview

__all__ = ["Outcome", "deliver", "outstanding", "preview", "summary"]
