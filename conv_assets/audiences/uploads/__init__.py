"""A list of users in the formats that ad platforms take, such that it reaches nobody who must be left out.

To add a format, write a module here that defines `FORMAT`, and put its name in `settings.audience.Destination`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import get_args

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import AudienceFacts, ListFacts, Upload
from conv_assets.audiences.uploads.base import Format, Place
from conv_assets.people import People
from conv_assets.people.contacts import FORMS, contacts_of, read_sharing
from conv_assets.people.graph import MAX_HOLDERS
from conv_assets.project.basics.ids import among
from conv_assets.project.settings.audience import AudienceSettings, Destination
from conv_assets.project.store import Artifact

MODULES = {name: f"{__name__}.{name}" for name in get_args(Destination)}
FORMATS: dict[str, Format] = {name: import_module(module).FORMAT for name, module in MODULES.items()}
SHARED_CONTACT = "shared_with_left_out_user"


@dataclass(frozen=True)
class Reach:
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
    def read(contacts: Artifact | None, people: People, user_ids: pd.Series) -> "Reach":
        return Reach(
            contacts_of(contacts, user_ids, people),
            read_sharing(contacts, people),
            people.aliases_of(user_ids),
        )


def with_aliases(user_ids: pd.Series, aliases: pd.DataFrame) -> pd.DataFrame:
    """Return `user_id, person_id` for every id of these people, in their order and with their own id first."""
    own = pd.DataFrame(
        {"user_id": user_ids.array, "person_id": user_ids.array, "place": range(len(user_ids))}
    )
    if aliases.empty:
        return own[["user_id", "person_id"]]
    others = own.drop(columns="user_id").merge(aliases, on="person_id")
    return pd.concat([own, others]).sort_values("place", kind="stable", ignore_index=True)[
        ["user_id", "person_id"]
    ]


def by_contact(formats: Iterable[str]) -> bool:
    return any(FORMATS[name].by_contact for name in formats)


def places_of(artifact: Artifact, as_of: int | None = None) -> dict[str, Place]:
    """By group, the upload files of a campaign's audience or of the holdout, as seen from this as-of day."""
    facts = ListFacts.of(artifact)
    written = {"holdout": facts.exclusions}
    if artifact.name.startswith("audience/"):
        written = {"audience": AudienceFacts.of(artifact).uploads, "control": facts.exclusions}
    may_be_unsent = facts.as_of == as_of or facts.withdrawn > 0
    return {
        group: Place(artifact.folder, artifact.name, group, each, may_be_unsent)
        for group, each in written.items()
    }


def apart_from(
    contacts: pd.DataFrame, barred: pd.DataFrame, sharing: pd.DataFrame
) -> tuple[pd.DataFrame, int]:
    """The contacts through which no barred user can be reached, and how many users that costs.

    A user who shares a contact with a barred one, as on a family's device, loses all theirs. An address that very many
    users hold, here or in `sharing`, is a placeholder and links nobody: only it goes.
    """
    kept, linked = contacts.copy(), np.zeros(len(contacts), bool)
    for form in FORMS:
        if not (shared := among(contacts[form], barred[form])).any():
            continue
        held = contacts.loc[shared, ["user_id", form]]
        holders = pd.concat(
            [held, sharing.loc[among(sharing[form], held[form]), held.columns]]
        ).drop_duplicates()
        linked[shared] |= held[form].map(holders[form].value_counts()).to_numpy() <= MAX_HOLDERS
        for same in (other for other in FORMS if other.endswith(form.partition("_")[2])):
            kept.loc[shared, same] = None
    lost = contacts.loc[linked, "user_id"]
    return kept[~among(kept["user_id"], lost)], lost.nunique()


def write_uploads(
    place: Place,
    settings: AudienceSettings,
    user_ids: pd.Series,
    reach: Reach,
    barred: np.ndarray,
    earlier: Sequence[Place] = (),
) -> tuple[dict[str, Upload], dict[str, int]]:
    """Write a list in each format of `settings.destinations`. Also returns what was skipped, by reason.

    `reach` includes the listed users. `barred` marks the rows of its `sharing` whose users must not be reached.
    """
    people, written, skipped = user_ids.to_frame(), dict[str, Upload](), {}
    if by_contact(settings.destinations):
        own = people.merge(reach.contacts[among(reach.contacts["user_id"], user_ids)])
        reachable, skipped[SHARED_CONTACT] = apart_from(own, reach.sharing[barred], reach.sharing)
        skipped["no_contact"] = len(people) - own["user_id"].nunique()
    for name in settings.destinations:
        rows = reachable if FORMATS[name].by_contact else with_aliases(user_ids, reach.aliases)
        written[name], faults = FORMATS[name].write(place, rows, settings, earlier)
        skipped |= faults
    return written, {reason: count for reason, count in skipped.items() if count}
