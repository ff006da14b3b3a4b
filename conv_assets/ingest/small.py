"""Merges the cleaned files of a table that is no event log, mostly into one row per id.

The merging of `users`, with its history and its consent, is in the package `users`.
"""

from collections.abc import Iterable, Iterator, Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.cleaned import cleaned_name
from conv_assets.ingest.cleaning.drops import Drops
from conv_assets.ingest.cleaning.reading import FileReading
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.lookups import apply_lookup, read_lookup
from conv_assets.ingest.sources import list_table
from conv_assets.ingest.table_key import store_table
from conv_assets.ingest.users.merging import present_time, write_no_users, write_users
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables import ROWS, SCHEMAS
from conv_assets.project.tables.facts import FileFacts, TableFacts

CleanBatches = Iterable[tuple[Input, pa.Table]]
"""Batches of clean rows, each with its file."""
_SEVERAL_ROWS_PER_ID = ("creatives", "identities")


def build_small(
    scope: Scope, name: str, cleaned: Sequence[tuple[Input, Artifact]], read: TableFacts
) -> Artifact:
    """Store a table that is no event log, and return its artifact.

    Args:
        scope: Gives the settings and the store.
        name: The table.
        cleaned: Each of its inputs, with the artifact of its clean rows.
        read: The counts from cleaning, to which the rows that merging drops are added.
    """
    contents = [(FileFacts.of(artifact).digest, file.feed.preset) for file, artifact in cleaned]
    if name == "users":
        return _build_users(scope, cleaned, read, contents)
    lookups: dict[str, dict[str, str]] = {}
    for feed in {file.feed.files: file.feed for file, _ in cleaned if file.feed.lookup}.values():
        with scope.sql() as sql:
            lookups[feed.files] = read_lookup(scope, sql, feed)

    def write(folder: Folder) -> TableFacts:
        drops = Drops()
        drops.absorb(read)
        if not any(artifact.sizes for _, artifact in cleaned):
            folder.write_table(ROWS, SCHEMAS[name].empty_table())
            return read
        with scope.sql() as sql:
            given = (
                (file, apply_lookup(rows, file.feed, lookups.get(file.feed.files, {})))
                for file, of_file in cleaned
                for rows in _stored_rows(of_file)
            )
            rows = sql.sql(_merged(sql, name, given, drops)).to_arrow_table()
        rows = _with_other_spellings(rows["user_id"]) if name == "opt_outs" else rows
        folder.write_table(ROWS, rows)
        return read.but(rows=len(rows), **drops.fields())

    return store_table(scope, name, write, [read, contents, lookups])


def _build_users(
    scope: Scope, cleaned: Sequence[tuple[Input, Artifact]], read: TableFacts, contents: object
) -> Artifact:
    consent = scope.settings.ingest.consent

    def write(folder: Folder) -> TableFacts:
        if not any(artifact.sizes for _, artifact in cleaned):
            write_no_users(folder)
            return read
        drops = Drops()
        drops.absorb(read)
        with scope.sql() as sql:
            merged = write_users(sql, cleaned, consent, drops, folder)
        return merged.but(**dict(read.but(rows=merged.rows, **drops.fields())))

    present = present_time([artifact for _, artifact in cleaned])
    return store_table(scope, "users", write, [read, contents, consent, str(present)])


def read_campaigns(scope: Scope) -> pa.Table:
    """Return the rows of `campaigns` as the input has them now, whether or not the table is stored yet."""
    files = list_table(scope, "campaigns").files
    if not files:
        return SCHEMAS["campaigns"].empty_table()
    with scope.sql() as sql:
        given = []
        for file in files:
            cleaned = scope.store.find(cleaned_name(file))
            batches = _stored_rows(cleaned) if cleaned else FileReading(file).rows(sql)
            given += [(file, rows) for rows in batches]
        return sql.sql(_merged(sql, "campaigns", given, Drops())).to_arrow_table()


def _stored_rows(cleaned: Artifact) -> Iterator[pa.Table]:
    return map(cleaned.folder.read_table, cleaned.folder.files())


def _gather(
    sql: duckdb.DuckDBPyConnection, schema: pa.Schema, given: CleanBatches
) -> tuple[list[str], list[str]]:
    """Load the batches into the SQL table `given`. Return its quoted column names, and each batch's file URL.

    The table also has `_is_first_party`, which is false for a vendor's rows, and `_file`, an index into the URLs.
    """
    sql.from_arrow(schema.empty_table()).project("*, true AS _is_first_party, 0 AS _file").to_table("given")
    extra: set[str] = set()
    urls: list[str] = []
    for file, rows in given:
        names = [name for name in rows.column_names if name[0] != "_"]
        for name in set(names) - {*schema.names, *extra}:
            sql.execute(f'ALTER TABLE given ADD "{name}" TEXT')
            extra.add(name)
        sql.register("batch", rows.select(names))
        sql.execute(
            "INSERT INTO given BY NAME SELECT *, ? AS _is_first_party, ? AS _file FROM batch",
            [not file.feed.preset, len(urls)],
        )
        urls.append(file.url)
    return [f'"{name}"' for name in (*schema.names, *sorted(extra))], urls


def _merged(sql: duckdb.DuckDBPyConnection, name: str, given: CleanBatches, drops: Drops) -> str:
    """Return a query for the merged table, and count the rows that merging removes in `drops`.

    Rows of one id fill each other's blanks, and the user's own files win over a vendor's. A campaign whose rows
    disagree stops the run.
    """
    columns, urls = _gather(sql, SCHEMAS[name], given)
    key, *others = columns
    listed = ", ".join(columns)
    cells = [f"coalesce(min({column}) FILTER (_is_first_party), min({column}))" for column in others]
    merging = (
        f"DISTINCT {listed} FROM different"
        if name in _SEVERAL_ROWS_PER_ID
        else f"{', '.join([key, *cells])} FROM different GROUP BY 1"
    )
    # Most ids have one row, which needs no merging.
    sql.execute(f"""
        CREATE TABLE repeated AS SELECT {key}, count(*) AS _rows FROM given GROUP BY 1 HAVING _rows > 1;
        CREATE TABLE different AS SELECT DISTINCT {listed}, _is_first_party FROM given SEMI JOIN repeated USING ({key});
        CREATE TABLE merged AS SELECT {merging}
    """)
    [(repeated, different, merged)] = sql.execute(
        "SELECT coalesce(sum(_rows), 0), (SELECT count(*) FROM different), (SELECT count(*) FROM merged) FROM repeated"
    ).fetchall()
    drops.add("repeated row", repeated - different)
    drops.add("merged with a row of the same id", different - merged)
    if name == "campaigns" and different > merged:
        _refuse_conflicts(sql, others, urls)
    rows = f"SELECT {listed} FROM given ANTI JOIN repeated USING ({key}) UNION ALL FROM merged"
    return f"FROM ({rows}) ORDER BY {'ALL' if name in _SEVERAL_ROWS_PER_ID else key}"


def _refuse_conflicts(sql: duckdb.DuckDBPyConnection, columns: list[str], urls: list[str]) -> None:
    differ = ", ".join(f"count(DISTINCT {column}) > 1" for column in columns)
    query = f"SELECT campaign_id, [{differ}] FROM different GROUP BY campaign_id, _is_first_party ORDER BY 1"
    for campaign, flags in sql.execute(query).fetchall():
        if any(flags):
            files = sql.execute("SELECT _file FROM given WHERE campaign_id = ?", [campaign]).fetchall()
            where = " and ".join(sorted({urls[index] for (index,) in files}))
            raise InputError(
                f"{where}: campaign {campaign!r} has rows that disagree "
                f"in the column {columns[flags.index(True)]}. Keep one row for each campaign."
            )


def _with_other_spellings(ids: pa.ChunkedArray) -> pa.Table:
    """Add the plain spelling of each opt-out, so that both are suppressed.

    Tools write 12 as 12.0, '12 or ="12", and an email address is the same in any case.
    """
    bare = pc.replace_substring_regex(ids, r"""^(?:(\d+)[.,]0+|=?["'](.+?)["']?)$""", r"\1\2")
    lower = pc.utf8_lower(bare.filter(pc.match_substring(bare, "@")))
    spellings = pa.chunked_array([*ids.chunks, *bare.chunks, *lower.chunks], pa.string())
    return pa.table({"user_id": spellings.unique().sort()})
