"""Which ids belong to one person: those that share an email, a phone or a device, directly or in a chain."""

import pandas as pd

from conv_assets import tables
from conv_assets.audiences.addresses import email_forms
from conv_assets.audiences.contacts import LINKS, PLACEHOLDER_USERS, build_contacts
from conv_assets.basics.ids import among
from conv_assets.project import Scope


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
    listed = build_contacts(scope).folder.read_frame(tables.ROWS, ["user_id", *LINKS])
    pairs = listed.melt("user_id", value_name="contact")[["user_id", "contact"]].dropna()
    holders = pairs.groupby("contact")["user_id"].transform("size")
    useful = (
        (holders > 1) | among(pairs["user_id"], ids["value"]) | among(pairs["contact"], contacts["value"])
    )
    pairs = pairs[useful & (holders <= PLACEHOLDER_USERS)]

    def across(known: pd.DataFrame, start: str, end: str) -> pd.DataFrame:
        joined = known.merge(pairs, left_on="value", right_on=start)
        return joined[["source", end]].rename(columns={end: "value"})

    own = across(ids[ids["source"] == ids["value"]], "user_id", "contact")
    contacts, count = pd.concat([contacts, own]).drop_duplicates(), 0
    while count < len(ids):
        count, held = len(ids), pd.concat([contacts, across(ids, "user_id", "contact")])
        ids = pd.concat([ids, across(held, "contact", "user_id")]).drop_duplicates("value")
    return ids, contacts
