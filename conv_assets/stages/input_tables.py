"""The stages that read the input files into clean tables. `opt_outs` has a file of its own."""

from conv_assets.ingest.build import read_table
from conv_assets.people import contacts
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.project.tables.facts import AdEventFacts, LogFacts, TableFacts, UserFacts

_SETTINGS = ["ingest", "features.taxonomy"]


@stage(group="input", settings=_SETTINGS, reads_files=True, keyed_by_content=True, facts=UserFacts)
def users(scope: StageScope) -> Artifact:
    """One row per user with demographics, or with contact data for export. Optional."""
    return read_table(scope, "users")


@stage(group="input", settings=_SETTINGS, reads_files=True, keyed_by_content=True, facts=TableFacts)
def identities(scope: StageScope) -> Artifact:
    """One row per pair of ids that belong to one person. Optional."""
    return read_table(scope, "identities")


@stage(
    group="input", settings=_SETTINGS, reads_files=True, keyed_by_content=True, facts=TableFacts, kept=True
)
def campaigns(scope: StageScope) -> Artifact:
    """One row per campaign that has a name, a goal, a bid or settings of its own."""
    return read_table(scope, "campaigns")


@stage(
    group="input",
    settings=_SETTINGS,
    reads_files=True,
    keyed_by_content=True,
    facts=LogFacts,
    in_backfill=False,
)
def activity(scope: StageScope) -> Artifact:
    """One row per thing a user did: page views, searches, purchases. Clean, typed and without repeats."""
    return read_table(scope, "activity")


@stage(
    group="input",
    settings=[*_SETTINGS, "seeds", "audience.phone_region"],
    reads_files=True,
    keyed_by_content=True,
    facts=AdEventFacts,
    working=[contacts.NAME],
)
def ad_events(
    scope: StageScope, activity: Log, campaigns: Table, users: Table, identities: Table
) -> Artifact:
    """One row per view, click, conversion or holdout, with its campaign. Goals add conversions from activity."""
    return read_table(scope, "ad_events")


@stage(group="input", settings=_SETTINGS, reads_files=True, keyed_by_content=True, facts=TableFacts)
def creatives(scope: StageScope, campaigns: Table) -> Artifact:
    """One row per campaign and creative, with its text and landing URL."""
    return read_table(scope, "creatives")


TABLE_STAGES = {table.name: table for table in (users, identities, campaigns, activity, ad_events, creatives)}
