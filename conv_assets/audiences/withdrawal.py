"""Taking users out of a published list: a campaign's audience, with its control groups, or the holdout."""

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
from conv_assets.audiences.uploads.base import Place
from conv_assets.people import People
from conv_assets.people.contacts import FORMS, build_contacts, contacts_of, read_sharing
from conv_assets.project import Scope, tables
from conv_assets.project.basics.ids import among
from conv_assets.project.store import Artifact, Folder


def lists_users(artifact: Artifact) -> bool:
    """Whether it is a campaign's audience or the holdout."""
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
    """If so, it may reach someone through a member's shared address, which no list of ids shows."""
    return any(uploads.by_contact(place.written) for place in uploads.places_of(artifact).values())


def _reachable(scope: Scope, source: Place, staying: pd.Series, gone: pd.Series) -> tuple[pd.DataFrame, int]:
    """Return the uploaded contacts of those who stay, apart from all that is known of those who go.

    The second result is the number of those who stay but can no longer be reached, since they share a contact.
    """
    columns, by_id = ["user_id", *FORMS], People(None)
    formats = [uploads.FORMATS[name] for name in source.written if uploads.FORMATS[name].by_contact]
    held = pd.concat(
        file.contacts(source).assign(nth=lambda rows: rows.groupby("user_id").cumcount()) for file in formats
    )
    uploaded = held.reindex(columns=[*columns, "nth"]).astype(dict.fromkeys(columns, "str"))
    uploaded = uploaded.groupby(["user_id", "nth"], as_index=False).first()[columns]
    table = build_contacts(scope)
    listed = contacts_of(table, pd.concat([uploaded["user_id"], gone]), by_id)[columns]
    if "google_email" not in held:  # never written, but it links the spellings of a Gmail address
        spellings = listed.dropna(subset="meta_email").drop_duplicates("meta_email").set_index("meta_email")
        uploaded["google_email"] = uploaded["meta_email"].map(spellings["google_email"]).astype("str")
    known = pd.concat([uploaded, listed])
    barred = known[among(known["user_id"], gone)]
    return uploads.apart_from(staying.to_frame().merge(uploaded), barred, read_sharing(table, by_id))


def _rewrite(
    scope: Scope, source: Place, target: Folder, staying: pd.Series, gone: pd.Series
) -> tuple[dict[str, Upload], int]:
    """One list's upload files, and how many of those who stay share a contact with one who goes."""
    people, linked = {False: uploads.with_aliases(staying, read_aliases(source.folder))}, 0
    if uploads.by_contact(source.written):
        people[True], linked = _reachable(scope, source, staying, gone)
    formats, place = {name: uploads.FORMATS[name] for name in source.written}, replace(source, folder=target)
    return {
        name: each.rewrite(source, place, people[each.by_contact]) for name, each in formats.items()
    }, linked


def _recounted(facts: AudienceFacts, before: pd.DataFrame, lists: dict[str, pd.DataFrame]) -> AudienceFacts:
    """What is expected of the audience shrinks with its members' total worth."""
    counts, column = describe_lists(lists), OBJECTIVES[facts.objective].column
    withdrawn = facts.rows - counts["rows"]
    if CHANGES in lists:  # those who were not new this week count as removed
        counts["removed"] = (facts.removed or 0) + withdrawn - ((facts.added or 0) - counts["added"])
    left = float(lists[tables.ROWS][column].sum() / before[column].sum()) if withdrawn else 1
    for name in ("expected_revenue", "expected_added_conversions", "expected_profit"):
        counts[name] = getattr(facts, name) and getattr(facts, name) * left
    return facts.but(**counts, withdrawn=facts.withdrawn + withdrawn)


def without_users(
    scope: Scope, source: Artifact, target: Folder, user_ids: Iterable[str], erase: bool = False
) -> ListFacts:
    """Write to `target` a copy of the artifact that reaches none of these users, and return its facts.

    Their contacts are those in the upload files and those now in `users`. Xandr is told to remove them, unless
    `erase` forbids naming them.
    """
    gone, before = pd.Series(list(user_ids), dtype="str"), read_lists(source.folder)
    aliases = read_aliases(source.folder)
    gone = pd.concat([gone, aliases.loc[among(aliases["user_id"], gone), "person_id"]], ignore_index=True)
    write_aliases(target, aliases, aliases.loc[~among(aliases["person_id"], gone), "person_id"])
    lists = {
        file: rows[~among(rows["user_id"], gone)].reset_index(drop=True) for file, rows in before.items()
    }
    if tables.ROWS in lists:
        lists[tables.ROWS]["rank"] = lists[tables.ROWS].index + 1
    write_lists(target, source.name, lists)
    written, linked = {}, {}
    for group, place in uploads.places_of(source).items():
        staying = lists[GROUPS[group]]["user_id"] if GROUPS[group] in lists else gone[:0].rename("user_id")
        written[group], linked[group] = _rewrite(
            scope, replace(place, erased=set(gone) if erase else ()), target, staying, gone
        )
    if "holdout" in written:
        held, rows = HoldoutFacts.of(source), len(lists.get(HOLDOUT, ()))
        return held.but(rows=rows, exclusions=written["holdout"], withdrawn=held.withdrawn + held.rows - rows)
    facts = _recounted(AudienceFacts.of(source), before[tables.ROWS], lists)
    skipped = dict(facts.skipped)
    if linked["audience"]:
        skipped[uploads.SHARED_CONTACT] = skipped.get(uploads.SHARED_CONTACT, 0) + linked["audience"]
    return facts.but(uploads=written["audience"], exclusions=written["control"], skipped=skipped)
