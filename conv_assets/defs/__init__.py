"""Dagster. `build_defs` turns the declared stages into assets, and adds the checks, jobs, schedule and sensors."""

from conv_assets.defs.build import build_defs
from conv_assets.defs.component import ConvAssetsComponent
from conv_assets.defs.resource import ConvAssetsResource

__all__ = ["ConvAssetsComponent", "ConvAssetsResource", "build_defs"]
