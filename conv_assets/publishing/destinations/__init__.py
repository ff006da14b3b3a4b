"""Delivery of the run in service to ad platforms and databases. Nothing is sent until a destination is configured.

`deliver`, `preview` and `outstanding` are the entry points. The other names are for writing a destination of your own.
"""

from conv_assets.publishing.destinations.base import (
    DeliveryOutcome,
    DeliveryTask,
    Destination,
    DestinationSettings,
    PublishedFile,
    State,
    TransientError,
    summary,
)
from conv_assets.publishing.destinations.rounds import deliver, outstanding, preview

__all__ = [
    "DeliveryOutcome",
    "DeliveryTask",
    "Destination",
    "DestinationSettings",
    "PublishedFile",
    "State",
    "TransientError",
    "deliver",
    "outstanding",
    "preview",
    "summary",
]
