"""`build_defs` as a component, for projects that `dg` manages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import dagster as dg

from conv_assets.defs.build import AUTO, MONDAYS, build_defs


@dataclass
class ConvAssetsComponent(dg.Component, dg.Resolvable):
    """Audiences of the users most likely to convert on each campaign, from one conv-assets data folder.

    The attributes are the arguments of `conv_assets.defs.build_defs`. A relative `data` starts at the project's root.
    """

    data: str
    key_prefix: str = ""
    upstream: dict[str, str | list[str]] = field(default_factory=dict)
    schedule: str | None = MONDAYS
    refresh_schedule: str | None = AUTO
    automation_condition: Annotated[
        dg.AutomationCondition | None, dg.Resolver.default(model_field_type=str | None)
    ] = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Return the definitions for the data folder."""
        return build_defs(
            context.project_root / Path(self.data).expanduser(),
            key_prefix=self.key_prefix,
            upstream=self.upstream,
            schedule=self.schedule,
            refresh_schedule=self.refresh_schedule,
            automation_condition=self.automation_condition,
        )
