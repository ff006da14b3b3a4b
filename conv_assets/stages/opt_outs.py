"""The stage that builds `opt_outs`."""

from conv_assets.audiences.refusals.stored import RefusalFacts, build_opt_outs
from conv_assets.people import contacts, links
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact


@stage(
    group="input",
    settings=["ingest", "features.taxonomy", "audience.phone_region"],
    facts=RefusalFacts,
    reads_files=True,
    keyed_by_content=True,
    working=[contacts.NAME, links.NAME],
    kept=True,
)
def opt_outs(scope: StageScope, activity: Log, ad_events: Log, users: Table, identities: Table) -> Artifact:
    """One row per id kept from training and audiences: listed now or earlier, or linked to one that is."""
    return build_opt_outs(scope)
