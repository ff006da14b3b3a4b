"""The small tables: the rows of all their files, made one row per id."""

import re
from collections.abc import Mapping, Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.basics.errors import InputError
from conv_assets.ingest.batches import Input
from conv_assets.ingest.cleaned import FileReading
from conv_assets.ingest.columns import Feed
from conv_assets.ingest.consent import fold_consent
from conv_assets.ingest.drops import Drops
from conv_assets.ingest.files import matching, why_not_data
from conv_assets.ingest.formats import file_input
from conv_assets.ingest.sources import list_table
from conv_assets.project import Scope
from conv_assets.settings.ingest import ConsentRole
from conv_assets.tables import CONSENT, SCHEMAS
from conv_assets.tables.facts import UserFacts


def merge(
    sql: duckdb.DuckDBPyConnection, name: str, files: Sequence[tuple[Input, pa.Table]], drops: Drops
) -> pa.Table:
    """Rows of one id fill each other's blanks, and the user's own files win over a vendor's.

    Where they disagree, a user gets the value that sorts first, and a campaign stops the run.
    """
    schema = SCHEMAS[name]
    if not files:
        return schema.empty_table()
    marked = [rows.append_column("_own", pa.repeat(not file.feed.preset, len(rows))) for file, rows in files]
    given = pa.concat_tables(marked, promote_options="default")
    extra = sorted(column for column in given.column_names if column not in schema.names and column[0] != "_")
    key, *others = columns = [f'"{column}"' for column in (*schema.names, *extra)]
    sql.register("given", given)
    sql.execute(
        f"CREATE OR REPLACE TEMP TABLE different AS SELECT DISTINCT {', '.join(columns)}, _own FROM given"
    )
    different = len(sql.table("different"))
    drops.add("repeated row", len(given) - different)
    if name == "campaigns":
        _refuse_conflicts(sql, others, files)
    if name == "creatives":
        query = "SELECT DISTINCT * EXCLUDE (_own) FROM different ORDER BY ALL"
    else:
        cells = [
            f"min({column}) AS {column}"  # A no from any file stands.
            if column == f'"{CONSENT}"'
            else f"coalesce(min({column}) FILTER (_own), min({column})) AS {column}"
            for column in others
        ]
        query = f"SELECT {', '.join([key, *cells])} FROM different GROUP BY 1 ORDER BY 1"
    rows = sql.sql(query).to_arrow_table()
    drops.add("merged with a row of the same id", different - len(rows))
    if name == "opt_outs":
        # Tools write 12 as 12.0, '12 or ="12". Both spellings are suppressed.
        bare = pc.replace_substring_regex(rows["user_id"], r"""^(?:(\d+)[.,]0+|=?["'](.+?)["']?)$""", r"\1\2")
        # An id that is an email address is the same in any case.
        lower = pc.utf8_lower(bare.filter(pc.match_substring(bare, "@")))
        ids = (
            pa.chunked_array([*rows["user_id"].chunks, *bare.chunks, *lower.chunks], pa.string())
            .unique()
            .sort()
        )
        return pa.table({"user_id": ids})
    return rows


def merge_users(
    sql: duckdb.DuckDBPyConnection,
    files: Sequence[tuple[Input, pa.Table]],
    settled: Mapping[str, ConsentRole],
    drops: Drops,
) -> tuple[pa.Table, UserFacts]:
    """The table `users` with its column `consent`, and those of its facts that are about consent."""
    folded, rule = fold_consent([(file.url, rows) for file, rows in files], settled)
    rows = merge(sql, "users", [(file, each) for (file, _), each in zip(files, folded, strict=True)], drops)
    consent = rows[CONSENT].fill_null(rule == "refusable")
    rows = rows.drop_columns(CONSENT).append_column(CONSENT, consent)
    return rows, UserFacts(consent=rule, without_consent=pc.sum(pc.invert(consent)).as_py() if rule else 0)


def _refuse_conflicts(
    sql: duckdb.DuckDBPyConnection, columns: list[str], files: Sequence[tuple[Input, pa.Table]]
) -> None:
    differ = ", ".join(f"count(DISTINCT {column}) > 1" for column in columns)
    query = f"SELECT campaign_id, [{differ}] FROM different GROUP BY campaign_id, _own ORDER BY 1"
    for campaign, flags in sql.execute(query).fetchall():
        if any(flags):
            urls = {file.url for file, rows in files if campaign in rows["campaign_id"].to_pylist()}
            raise InputError(
                f"{' and '.join(sorted(urls))}: campaign {campaign!r} has rows that disagree in the column "
                f"{columns[flags.index(True)]}. Keep one row for each campaign."
            )


def read_campaigns(scope: Scope) -> pa.Table:
    """Straight from the input, so that ad events need not wait for the stored table."""
    if not (files := list_table(scope, "campaigns").files):
        return SCHEMAS["campaigns"].empty_table()
    with scope.sql() as sql:
        given = [(file, rows) for file in files for rows in FileReading(file).rows(sql)]
        return merge(sql, "campaigns", given, Drops())


def read_lookup(scope: Scope, sql: duckdb.DuckDBPyConnection, feed: Feed) -> dict[str, str]:
    """What the feed's match tables say each key stands for. Later files win."""
    if not (lookup := feed.lookup):
        return {}
    # Read as a small table whose two required columns are the key and the value.
    columns = {"campaign_id": (lookup.key,), "creative_id": (lookup.value,)}
    reading = feed.model_copy(update={"table": "creatives", "columns": columns, "only": {}, "constants": {}})
    stamps, _ = matching(scope.input, feed.files)
    names = sorted(name for name in stamps if re.search(lookup.names, name) and not why_not_data(name))
    found: dict[str, str] = {}
    for name in names:
        for rows in FileReading(file_input(scope.input, name, reading)).rows(sql):
            found |= sorted(
                zip(rows["campaign_id"].to_pylist(), rows["creative_id"].to_pylist(), strict=True)
            )
    return found


def looked_up(rows: pa.Table, feed: Feed, found: dict[str, str]) -> pa.Table:
    if not feed.lookup:
        return rows
    column = feed.lookup.column
    at = pc.index_in(rows[column], pa.array(list(found), pa.string()))
    return rows.set_column(
        rows.column_names.index(column), column, pa.array(found.values(), pa.string()).take(at)
    )
