"""conv-assets as a Dagster project of its own: what `conv-assets ui`, `dagster dev` and `dg dev` load."""

import dagster as dg

from conv_assets.defs import ConvAssetsResource, build_defs

defs = dg.Definitions.merge(
    build_defs(ConvAssetsResource(owns_instance=True)),
    # For the runs that the lineage page starts. The jobs have this executor anyway.
    dg.Definitions(executor=dg.in_process_executor),
)
