"""The `holdout` asset: everyone who is kept from all campaigns, as an exclusion list."""

from collections.abc import Iterator

import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.audiences.facts import HoldoutFacts
from conv_assets.audiences.files import HOLDOUT, write_aliases, write_lists
from conv_assets.audiences.incrementality import record
from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.selection.population import current_profiles
from conv_assets.audiences.sides import Sides
from conv_assets.audiences.uploads.base import Place
from conv_assets.people import People, contacts
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.store import Artifact, Folder
from conv_assets.roster import read_roster

NAME = "holdout"


def known_users(scope: Scope) -> Iterator[pd.Series]:
    """Yield every person's id, some at a time and perhaps twice.

    Those without a profile are in no audience, but a platform may find them by itself.
    """
    profiles, people = current_profiles(scope), People.open(scope)
    for shard in range(profiles.shards):
        yield profiles.users(shard)["user_id"]
    for rows in scope.store.get("users").folder.read_batches(tables.ROWS, ["user_id"]):
        yield people.person_ids(rows["user_id"].to_pandas())


def _write(scope: Scope, sides: Sides, folder: Folder) -> HoldoutFacts:
    roster, settings = read_roster(scope), scope.settings.audience
    facts = HoldoutFacts(as_of=roster.as_of, rows=0, holdout_share=settings.holdout_share)
    if not settings.holdout_share:
        return facts
    held = pd.concat(ids[sides.is_held_out(ids, settings.holdout_share)] for ids in known_users(scope))
    refusals = Refusals.read(scope)
    held = held[~refusals.cover(held)].drop_duplicates().sort_values(ignore_index=True).rename("user_id")
    write_lists(folder, NAME, {HOLDOUT: held.to_frame()})
    formats = {name for each in roster.active for name in audience_settings(scope, each).destinations}
    table = contacts.build_contacts(scope) if uploads.by_contact(formats) else None
    reach = uploads.Reach.read(table, People.open(scope), held)
    write_aliases(folder, reach.aliases, held)
    settings, place = settings.overridden({"destinations": list(formats)}), Place(folder, NAME, "holdout")
    written, _ = uploads.write_uploads(place, settings, held, reach, refusals.cover(reach.sharing["user_id"]))
    return facts.but(rows=len(held), exclusions=written)


def build_holdout(scope: StageScope) -> Artifact:
    """One row per user whom `holdout_share` keeps from all campaigns, and the files that exclude them on a platform."""
    sides, formats = Sides.read(scope), list(map(code_version, uploads.MODULES.values()))
    return scope.build(
        lambda folder: _write(scope, sides, folder), params=[formats, sides.version(record.HOLDOUT)]
    )
