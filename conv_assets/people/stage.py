"""The `people` asset."""

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.people import history, links
from conv_assets.people.directory import MEMBERSHIP_SCHEMA, MEMBERSHIPS, PeopleFacts
from conv_assets.people.graph import ALWAYS, NO_PARENT, first_in_group
from conv_assets.people.links import Links
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.store import Artifact, Folder
from conv_assets.roster import read_roster

_SIGNS_OF_A_CUSTOMER = """
    SELECT row, bool_or(user_id = anonymous_id) AS is_anonymous, bool_or(has_bought) AS has_bought
    FROM (
        SELECT user_id, anonymous_id, value > 0 AS has_bought FROM activity
        UNION ALL SELECT user_id, anonymous_id, event = 'conversion' FROM ad_events
    ) JOIN rivals USING (user_id) GROUP BY row"""


def _name_people(scope: Scope, ids: pd.DataFrame, person: np.ndarray, may_name: np.ndarray) -> np.ndarray:
    """For each row of `Links.ids`, return the row of the id under which its person is listed.

    That is the id that looks most like a customer id: one that is not anonymous, is no email or phone, and has signed
    in or bought. Between equals the shorter wins, since cookies are long.
    """
    is_anonymous = ids["parent"].to_numpy() != NO_PARENT
    has_signed_in = np.bincount(ids["parent"].to_numpy()[is_anonymous], minlength=len(ids)) > 0
    has_bought = np.zeros(len(ids), bool)

    is_rival = may_name & ~is_anonymous
    is_rival &= np.bincount(person[is_rival], minlength=len(ids))[person] > 1
    if is_rival.any():
        rows = np.flatnonzero(is_rival)
        with scope.sql() as sql:
            for log in tables.LOGS:
                tables.scan(sql, log, tables.event_slices(scope, log))
            sql.register("rivals", pa.table({"row": rows, "user_id": ids["user_id"].array[rows]}))
            signs = sql.sql(_SIGNS_OF_A_CUSTOMER).df().fillna(False)
        is_anonymous[signs["row"]] = signs["is_anonymous"] & ~has_signed_in[signs["row"]]
        has_bought[signs["row"]] = signs["has_bought"]

    is_phone = ids["user_id"].str.startswith("+").to_numpy()
    is_email = ids["user_id"].str.contains("@", regex=False).to_numpy()
    length = ids["user_id"].str.len().to_numpy()
    return first_in_group(
        person, ~may_name, is_anonymous, is_phone, is_email, ~has_signed_in, ~has_bought, length
    )


def _write(scope: Scope, stored_links: Artifact, is_replay: bool, folder: Folder) -> PeopleFacts:
    as_of, ids = read_roster(scope).as_of, Links.read(stored_links).ids
    rows, user_ids = np.arange(len(ids)), ids["user_id"].array

    parent = history.dated_parents(ids, as_of)
    link_days = ids["day"].to_numpy()
    joined_on = np.where(link_days == ALWAYS, ALWAYS, link_days + 1)
    joined_on[parent == NO_PARENT] = history.NEVER

    person = ids["person"].to_numpy() if is_replay else history.people_before(ids, as_of)
    name = _name_people(scope, ids, person, may_name=parent == NO_PARENT)
    is_alias = name != rows
    if not is_replay:
        is_undated = is_alias & (parent == NO_PARENT)
        parent[is_undated], joined_on[is_undated] = name[is_undated], as_of

    aliases = pd.DataFrame({"user_id": user_ids[is_alias], "person_id": user_ids[name[is_alias]]})
    folder.write_table(tables.ROWS, aliases)
    periods = history.memberships(parent, joined_on)
    periods = periods.assign(user_id=user_ids[periods["member"]], profile_id=user_ids[periods["profile"]])
    folder.write_table(MEMBERSHIPS, pa.Table.from_pandas(periods, MEMBERSHIP_SCHEMA, preserve_index=False))

    linked_people = len(np.unique(name[is_alias]))
    return PeopleFacts(
        rows=len(aliases),
        linked_ids=len(aliases) + linked_people,
        linked_people=linked_people,
        refused_links=links.LinkFacts.of(stored_links).refused_links,
    )


def build_people(scope: StageScope, is_replay: bool = False) -> Artifact:
    """One row per cookie, device or further id, with the id under which its person is listed.

    Links that are dated on or after the as-of day wait, as events do. Undated links join profiles on the as-of day.

    A backtest sets `is_replay`, since its as-of day lies in the past. Every link then decides who converted, and only
    those dated before that day join profiles.
    """
    return scope.build(
        lambda folder: _write(scope, links.build_links(scope), is_replay, folder), params=is_replay
    )
