"""Builds the `holdout` asset: everyone who is kept from all campaigns, as an exclusion list."""

from collections.abc import Iterator

import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.audiences.facts import HoldoutFacts
from conv_assets.audiences.files import HOLDOUT, write_aliases, write_lists
from conv_assets.audiences.incrementality import record
from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.selection.population import require_current_profiles
from conv_assets.audiences.sides import Sides
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.people.contacts import build_contacts
from conv_assets.project import StageScope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.inputs import Table
from conv_assets.project.store import Artifact, Folder
from conv_assets.roster import Roster

NAME = "holdout"


def known_users(profiles: Profiles, users: Artifact, people: People) -> Iterator[pd.Series]:
    """Yield, in batches, the id of every person who has a profile or a row of `users`. An id may come twice.

    Those without a profile are in no audience, but a platform may find them by itself.
    """
    for shard in range(profiles.shards):
        yield profiles.users(shard)["user_id"]
    for rows in users.folder.read_batches(tables.ROWS, ["user_id"]):
        yield people.person_ids(rows["user_id"].to_pandas())


def build_holdout(
    scope: StageScope, profiles: Profiles, users: Table, people: People, roster: Roster
) -> Artifact:
    """Return the list of the users whom `holdout_share` keeps from all campaigns, without those who have said no.

    It has an exclusion file in each upload format that an active campaign uses. Without a share, it has no files.
    """
    sides = Sides.read(scope)
    share = scope.settings.audience.holdout_share

    def write(folder: Folder) -> HoldoutFacts:
        if not share:
            return HoldoutFacts(as_of=roster.as_of, rows=0, holdout_share=share)
        require_current_profiles(profiles, roster)
        refusals = Refusals.read(scope)
        user_ids = pd.concat(
            ids[sides.is_held_out(ids, share)] for ids in known_users(profiles, users.artifact, people)
        )
        user_ids = user_ids[~refusals.cover(user_ids)].drop_duplicates().sort_values(ignore_index=True)
        user_ids = user_ids.rename("user_id")
        write_lists(folder, NAME, {HOLDOUT: user_ids.to_frame()})

        formats = {
            name for campaign in roster.active for name in audience_settings(scope, campaign).destinations
        }
        contacts = build_contacts(scope) if uploads.by_contact(formats) else None
        identifiers = uploads.Identifiers.read(contacts, people, user_ids)
        write_aliases(folder, identifiers.aliases, user_ids)
        written, _ = uploads.write_uploads(
            UploadFiles(folder, NAME, "holdout"),
            scope.settings.audience.overridden({"destinations": list(formats)}),
            user_ids,
            identifiers,
            is_barred=refusals.cover(identifiers.sharing["user_id"]),
        )
        return HoldoutFacts(as_of=roster.as_of, rows=len(user_ids), holdout_share=share, exclusions=written)

    format_versions = list(map(code_version, uploads.MODULES.values()))
    return scope.build(write, params=[format_versions, sides.version(record.HOLDOUT)])
