"""Emails, phones and device ids, in the forms that the destinations ask for."""

import hashlib
import re
from functools import partial
from typing import Any

import pandas as pd
import phonenumbers

from conv_assets import tables
from conv_assets.folder import Folder
from conv_assets.progress import tracked
from conv_assets.project import Project
from conv_assets.store import Artifact

NAME = "audience_contacts"
FORMS = ["google_email", "google_phone", "meta_email", "meta_phone", "meta_madid"]
FAULTS = ["email_fault", "phone_fault", "madid_fault"]
_USERS_PER_PIECE = 50_000
_EMAIL = re.compile(r"[^\s@<>(),;:\"\\]+@(?:[\w-]+\.)+[\w-]{2,}")
_DEVICE = re.compile(r"(?!0{8}-?0{4}-?)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
"""An advertising id. A device whose owner refuses tracking reports zeros."""

Forms = tuple[str | None, str | None, str | None]
"""Google's form, Meta's form, and what is wrong if there is neither."""


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def email_forms(given: str) -> Forms:
    email = given.strip().lower()
    name, _, domain = email.partition("@")
    if domain in ("gmail.com", "googlemail.com"):
        name = name.partition("+")[0].replace(".", "")
    if not (name and _EMAIL.fullmatch(email)):
        return None, None, "bad_email"
    return _hashed(f"{name}@{domain}"), _hashed(email), None


def phone_forms(given: str, region: str | None) -> Forms:
    """Without a region only `+` or `00` shows that a number starts with its country's code."""
    text = re.sub(r"^(\+?\d+)\.0$", r"\1", given.strip())
    if re.search(r"\d[eE]\+?\d", text):  # a spreadsheet has rounded it
        return None, None, "bad_phone"
    try:
        number = phonenumbers.parse(text if region else re.sub(r"^00", "+", text), region)
    except phonenumbers.NumberParseException as error:
        is_national = error.error_type == error.INVALID_COUNTRY_CODE and not region and "+" not in text
        return None, None, "phone_without_country_code" if is_national else "bad_phone"
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return None, None, "bad_phone"
    e164 = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    return _hashed(e164), _hashed(e164[1:]), None


def _device_forms(given: str) -> Forms:
    device = given.strip().lower()
    return (None, device, None) if _DEVICE.fullmatch(device) else (None, None, "bad_device_id")


def contact_forms(region: str | None, users: pd.DataFrame) -> pd.DataFrame:
    """`user_id`, `FORMS` and `FAULTS`."""
    columns = {"user_id": users["user_id"].tolist()}
    for name, given, read in (
        ("email", users["email"], email_forms),
        ("phone", users["phone"], partial(phone_forms, region=region)),
        ("madid", users["device_id"], _device_forms),
    ):
        forms = [read(cell) if cell.strip() else (None,) * 3 for cell in given.fillna("").tolist()]
        for k, column in enumerate([f"google_{name}", f"meta_{name}", f"{name}_fault"]):
            columns[column] = [each[k] for each in forms]
    return pd.DataFrame(columns, dtype="str")[["user_id", *FORMS, *FAULTS]]


def build_contacts(project: Project) -> Artifact:
    """One row per user with any contact. It is kept until `users` changes."""
    region = project.settings.audience.phone_region

    def write(folder: Folder) -> dict[str, Any]:
        users = tables.read_small(project, "users", tables.SCHEMAS["users"].names).dropna(thresh=2)
        pieces = [users[k : k + _USERS_PER_PIECE] for k in range(0, len(users) or 1, _USERS_PER_PIECE)]
        forms = project.engine.map(partial(contact_forms, region), pieces)
        folder.write_table(tables.ROWS, pd.concat(tracked(forms, len(pieces), "Contacts")))
        return {"rows": len(users)}

    return project.store.build(NAME, write, inputs=[project.store.get("users")], params=region)
