"""Which ids belong to one person: those that share an email, a phone or a device, directly or in a chain."""

import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.audiences.addresses import email_forms
from conv_assets.audiences.contacts import LINKS, PLACEHOLDER_USERS, build_contacts
from conv_assets.basics.ids import among
from conv_assets.project import Scope


def _pairs(scope: Scope, ids: pd.Series, contacts: pd.Series) -> pd.DataFrame:
    """`user_id, contact` for the contacts that may link someone: these, those of these ids, and all shared ones."""
    listed = build_contacts(scope)
    with scope.sql() as sql:
        tables.scan(sql, "listed", [listed])
        for name, values in {"ids": ids, "contacts": contacts}.items():
            sql.register(name, pa.table({"value": pa.array(values, pa.string())}))
        pairs = sql.sql(f"""
            WITH pairs AS NOT MATERIALIZED (
                SELECT user_id, unnest([{", ".join(LINKS)}]) AS contact FROM listed
            ), useful AS (
                SELECT contact FROM pairs GROUP BY contact
                HAVING count(*) <= {PLACEHOLDER_USERS}
                    AND (count(*) > 1 OR bool_or(user_id IN (FROM ids)) OR contact IN (FROM contacts))
            )
            FROM pairs SEMI JOIN useful USING (contact) ORDER BY ALL
        """)
        return pairs.to_arrow_table().to_pandas()


def follow_links(
    scope: Scope, ids: pd.DataFrame, contacts: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Extend what is known of some people by what the stored `users` table says of them.

    Both tables have the columns `source`, the id under which a person was first named, and `value`: in
    `ids` a user id, and in `contacts` the digest of a contact. Returns the two tables with the linked ids and
    the sources' own contacts added. A contact that very many users hold is a placeholder, and links nobody.
    """
    if ids.empty:
        return ids, contacts
    addresses = ids[ids["value"].str.contains("@", regex=False)]  # some lists name people by email
    addresses = addresses.assign(value=[email_forms(each)[0] for each in addresses["value"]]).dropna()
    contacts = pd.concat([contacts, addresses]).astype("str")
    users = scope.store.find("users")
    if users is None or (
        contacts.empty
        and not among(ids["value"], tables.read_small(scope, "users", ["user_id"])["user_id"]).any()
    ):
        return ids, contacts
    pairs = _pairs(scope, ids["value"], contacts["value"])

    def across(known: pd.DataFrame, start: str, end: str) -> pd.DataFrame:
        joined = known.merge(pairs, left_on="value", right_on=start)
        return joined[["source", end]].rename(columns={end: "value"})

    own = across(ids[ids["source"] == ids["value"]], "user_id", "contact")
    contacts, count = pd.concat([contacts, own]).drop_duplicates(), 0
    while count < len(ids):
        count, held = len(ids), pd.concat([contacts, across(ids, "user_id", "contact")])
        ids = pd.concat([ids, across(held, "contact", "user_id")]).drop_duplicates("value")
    return ids, contacts
