"""Taking users out of a published list: a campaign's audience, with its control groups, or the holdout."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from conv_assets import tables
from conv_assets.audiences import uploads
from conv_assets.audiences.contacts import FORMS, build_contacts, contacts_of, read_sharing
from conv_assets.audiences.facts import AudienceFacts, HoldoutFacts, ListFacts, Upload
from conv_assets.audiences.files import (
    CHANGES,
    GROUPS,
    HOLDOUT,
    LISTS,
    describe_lists,
    read_lists,
    write_lists,
)
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.uploads.base import Place
from conv_assets.basics.ids import among
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder


def lists_users(artifact: Artifact) -> bool:
    """Whether it is a campaign's audience or the holdout."""
    return artifact.name.partition("/")[0] in ("audience", "holdout")


def listed_users(artifact: Artifact) -> pd.Series:
    """All whom its lists name."""
    lists = (
        artifact.folder.read_frame(file, ["user_id"])["user_id"]
        for file in LISTS
        if artifact.folder.exists(file)
    )
    return pd.concat([pd.Series([], dtype="str"), *lists], ignore_index=True)


def holds_contacts(artifact: Artifact) -> bool:
    """If so, it may reach someone through a member's shared address, which no list of ids shows."""
    return any(uploads.by_contact(place.written) for place in uploads.places_of(artifact).values())


def _reachable(scope: Scope, source: Place, staying: pd.Series, gone: pd.Series) -> tuple[pd.DataFrame, int]:
    """The uploaded contacts of those who stay, apart from all that is known of those who go."""
    columns = ["user_id", *FORMS]
    held = pd.concat(uploads.FORMATS[name].contacts(source) for name in source.written)
    uploaded = held.reindex(columns=columns).astype("str").groupby("user_id", as_index=False).first()
    table = build_contacts(scope) if scope.store.find("users") else None
    listed = contacts_of(table, pd.concat([uploaded["user_id"], gone]))[columns]
    if "google_email" not in held:  # never written, but it links the spellings of a Gmail address
        uploaded["google_email"] = uploaded[["user_id"]].merge(listed, how="left")["google_email"]
    known = pd.concat([uploaded, listed])
    barred = known[among(known["user_id"], gone)]
    return uploads.apart_from(staying.to_frame().merge(uploaded), barred, read_sharing(table))


def _rewrite(
    scope: Scope, source: Place, target: Folder, staying: pd.Series, gone: pd.Series
) -> tuple[dict[str, Upload], int]:
    """One list's upload files, and how many of those who stay share a contact with one who goes."""
    people, linked = {False: staying.to_frame()}, 0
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


def without_users(scope: Scope, source: Artifact, target: Folder, user_ids: Iterable[str]) -> ListFacts:
    """Write to `target` a copy of the artifact that reaches none of these users, and return its facts.

    Their contacts are those in the upload files and those now in `users`. Xandr is told to remove them.
    """
    gone, before = pd.Series(list(user_ids), dtype="str"), read_lists(source.folder)
    lists = {
        file: rows[~among(rows["user_id"], gone)].reset_index(drop=True) for file, rows in before.items()
    }
    if tables.ROWS in lists:
        lists[tables.ROWS]["rank"] = lists[tables.ROWS].index + 1
    write_lists(target, source.name, lists)
    written, linked = {}, {}
    for group, place in uploads.places_of(source).items():
        staying = lists[GROUPS[group]]["user_id"] if GROUPS[group] in lists else gone[:0].rename("user_id")
        written[group], linked[group] = _rewrite(scope, place, target, staying, gone)
    if "holdout" in written:
        held, rows = HoldoutFacts.of(source), len(lists.get(HOLDOUT, ()))
        return held.but(rows=rows, exclusions=written["holdout"], withdrawn=held.withdrawn + held.rows - rows)
    facts = _recounted(AudienceFacts.of(source), before[tables.ROWS], lists)
    skipped = dict(facts.skipped)
    if linked["audience"]:
        skipped[uploads.SHARED_CONTACT] = skipped.get(uploads.SHARED_CONTACT, 0) + linked["audience"]
    return facts.but(uploads=written["audience"], exclusions=written["control"], skipped=skipped)
