"""The last step of every run."""

import dagster as dg

from conv_assets.defs import metadata
from conv_assets.defs.building import asset
from conv_assets.defs.resources import OpenProject
from conv_assets.publishing import publish


@asset(group_name="results", deps=["report", "audience"])
def published_output(project: OpenProject) -> dg.MaterializeResult:
    """The `output/` folder: audiences, tables and the report, replaced together or not at all."""
    return dg.MaterializeResult(metadata=metadata.facts(publish(project)))
