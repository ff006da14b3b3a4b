"""What one copy of conv-assets calls its things, so that several copies and their host do not clash."""

import re
from dataclasses import dataclass

import dagster as dg

from conv_assets.project.basics.errors import InputError

PUBLISHED, WITHDRAWN, DELIVERED = "published_output", "withdrawn_opt_outs", "delivered_audience"
"""The assets that are no stages, since they change the world outside the store."""


@dataclass(frozen=True)
class Names:
    prefix: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if odd := [word for word in self.prefix if not re.fullmatch(r"[A-Za-z0-9_]+", word)]:
            raise InputError(f"key_prefix: {odd[0]!r} must consist of letters, digits and underscores.")

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def step(self, asset: str) -> str:
        """The asset's name in a run's config and log."""
        return "__".join([*self.prefix, asset])

    def of(self, thing: str) -> str:
        """The name of a job, schedule, sensor, group or resource."""
        return "_".join([*self.prefix, thing])

    @property
    def resource(self) -> str:
        return self.of("conv_assets")

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.of("campaign"))
