"""The files for Google Customer Match, Meta and Xandr."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.audiences.contacts import FAULTS, FORMS, PLACEHOLDER_USERS
from conv_assets.audiences.files import output_of, write_exact
from conv_assets.basics.ids import among
from conv_assets.store import Artifact, Folder

HEADERS = {
    "google": {"google_email": "Email", "google_phone": "Phone"},
    "meta": {"meta_email": "email", "meta_phone": "phone", "meta_madid": "madid"},
}
REMOVE = "-1"
FEWEST_USERS = 100
_XANDR_FILE_BYTES = 500_000_000
"""The most that Xandr takes in one file."""
_XANDR_ID = r"[A-Za-z0-9_.-]+"


def apart_from(contacts: pd.DataFrame, barred: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The contacts through which no barred user can be reached, and how many users that costs.

    Two ids with one address are taken for one person, so all their contacts go. An address that very many
    users hold is a placeholder and links nobody: only it goes.
    """
    kept, linked = contacts.copy(), np.zeros(len(contacts), bool)
    for form in FORMS:
        shared = among(contacts[form], barred[form])
        holders = contacts.loc[shared].groupby(form)["user_id"].transform("size").to_numpy()
        linked[shared] |= holders <= PLACEHOLDER_USERS
        for same in (other for other in FORMS if other.endswith(form.partition("_")[2])):
            kept.loc[shared, same] = None
    return kept[~linked], int(linked.sum())


def write_contacts(folder: Folder, key: str, destination: str, contacts: pd.DataFrame) -> dict[str, Any]:
    """Each distinct line once. Beside the file goes which line is whose, without the contacts themselves."""
    headers = HEADERS[destination]
    reached = contacts.dropna(subset=list(headers), how="all")
    lines = reached.groupby(list(headers), dropna=False, sort=False).ngroup().to_numpy()
    distinct = reached[list(headers)].iloc[np.unique(lines, return_index=True)[1]]
    write_exact(output_of(folder, key), f"{destination}.csv", distinct.rename(columns=headers))
    folder.write_table(f"{destination}_lines.parquet", reached[["user_id"]].assign(line=lines))
    return {"rows": len(distinct), "users": len(reached), "too_small": len(distinct) < FEWEST_USERS}


def count_faults(contacts: pd.DataFrame, destinations: Iterable[str]) -> dict[str, int]:
    faults = pd.concat(contacts[name] for name in (FAULTS if "meta" in destinations else FAULTS[:2]))
    return {str(fault): int(count) for fault, count in faults.value_counts().sort_index().items()}


def read_contacts(audience: Artifact) -> pd.DataFrame:
    """`user_id` and `FORMS`, as far as the audience's upload files hold them."""
    contacts = audience.folder.read_frame(tables.ROWS, ["user_id"])
    for destination in sorted(HEADERS.keys() & audience.meta["uploads"].keys()):
        with output_of(audience.folder, audience.meta["key"]).open(f"{destination}.csv") as file:
            lines = pd.read_csv(file, dtype="str", header=0, names=list(HEADERS[destination]))
        owners = audience.folder.read_frame(f"{destination}_lines.parquet")
        contacts = contacts.merge(owners.join(lines, on="line").drop(columns="line"), how="left")
    return contacts.reindex(columns=["user_id", *FORMS]).astype("str")


def xandr_lines(user_ids: pd.Series, segment: str, minutes: str) -> pd.DataFrame:
    """An id that holds a separator would be read as someone else, so it gets no line."""
    usable = user_ids[user_ids.str.fullmatch(_XANDR_ID)]
    return pd.DataFrame({"user_id": usable, "segment": segment, "minutes": minutes}, dtype="str")


def _xandr_name(part: int) -> str:
    return "xandr.txt" if part == 1 else f"xandr-{part}.txt"


def write_xandr(folder: Folder, key: str, additions: pd.DataFrame, earlier: pd.DataFrame) -> dict[str, Any]:
    """The additions, then a removal for each of the earlier lines that they do not renew.

    What does not fit into one file goes on in the next. No pair of user and segment has two lines, so the
    files may be uploaded in any order.
    """
    pairs, old = (lines["user_id"] + "," + lines["segment"] + ":" for lines in (additions, earlier))
    removals = old[~among(old, pairs)].drop_duplicates().sort_values() + REMOVE
    lines = pd.concat([pairs + additions["minutes"], removals]) + "\n"
    rest, parts = "".join(lines.tolist()).encode(), 0
    while rest or not parts:
        end, parts = rest.rfind(b"\n", 0, _XANDR_FILE_BYTES) + 1, parts + 1
        output_of(folder, key).write_bytes(_xandr_name(parts), rest[:end])
        rest = rest[end:]
    return {"rows": len(lines), "users": len(additions), "removals": len(removals), "files": parts}


def read_xandr(audience: Artifact | None) -> pd.DataFrame:
    """`user_id, segment, minutes`; no rows if there is no such file."""
    text = b""
    if audience is not None and "xandr" in audience.meta["uploads"]:
        output = output_of(audience.folder, audience.meta["key"])
        parts = range(1, audience.meta["uploads"]["xandr"].get("files", 1) + 1)
        text = b"".join(output.read_bytes(_xandr_name(part)) for part in parts)
    cells = np.array(text.decode().replace(",", " ").replace(":", " ").split(), object).reshape(-1, 3)
    return pd.DataFrame(cells, columns=["user_id", "segment", "minutes"], dtype="str")


def xandr_leftovers(as_of: int, published: Iterable[Artifact | None]) -> pd.DataFrame:
    """Who may still be in a segment: those whom these audiences added, and those whom they removed in a file
    that may not have been uploaded, since it is of this same week or was amended after it was published."""
    parts = [read_xandr(None)]
    for audience in filter(None, published):
        lines = read_xandr(audience)
        is_unsure = audience.meta["as_of"] == as_of or audience.meta["withdrawn"]
        parts.append(lines if is_unsure else lines[lines["minutes"] != REMOVE])
    return pd.concat(parts, ignore_index=True)
