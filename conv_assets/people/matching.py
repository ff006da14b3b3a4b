"""Finds the ids that somebody means by an id, an email address, a phone number or a device id."""

import re
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from conv_assets.people.contacts import LINKING_FORMS, build_contacts, contact_forms
from conv_assets.people.graph import MAX_HOLDERS
from conv_assets.people.links import EMAIL_IDS
from conv_assets.project import Scope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Artifact
from conv_assets.project.tables.sql import fetch

_PHONE = re.compile(r"(\+|0|\(|\d+[ ().-])[\d ().-]{6,}|\d{10,15}")
"""A short run of digits is taken for a customer's number, and not for a phone's."""

_HOLDERS = f"""
    WITH held AS NOT MATERIALIZED (
        FROM (
            SELECT user_id, unnest([{", ".join(LINKING_FORMS)}]) AS contact FROM contacts
            UNION ALL SELECT user_id, sha256(lower(user_id)) FROM email_ids
        ) WHERE contact NOT NULL
    ), placeholders AS (
        SELECT contact FROM held SEMI JOIN (
            SELECT hash(contact) AS contact_hash FROM held GROUP BY ALL HAVING count(*) > {MAX_HOLDERS}
        ) ON hash(contact) = contact_hash
        GROUP BY contact HAVING count(DISTINCT user_id) > {MAX_HOLDERS}
    )
    SELECT user_id, contact, contact IN (FROM placeholders) AS is_placeholder FROM held"""


def named_contacts(names: pd.Series, phone_region: str | None) -> pd.DataFrame:
    """Return `name, contact` for those of the names that are contacts, in each form that users are matched by."""
    names = pd.Series(names.unique(), dtype="str")
    has_device_length = names.str.len().between(32, 40)
    given = pd.DataFrame(
        {
            "user_id": names,
            "email": names.where(names.str.contains("@", regex=False) | (names.str.len() == 64)),
            "phone": names.where(names.str.fullmatch(_PHONE.pattern)),
            "device_id": names.where(has_device_length),
        }
    )
    forms = contact_forms(phone_region, given.dropna(thresh=2))
    pairs = forms.melt("user_id", list(LINKING_FORMS), value_name="contact").dropna()
    return pairs.rename(columns={"user_id": "name"})[["name", "contact"]].drop_duplicates()


def contact_holders(scope: Scope, links: Artifact) -> Iterator[pd.DataFrame]:
    """Yield `user_id, contact, is_placeholder` in batches, for every contact in `users` and every id that is an email.

    `links` is the artifact of `build_links`.
    """
    contacts = build_contacts(scope)
    with scope.sql() as sql:
        tables.scan(sql, "contacts", [contacts])
        sql.read_parquet(tables.exact(links.folder.url(EMAIL_IDS)), hive_partitioning=False).create_view(
            "email_ids"
        )
        yield from map(pa.Table.to_pandas, fetch(sql.sql(_HOLDERS)))


def ids_named(scope: Scope, links: Artifact, names: pd.Series) -> pd.DataFrame:
    """Return `name, user_id`: each name as an id, and beside each name that is a contact, every id that holds it."""
    matches = [pd.DataFrame({"name": names, "user_id": names}, dtype="str")]
    named = named_contacts(names, scope.settings.audience.phone_region)
    if len(named):
        for holders in contact_holders(scope, links):
            matches.append(
                holders[is_in(holders["contact"], named["contact"])].merge(named)[["name", "user_id"]]
            )
    return pd.concat(matches).drop_duplicates(ignore_index=True)
