"""Taking users out of an audience that has been published."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from conv_assets import tables
from conv_assets.audiences import uploads
from conv_assets.audiences.contacts import build_contacts
from conv_assets.audiences.files import CHANGES, CONTROL, read_list, write_lists
from conv_assets.basics.ids import among
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder


def _contacts(scope: Scope, source: Artifact, gone: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The uploaded contacts of those who stay, and all that is known of those who go."""
    uploaded = uploads.read_contacts(source)
    listed = pd.DataFrame(columns=uploaded.columns, dtype="str")
    if scope.store.find("users"):
        listed = build_contacts(scope).folder.read_frame(tables.ROWS, list(uploaded.columns))
        listed = listed[among(listed["user_id"], pd.concat([uploaded["user_id"], gone]))]
    if "google" not in source.meta["uploads"]:  # never written, but it links the spellings of a Gmail address
        uploaded["google_email"] = uploaded[["user_id"]].merge(listed, how="left")["google_email"]
    known = pd.concat([uploaded, listed])
    return uploaded[~among(uploaded["user_id"], gone)], known[among(known["user_id"], gone)]


def without_users(scope: Scope, source: Artifact, target: Folder, user_ids: Iterable[str]) -> dict[str, Any]:
    """Write to `target` a copy of the audience that reaches none of these users, and return its meta.

    Their contacts are those in the upload files and those now in `users`. Xandr is told to remove them.
    """
    gone, key = pd.Series(list(user_ids), dtype="str"), source.meta["key"]

    def without(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[~among(rows["user_id"], gone)].reset_index(drop=True)

    members = without(source.folder.read_frame(tables.ROWS))
    members["rank"] = members.index + 1
    optional = (read_list(source.folder, name) for name in (CONTROL, CHANGES))
    control, changes = (None if rows is None else without(rows) for rows in optional)
    counts = write_lists(target, key, members, control, changes)
    written, skipped = {}, dict(source.meta["skipped"])
    if by_contact := [name for name in source.meta["uploads"] if name in uploads.HEADERS]:
        kept, linked = uploads.apart_from(*_contacts(scope, source, gone))
        written = {name: uploads.write_contacts(target, key, name, kept) for name in by_contact}
        if linked:
            skipped["shared_with_left_out_user"] = skipped.get("shared_with_left_out_user", 0) + linked
    if "xandr" in source.meta["uploads"]:
        lines = uploads.read_xandr(source)
        additions = without(lines[lines["minutes"] != uploads.REMOVE])
        written["xandr"] = uploads.write_xandr(target, key, additions, lines)
    withdrawn = source.meta["rows"] - len(members)
    if changes is not None:  # those who were not new this week count as removed
        counts["removed"] = source.meta["removed"] + withdrawn - (source.meta["added"] - counts["added"])
    return (
        source.meta
        | counts
        | {
            "uploads": written,
            "skipped": skipped,
            "withdrawn": source.meta["withdrawn"] + withdrawn,
        }
    )
