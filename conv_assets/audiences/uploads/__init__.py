"""Writes a list of users in the formats that ad platforms take, so that it reaches nobody who must be left out.

To add a format, write a module here that defines `FORMAT`, and put its name in `settings.audience.Destination`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import get_args

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import AudienceFacts, ListFacts, Upload
from conv_assets.audiences.uploads.base import UploadFiles, UploadFormat
from conv_assets.people import People
from conv_assets.people.contacts import FORMS, contacts_of, read_sharing
from conv_assets.people.graph import MAX_HOLDERS
from conv_assets.project.basics.ids import is_in
from conv_assets.project.settings.audience import AudienceSettings, Destination
from conv_assets.project.store import Artifact

MODULES = {name: f"{__name__}.{name}" for name in get_args(Destination)}
FORMATS: dict[str, UploadFormat] = {name: import_module(module).FORMAT for name, module in MODULES.items()}
SHARED_CONTACT = "shared_with_left_out_user"


@dataclass(frozen=True)
class Identifiers:
    """The ways in which some people can be reached on a platform.

    Attributes:
        contacts: Their contacts, with their person's id in `user_id`. A person may have several rows.
        sharing: The same for everyone who holds a contact that another id holds too.
        aliases: `user_id, person_id` for each of their further ids.
    """

    contacts: pd.DataFrame
    sharing: pd.DataFrame
    aliases: pd.DataFrame

    @staticmethod
    def read(contacts: Artifact | None, people: People, user_ids: pd.Series) -> "Identifiers":
        """Look up these people. `contacts` is the artifact of `build_contacts`, or None if no format needs it."""
        return Identifiers(
            contacts_of(contacts, user_ids, people),
            read_sharing(contacts, people),
            people.aliases_of(user_ids),
        )


def with_aliases(user_ids: pd.Series, aliases: pd.DataFrame) -> pd.DataFrame:
    """Return `user_id, person_id` for every id of these people, in their order and with their own id first."""
    rows = pd.DataFrame(
        {"user_id": user_ids.array, "person_id": user_ids.array, "position": range(len(user_ids))}
    )
    if not aliases.empty:
        alias_rows = rows.drop(columns="user_id").merge(aliases, on="person_id")
        rows = pd.concat([rows, alias_rows]).sort_values("position", kind="stable", ignore_index=True)
    return rows[["user_id", "person_id"]]


def by_contact(formats: Iterable[str]) -> bool:
    """Return whether any of the named formats needs the users' contacts."""
    return any(FORMATS[name].by_contact for name in formats)


def upload_files_of(artifact: Artifact, as_of: int | None = None) -> dict[str, UploadFiles]:
    """Return, by group, the upload files of a campaign's audience or of the holdout.

    `as_of` is the day of the list that is about to replace them. Files of that same day may never have been uploaded.
    """
    facts = ListFacts.of(artifact)
    written = {"holdout": facts.exclusions}
    if artifact.name.startswith("audience/"):
        written = {"audience": AudienceFacts.of(artifact).uploads, "control": facts.exclusions}
    may_be_unsent = facts.as_of == as_of or facts.withdrawn > 0
    return {
        group: UploadFiles(artifact.folder, artifact.name, group, formats, may_be_unsent)
        for group, formats in written.items()
    }


def drop_shared_contacts(
    contacts: pd.DataFrame, barred: pd.DataFrame, sharing: pd.DataFrame
) -> tuple[pd.DataFrame, int]:
    """Remove the contacts through which a barred user could be reached.

    A user who shares a contact with a barred one, as on a family's device, loses all their contacts. An address that
    very many users hold is a placeholder and links nobody, so only that address is removed.

    Args:
        contacts: The contacts of the listed users.
        barred: The contacts of the users who must not be reached.
        sharing: `Identifiers.sharing`, by which an address's holders are counted.

    Returns:
        The remaining contacts, and the number of users who have lost all theirs.
    """
    kept = contacts.copy()
    is_linked = np.zeros(len(contacts), bool)
    for form in FORMS:
        is_shared = is_in(contacts[form], barred[form])
        if not is_shared.any():
            continue
        shared = contacts.loc[is_shared, ["user_id", form]]
        other_holders = sharing.loc[is_in(sharing[form], shared[form]), shared.columns]
        holder_counts = pd.concat([shared, other_holders]).drop_duplicates()[form].value_counts()
        is_linked[is_shared] |= shared[form].map(holder_counts).to_numpy() <= MAX_HOLDERS
        kind = form.partition("_")[
            2
        ]  # A form is a platform's spelling of a kind of contact, as in `meta_email`.
        for spelling in FORMS:
            if spelling.endswith(kind):
                kept.loc[is_shared, spelling] = None
    linked_ids = contacts.loc[is_linked, "user_id"]
    return kept[~is_in(kept["user_id"], linked_ids)], linked_ids.nunique()


def write_uploads(
    target: UploadFiles,
    settings: AudienceSettings,
    user_ids: pd.Series,
    identifiers: Identifiers,
    is_barred: np.ndarray,
    earlier: Sequence[UploadFiles] = (),
) -> tuple[dict[str, Upload], dict[str, int]]:
    """Write a list in each format of `settings.destinations`.

    Args:
        target: Where the files go.
        settings: The campaign's audience settings.
        user_ids: The listed people, best first.
        identifiers: Must cover the listed people.
        is_barred: Marks the rows of `identifiers.sharing` whose users must not be reached.
        earlier: The published versions of the same list.

    Returns:
        What was written, by format; and how many users, contacts or ids were skipped, by reason.
    """
    written: dict[str, Upload] = {}
    skipped = {}
    if by_contact(settings.destinations):
        contacts = user_ids.to_frame().merge(
            identifiers.contacts[is_in(identifiers.contacts["user_id"], user_ids)]
        )
        reachable, skipped[SHARED_CONTACT] = drop_shared_contacts(
            contacts, identifiers.sharing[is_barred], identifiers.sharing
        )
        skipped["no_contact"] = len(user_ids) - contacts["user_id"].nunique()
    for name in settings.destinations:
        rows = reachable if FORMATS[name].by_contact else with_aliases(user_ids, identifiers.aliases)
        written[name], faults = FORMATS[name].write(target, rows, settings, earlier)
        skipped |= faults
    return written, {reason: count for reason, count in skipped.items() if count}
