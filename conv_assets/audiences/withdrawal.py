"""Takes users out of a finished list: a campaign's audience with its control groups, or the holdout."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.audiences.facts import AudienceFacts, HoldoutFacts, ListFacts, Upload
from conv_assets.audiences.files import (
    CHANGES,
    GROUPS,
    HOLDOUT,
    LISTS,
    describe_lists,
    read_aliases,
    read_lists,
    write_aliases,
    write_lists,
)
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.people import People
from conv_assets.people.contacts import FORMS, build_contacts, contacts_of, read_sharing
from conv_assets.project import Scope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Artifact, Folder


def lists_users(artifact: Artifact) -> bool:
    """Return whether the artifact is a campaign's audience or the holdout."""
    return artifact.name.partition("/")[0] in ("audience", "holdout")


def listed_users(artifact: Artifact) -> pd.Series:
    """Return every id that its lists name, and the aliases of those people."""
    lists = (
        artifact.folder.read_frame(file, ["user_id"])["user_id"]
        for file in LISTS
        if artifact.folder.exists(file)
    )
    return pd.concat([read_aliases(artifact.folder)["user_id"], *lists], ignore_index=True)


def holds_contacts(artifact: Artifact) -> bool:
    """Return whether an upload has contacts, and so may reach someone unlisted through a shared address."""
    return any(uploads.by_contact(files.written) for files in uploads.upload_files_of(artifact).values())


def _remaining_contacts(
    scope: Scope, source: UploadFiles, staying: pd.Series, leaving: pd.Series
) -> tuple[pd.DataFrame, int]:
    """Return the uploaded contacts of those who stay, without any that is known to reach someone who leaves.

    The second result is the number of those who stay but can no longer be reached, since they share a contact.
    """
    columns = ["user_id", *FORMS]
    unmerged = People(None)  # Contacts are looked up by the ids in the files, whoever has been merged since.
    formats = [uploads.FORMATS[name] for name in source.written if uploads.FORMATS[name].by_contact]
    # A user's nth line in one format and their nth line in another are taken to be the same contact.
    in_files = pd.concat(
        upload_format.contacts(source).assign(nth=lambda rows: rows.groupby("user_id").cumcount())
        for upload_format in formats
    )
    uploaded = in_files.reindex(columns=[*columns, "nth"]).astype(dict.fromkeys(columns, "str"))
    uploaded = uploaded.groupby(["user_id", "nth"], as_index=False).first()[columns]
    contacts = build_contacts(scope)
    in_input = contacts_of(contacts, pd.concat([uploaded["user_id"], leaving]), unmerged)[columns]
    if "google_email" not in in_files:  # It was never written, but it links the spellings of a Gmail address.
        spellings = in_input.dropna(subset="meta_email").drop_duplicates("meta_email").set_index("meta_email")
        uploaded["google_email"] = uploaded["meta_email"].map(spellings["google_email"]).astype("str")
    known = pd.concat([uploaded, in_input])
    barred = known[is_in(known["user_id"], leaving)]
    return uploads.drop_shared_contacts(
        staying.to_frame().merge(uploaded), barred, read_sharing(contacts, unmerged)
    )


def _rewrite_uploads(
    scope: Scope, source: UploadFiles, folder: Folder, staying: pd.Series, leaving: pd.Series
) -> tuple[dict[str, Upload], int]:
    """Copy one list's upload files into `folder`, with only the users who stay.

    Returns:
        What was written, by format; and how many of those who stay share a contact with someone who leaves.
    """
    ids = uploads.with_aliases(staying, read_aliases(source.folder))
    contacts, unreachable = pd.DataFrame(), 0
    if uploads.by_contact(source.written):
        contacts, unreachable = _remaining_contacts(scope, source, staying, leaving)
    target = replace(source, folder=folder)
    written = {}
    for name in source.written:
        upload_format = uploads.FORMATS[name]
        written[name] = upload_format.rewrite(source, target, contacts if upload_format.by_contact else ids)
    return written, unreachable


def _updated_facts(
    facts: AudienceFacts, old_members: pd.DataFrame, lists: dict[str, pd.DataFrame]
) -> AudienceFacts:
    """Return the facts for the remaining lists. The expectations shrink with the members' total utility."""
    updates = describe_lists(lists)
    withdrawn = facts.rows - updates["rows"]
    if CHANGES in lists:  # Those who were not new this week count as removed.
        withdrawn_newcomers = (facts.added or 0) - updates["added"]
        updates["removed"] = (facts.removed or 0) + withdrawn - withdrawn_newcomers
    utility = OBJECTIVES[facts.objective].column
    share_left = float(lists[tables.ROWS][utility].sum() / old_members[utility].sum()) if withdrawn else 1
    for name in ("expected_revenue", "expected_added_conversions", "expected_profit"):
        if expected := getattr(facts, name):
            updates[name] = expected * share_left
    return facts.but(**updates, withdrawn=facts.withdrawn + withdrawn)


def without_users(
    scope: Scope, source: Artifact, target: Folder, user_ids: Iterable[str], erase: bool = False
) -> ListFacts:
    """Write a copy of an audience or of the holdout that reaches none of these users, and return its facts.

    Args:
        scope: Its store holds today's `users`. The users' contacts are those there and those in the upload files.
        source: The artifact to copy.
        target: The folder of the copy.
        user_ids: The users to take out. An alias takes out its whole person.
        erase: Whether no file may name them. Otherwise Xandr's file has a line that removes each of them.
    """
    aliases = read_aliases(source.folder)
    leaving = pd.Series(list(user_ids), dtype="str")
    leaving = pd.concat(
        [leaving, aliases.loc[is_in(aliases["user_id"], leaving), "person_id"]], ignore_index=True
    )
    write_aliases(target, aliases, aliases.loc[~is_in(aliases["person_id"], leaving), "person_id"])

    old_lists = read_lists(source.folder)
    lists = {
        file: rows[~is_in(rows["user_id"], leaving)].reset_index(drop=True)
        for file, rows in old_lists.items()
    }
    if tables.ROWS in lists:
        lists[tables.ROWS]["rank"] = lists[tables.ROWS].index + 1
    write_lists(target, source.name, lists)

    written, unreachable = {}, {}
    erased = set(leaving) if erase else set()
    for group, files in uploads.upload_files_of(source).items():
        staying = lists[GROUPS[group]]["user_id"] if GROUPS[group] in lists else leaving[:0].rename("user_id")
        written[group], unreachable[group] = _rewrite_uploads(
            scope, replace(files, erased=erased), target, staying, leaving
        )

    if "holdout" in written:
        holdout = HoldoutFacts.of(source)
        rows = len(lists.get(HOLDOUT, ()))
        return holdout.but(
            rows=rows, exclusions=written["holdout"], withdrawn=holdout.withdrawn + holdout.rows - rows
        )
    facts = _updated_facts(AudienceFacts.of(source), old_lists[tables.ROWS], lists)
    skipped = dict(facts.skipped)
    if unreachable["audience"]:
        skipped[uploads.SHARED_CONTACT] = skipped.get(uploads.SHARED_CONTACT, 0) + unreachable["audience"]
    return facts.but(uploads=written["audience"], exclusions=written["control"], skipped=skipped)
