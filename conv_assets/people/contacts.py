"""Emails, phones and device ids, in the forms that the destinations ask for."""

import hashlib
from collections.abc import Iterator
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.people.addresses import device_forms, email_forms, phone_forms
from conv_assets.people.directory import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.facts import RowFacts
from conv_assets.project.tables.sql import fetch

NAME = "audience_contacts"
SHARED = "shared.parquet"
FORMS = ["google_email", "google_phone", "meta_email", "meta_phone", "meta_madid"]
FAULTS = ["email_fault", "phone_fault", "madid_fault"]
LINKING_FORMS = ("google_email", "meta_email", "google_phone", "national_phone", "meta_madid")
"""Two ids that agree in one of these share a contact."""

_SCHEMA = pa.schema(dict.fromkeys(["user_id", *FORMS, *FAULTS, "national_phone"], pa.string()))
_FEWEST_DIGITS = 7
_USERS_PER_PIECE = 10_000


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
    return pd.DataFrame(columns, dtype="str")[_SCHEMA.names]


def _forms(scope: Scope, table: Artifact) -> Iterator[pa.Table]:
    read = partial(contact_forms, scope.settings.audience.phone_region)
    for rows in table.folder.read_batches(tables.ALL_CONTACTS, ["user_id", "email", "phone", "device_id"]):
        users = rows.to_pandas().dropna(thresh=2)
        pieces = [users[start : start + _USERS_PER_PIECE] for start in range(0, len(users), _USERS_PER_PIECE)]
        for forms in tracked(scope.engine.map_in_processes(read, pieces), len(pieces), "Contacts"):
            forms["meta_email"] = forms["meta_email"].mask(forms["meta_email"] == forms["google_email"])
            yield pa.Table.from_pandas(forms, preserve_index=False)


def build_contacts(scope: Scope) -> Artifact:
    """Store each id's contacts in their forms, and in `SHARED` the rows with a contact that several ids hold.

    It is kept until `users` changes. The rows leave out `meta_email` where it equals `google_email`.
    """

    users = scope.store.find("users")

    def write(folder: Folder) -> RowFacts:
        folder.write_batches(tables.ROWS, _SCHEMA, _forms(scope, users) if users else [])
        with scope.sql() as sql:
            contacts = sql.read_parquet(tables.exact(folder.url(tables.ROWS)), hive_partitioning=False)
            contacts.project("* REPLACE (coalesce(meta_email, google_email) AS meta_email)").create_view(
                "contacts"
            )
            twice = (
                f"{form} IN (SELECT {form} FROM contacts GROUP BY 1 HAVING min(user_id) < max(user_id))"
                for form in FORMS
            )
            folder.write_batches(SHARED, _SCHEMA, fetch(sql.sql(f"FROM contacts WHERE {' OR '.join(twice)}")))
            return RowFacts(rows=len(contacts))

    return scope.store.build(
        NAME, write, inputs=[users] if users else [], params=scope.settings.audience.phone_region
    )


def contacts_of(contacts: Artifact | None, user_ids: pd.Series, people: People) -> pd.DataFrame:
    """Return the contacts of these people under all their ids, with the person's id in `user_id`."""
    wanted = pa.array(user_ids.astype("str"), pa.string())
    batches = map(people.by_person, contacts.folder.read_batches(tables.ROWS) if contacts else ())
    rows = (batch.filter(pc.is_in(batch["user_id"], wanted)) for batch in batches)
    own = pa.concat_tables([_SCHEMA.empty_table(), *rows]).to_pandas()
    return own.fillna({"meta_email": own["google_email"]}).drop_duplicates(ignore_index=True)


def read_sharing(contacts: Artifact | None, people: People) -> pd.DataFrame:
    """Return the rows with a contact that several ids hold, with the person's id in `user_id`."""
    return people.by_person(
        contacts.folder.read_table(SHARED) if contacts else _SCHEMA.empty_table()
    ).to_pandas()
