"""The names of one copy's assets, steps and jobs, prefixed so that several copies and their host do not clash."""

import re
from dataclasses import dataclass

import dagster as dg

from conv_assets.project.basics.errors import InputError

# These assets are not stages, because they change something outside the store.
PUBLISHED = "published_output"
WITHDRAWN = "withdrawn_opt_outs"
DELIVERED = "delivered_audience"
REFRESH_STEP = "refresh_audiences"
"""The one step of the job `refresh`."""


@dataclass(frozen=True)
class Names:
    """Applies the `key_prefix` of one copy of conv-assets to every kind of name."""

    prefix: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if invalid := [word for word in self.prefix if not re.fullmatch(r"[A-Za-z0-9_]+", word)]:
            raise InputError(f"key_prefix: {invalid[0]!r} must consist of letters, digits and underscores.")

    def key(self, asset: str) -> dg.AssetKey:
        """Return the asset's key."""
        return dg.AssetKey([*self.prefix, asset])

    def step(self, asset: str) -> str:
        """Return the asset's name in a run's config and log."""
        return "__".join([*self.prefix, asset])

    def of(self, name: str) -> str:
        """Return the name of a job, schedule, sensor, group or resource."""
        return "_".join([*self.prefix, name])

    @property
    def resource(self) -> str:
        """The key of the data folder's resource."""
        return self.of("conv_assets")

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        """The campaign partitions."""
        return dg.DynamicPartitionsDefinition(name=self.of("campaign"))
