"""What `conv-assets check` says about people: which ids are linked, and whom the opt-outs reach.

`sql` has each stored table as a view.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.ingest.checks.findings import Finding
from conv_assets.people.links import Links
from conv_assets.people.matching import ids_named
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact
from conv_assets.project.tables.ends import logs_end

_EXAMPLES = 5
_LOOSE_ID = r"ltrim(regexp_replace(lower(user_id), '\.0+$|[^\pL\pN]', '', 'g'), '0')"
"""An id as a spreadsheet or another system may have respelt it."""


@dataclass(frozen=True)
class PeopleSummary:
    """How many ids became how many people, and a sentence on each reason for which links were refused.

    The sentences name ids, so they are for the terminal and never for Dagster's database.
    """

    ids: int
    people: int
    refused_links: list[str]


def view_by_person(sql: duckdb.DuckDBPyConnection, links: Links, view: str) -> str:
    """Create a view of this one with a single id for each person in `user_id`, and return its name."""
    owners = links.ids["user_id"].array[links.ids["person"]]
    sql.register("owners", pa.Table.from_pandas(links.ids[["user_id"]].assign(owner=owners)))
    sql.execute(f"""
        CREATE OR REPLACE VIEW {view}_by_person AS
        SELECT given.* REPLACE (coalesce(owner, given.user_id) AS user_id)
        FROM {view} AS given LEFT JOIN owners ON given.user_id = owners.user_id""")
    return f"{view}_by_person"


def summarise_people(sql: duckdb.DuckDBPyConnection, links: Links) -> PeopleSummary:
    """Count the ids and the people. It needs the table `active_ids`, and an earlier call of `view_by_person`."""
    sources = " UNION ".join(
        f"SELECT user_id FROM {view}" for view in ("active_ids", "ad_events", "users", "owners")
    )
    [(ids,)] = sql.sql(f"SELECT count(*) FROM ({sources})").fetchall()
    sentences = []
    for reason, refused in links.refused.groupby("reason"):
        pairs = [f"{link.user_id} and {link.other_id}" for link in refused.head(_EXAMPLES).itertuples()]
        rest = f", and {len(refused) - len(pairs):,} more" if len(refused) > len(pairs) else ""
        sentences.append(f"Not linked, since {reason}: {'; '.join(pairs)}{rest}.")
    return PeopleSummary(ids, ids - len(links.ids) + links.ids["person"].nunique(), sentences)


def link_finding(scope: Scope, links: Links) -> Finding:
    """Fail if every dated row of `identities` lies after the logs, as when the column holds the time of the export."""
    times = tables.read_small_table(scope, "identities", ["timestamp"])["timestamp"].dropna()
    if len(times) and times.min().date() >= (end := day_date(logs_end(scope))):
        message = (
            f"Every link in identities is dated after the logs end, on {end} or later, so none would count. Its "
            "timestamp must say when the link became known. If it is the time of the export, leave the column out."
        )
        return Finding("links_are_usable", "identities", False, "error", message)
    sizes = np.bincount(links.ids["person"], minlength=1)
    message = f"{sizes[sizes > 1].sum():,} linked ids are {(sizes > 1).sum():,} people."
    for reason, count in links.refused["reason"].value_counts().items():
        message += f" {count:,} links were refused, since {reason}."
    return Finding("links_are_usable", "identities", True, "error", message)


def opt_out_finding(scope: Scope, sql: duckdb.DuckDBPyConnection, stored_links: Artifact) -> Finding:
    """Say how many opt-outs reach a user in the table `active_ids`. Fail if one misses only by its spelling."""
    names = sql.sql("SELECT user_id FROM opt_outs").to_arrow_table()["user_id"].to_pandas()
    named = ids_named(scope, stored_links, names)
    linked = Links.read(stored_links).ids[["user_id", "household"]]
    sql.register("named", pa.Table.from_pandas(named))
    sql.register("households", pa.Table.from_pandas(linked))
    sql.execute("""
        CREATE OR REPLACE TEMP TABLE matched AS
        SELECT DISTINCT name AS user_id FROM named LEFT JOIN households USING (user_id)
        WHERE user_id IN (FROM active_ids)
            OR household IN (SELECT household FROM households SEMI JOIN active_ids USING (user_id));
        CREATE OR REPLACE TEMP VIEW refused AS
        SELECT user_id FROM named UNION ALL
        SELECT user_id FROM households
        WHERE household IN (SELECT household FROM households SEMI JOIN named USING (user_id))
    """)
    [(matched, respelt)] = sql.sql(f"""
        SELECT (SELECT count(*) FROM matched), count(*) FROM opt_outs ANTI JOIN matched USING (user_id)
        WHERE {_LOOSE_ID} IN (SELECT {_LOOSE_ID} FROM active_ids ANTI JOIN refused USING (user_id))
    """).fetchall()

    message = f"{matched:,} of the {len(names):,} opt-outs name a user with activity"
    if respelt and not scope.settings.ingest.literal_ids:
        message += (
            f"; {respelt:,} more match one but for case, punctuation or leading zeros, and would suppress nobody. "
            "Spell them as activity does, or set ingest.literal_ids = true if they are other people."
        )
        return Finding("opt_outs_match_users", "opt_outs", False, "error", message)
    if len(names) and not matched:
        return Finding(
            "opt_outs_match_users",
            "opt_outs",
            False,
            "warning",
            f"{message}; the two tables may use different user ids.",
        )
    return Finding("opt_outs_match_users", "opt_outs", True, "warning", f"{message}.")
