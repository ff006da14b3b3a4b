"""The stage that builds `people`."""

from conv_assets.people import contacts, links
from conv_assets.people.directory import PeopleFacts
from conv_assets.people.stage import build_people
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="features",
    settings=["audience.phone_region"],
    facts=PeopleFacts,
    working=[links.NAME, contacts.NAME],
    in_backfill=False,
    kept=True,
)
def people(
    scope: StageScope,
    activity: Log,
    ad_events: Log,
    users: Table,
    identities: Table,
    campaign_roster: Roster,
    is_replay: bool = False,
) -> Artifact:
    """One row per cookie, device or further id, with the id under which its person is listed.

    Links that are dated on or after the as-of day wait, as events do. Undated links join profiles on the as-of day.

    A backtest sets `is_replay`, since its as-of day lies in the past. Every link then decides who converted, and only
    those dated before that day join profiles.
    """
    return build_people(scope, is_replay)
