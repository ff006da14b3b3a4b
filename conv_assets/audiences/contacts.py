"""Emails, phones and device ids, in the forms that the destinations ask for."""

import hashlib
from functools import partial
from typing import Any

import pandas as pd

from conv_assets import tables
from conv_assets.audiences.addresses import device_forms, email_forms, phone_forms
from conv_assets.basics.progress import tracked
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder

NAME = "audience_contacts"
FORMS = ["google_email", "google_phone", "meta_email", "meta_phone", "meta_madid"]
FAULTS = ["email_fault", "phone_fault", "madid_fault"]
LINKS = ["google_email", "google_phone", "meta_madid", "national_phone"]
"""Users who agree in one of these are taken for one person."""
PLACEHOLDER_USERS = 50
"""A contact that more users hold, such as `none@shop.example`, is nobody's."""
_FEWEST_DIGITS = 7
_USERS_PER_PIECE = 50_000


def contact_forms(region: str | None, users: pd.DataFrame) -> pd.DataFrame:
    """`user_id`, `FORMS`, `FAULTS`, and `national_phone`: a digest of a number whose country is unknown."""
    columns = {"user_id": users["user_id"].tolist()}
    for name, given, read in (
        ("email", users["email"], email_forms),
        ("phone", users["phone"], partial(phone_forms, region=region)),
        ("madid", users["device_id"], device_forms),
    ):
        forms = [read(cell) if cell.strip() else (None,) * 3 for cell in given.fillna("").tolist()]
        for k, column in enumerate([f"google_{name}", f"meta_{name}", f"{name}_fault"]):
            columns[column] = [each[k] for each in forms]
    digits = users["phone"].fillna("").str.replace(r"\.0$|\D", "", regex=True).tolist()
    columns["national_phone"] = [
        hashlib.sha256(number.encode()).hexdigest()
        if fault == "phone_without_country_code" and len(number) >= _FEWEST_DIGITS
        else None
        for number, fault in zip(digits, columns["phone_fault"], strict=True)
    ]
    return pd.DataFrame(columns, dtype="str")[["user_id", *FORMS, *FAULTS, "national_phone"]]


def build_contacts(scope: Scope) -> Artifact:
    """One row per user with any contact. It is kept until `users` changes."""
    region = scope.settings.audience.phone_region

    def write(folder: Folder) -> dict[str, Any]:
        users = tables.read_small(scope, "users", ["user_id", "email", "phone", "device_id"])
        users = users.dropna(thresh=2)
        pieces = [users[k : k + _USERS_PER_PIECE] for k in range(0, len(users) or 1, _USERS_PER_PIECE)]
        forms = scope.engine.map(partial(contact_forms, region), pieces)
        folder.write_table(tables.ROWS, pd.concat(tracked(forms, len(pieces), "Contacts")))
        return {"rows": len(users)}

    return scope.store.build(NAME, write, inputs=[scope.store.get("users")], params=region)
