"""The small tables: the rows of all their files, made one row per id.

`users` may have millions of rows, so they pass through in batches, and SQL merges them within its memory limit.
"""

from collections.abc import Iterable, Iterator, Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.basics.errors import InputError
from conv_assets.ingest.batches import BATCH_ROWS, Input
from conv_assets.ingest.cleaned import cleaned_name
from conv_assets.ingest.consent import consent_roles, fold_consent, rule_of
from conv_assets.ingest.drops import Drops
from conv_assets.ingest.lookups import looked_up, read_lookup
from conv_assets.ingest.parquet import write_query
from conv_assets.ingest.reading import FileReading
from conv_assets.ingest.sources import list_table
from conv_assets.project import Scope
from conv_assets.settings.ingest import ConsentRole
from conv_assets.store import Artifact, Folder
from conv_assets.tables import ALL_CONTACTS, CONSENT, ROWS, SCHEMAS
from conv_assets.tables.facts import FileFacts, TableFacts, UserFacts

Given = Iterable[tuple[Input, pa.Table]]
"""Batches of clean rows, each with its file."""
_SEVERAL_ROWS_PER_ID = ("creatives", "identities")
_NO_USERS = SCHEMAS["users"].append(pa.field(CONSENT, pa.bool_())).empty_table()


def build_small(
    scope: Scope, name: str, cleaned: Sequence[tuple[Input, Artifact]], read: TableFacts
) -> Artifact:
    """Store the table, and complete the facts of what was `read`."""
    lookups: dict[str, dict[str, str]] = {}
    for feed in {file.feed.files: file.feed for file, _ in cleaned if file.feed.lookup}.values():
        with scope.sql() as sql:
            lookups[feed.files] = read_lookup(scope, sql, feed)

    def write(folder: Folder) -> TableFacts:
        drops = Drops()
        drops.absorb(read)
        if not any(each.sizes for _, each in cleaned):
            folder.write_table(ROWS, _NO_USERS if name == "users" else SCHEMAS[name].empty_table())
            if name == "users":
                folder.write_table(ALL_CONTACTS, SCHEMAS[name].empty_table())
            return read
        with scope.sql() as sql:
            if name == "users":
                found = _write_users(sql, cleaned, consent, drops, folder)
                return found.but(**dict(read.but(rows=found.rows, **drops.fields())))
            given = (
                (file, looked_up(rows, file.feed, lookups.get(file.feed.files, {})))
                for file, each in cleaned
                for rows in _stored_rows(each)
            )
            rows = sql.sql(_merged(sql, name, given, drops)).to_arrow_table()
        rows = _with_other_spellings(rows["user_id"]) if name == "opt_outs" else rows
        folder.write_table(ROWS, rows)
        return read.but(rows=len(rows), **drops.fields())

    consent = scope.settings.ingest.consent if name == "users" else {}
    contents = [(FileFacts.of(each).digest, file.feed.preset) for file, each in cleaned]
    return scope.store.build(name, write, params=[read, contents, lookups, consent])


def read_campaigns(scope: Scope) -> pa.Table:
    """As the input has them now, whether or not the table `campaigns` is stored yet."""
    files = list_table(scope, "campaigns").files
    if not files:
        return SCHEMAS["campaigns"].empty_table()
    with scope.sql() as sql:
        given = [
            (file, rows)
            for file, cleaned in ((file, scope.store.find(cleaned_name(file))) for file in files)
            for rows in (_stored_rows(cleaned) if cleaned else FileReading(file).rows(sql))
        ]
        return sql.sql(_merged(sql, "campaigns", given, Drops())).to_arrow_table()


def _stored_rows(cleaned: Artifact) -> Iterator[pa.Table]:
    return map(cleaned.folder.read_table, cleaned.folder.files())


def _gather(sql: duckdb.DuckDBPyConnection, schema: pa.Schema, given: Given) -> tuple[list[str], list[str]]:
    """Fill the table `given`. Returns its columns, quoted, and the files' addresses.

    It also has `_own`, which is false for a vendor's rows, and `_file`, a position among the addresses.
    """
    sql.from_arrow(schema.empty_table()).project("*, true AS _own, 0 AS _file").to_table("given")
    extra, urls = set[str](), list[str]()
    for file, rows in given:
        names = [name for name in rows.column_names if name[0] != "_"]
        for name in set(names) - {*schema.names, *extra}:
            sql.execute(
                f'ALTER TABLE given ADD "{name}" {"BOOL" if rows[name].type == pa.bool_() else "TEXT"}'
            )
            extra.add(name)
        sql.register("batch", rows.select(names))
        sql.execute(
            "INSERT INTO given BY NAME SELECT *, ? AS _own, ? AS _file FROM batch",
            [not file.feed.preset, len(urls)],
        )
        urls.append(file.url)
    return [f'"{name}"' for name in (*schema.names, *sorted(extra))], urls


def _merged(sql: duckdb.DuckDBPyConnection, name: str, given: Given, drops: Drops) -> str:
    """A query for the table. Rows of one id fill each other's blanks, and the user's own files win over a vendor's.

    Where they disagree, a user gets the value that sorts first, and a campaign stops the run.
    """
    columns, urls = _gather(sql, SCHEMAS[name], given)
    key, *others = columns
    listed = ", ".join(columns)
    cells = [
        f"min({column})"  # A no from any file stands.
        if column == f'"{CONSENT}"'
        else f"coalesce(min({column}) FILTER (_own), min({column}))"
        for column in others
    ]
    merging = (
        f"DISTINCT {listed} FROM different"
        if name in _SEVERAL_ROWS_PER_ID
        else f"{', '.join([key, *cells])} FROM different GROUP BY 1"
    )
    # Most ids have one row, which needs no merging.
    sql.execute(f"""
        CREATE TABLE repeated AS SELECT {key}, count(*) AS _rows FROM given GROUP BY 1 HAVING _rows > 1;
        CREATE TABLE different AS SELECT DISTINCT {listed}, _own FROM given SEMI JOIN repeated USING ({key});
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
    query = f"SELECT campaign_id, [{differ}] FROM different GROUP BY campaign_id, _own ORDER BY 1"
    for campaign, flags in sql.execute(query).fetchall():
        if any(flags):
            files = sql.execute("SELECT _file FROM given WHERE campaign_id = ?", [campaign]).fetchall()
            raise InputError(
                f"{' and '.join(sorted({urls[k] for (k,) in files}))}: campaign {campaign!r} has rows that disagree "
                f"in the column {columns[flags.index(True)]}. Keep one row for each campaign."
            )


def _with_other_spellings(ids: pa.ChunkedArray) -> pa.Table:
    """Tools write 12 as 12.0, '12 or ="12", and an email address is the same in any case. All are suppressed."""
    bare = pc.replace_substring_regex(ids, r"""^(?:(\d+)[.,]0+|=?["'](.+?)["']?)$""", r"\1\2")
    lower = pc.utf8_lower(bare.filter(pc.match_substring(bare, "@")))
    every = pa.chunked_array([*ids.chunks, *bare.chunks, *lower.chunks], pa.string())
    return pa.table({"user_id": every.unique().sort()})


def _write_users(
    sql: duckdb.DuckDBPyConnection,
    cleaned: Sequence[tuple[Input, Artifact]],
    settled: dict[str, ConsentRole],
    drops: Drops,
    folder: Folder,
) -> UserFacts:
    """Write `users` with its column `consent`. Returns its rows, and those of its facts that are about consent."""
    roles: list[ConsentRole] = []

    def folded() -> Given:
        for file, each in cleaned:
            for segment in each.folder.files():
                with each.folder.open(segment) as stream:
                    found = consent_roles(file.url, rows := pq.ParquetFile(stream), settled)
                    roles.extend(found.values())
                    yield from (
                        (file, fold_consent(pa.table(batch), found))
                        for batch in rows.iter_batches(BATCH_ROWS)
                    )

    query = _merged(sql, "users", folded(), drops)
    rule = rule_of(roles)
    write_query(sql, query, folder, ROWS)
    contacts = """
        SELECT DISTINCT user_id, email, phone, device_id FROM given
        WHERE coalesce(email, phone, device_id) NOT NULL ORDER BY ALL"""
    write_query(sql, contacts, folder, ALL_CONTACTS)
    answers = folder.read_table(ROWS, [CONSENT])[CONSENT].combine_chunks()
    without_consent = len(answers) - answers.true_count if rule == "required" else answers.false_count
    return UserFacts(rows=len(answers), consent=rule, without_consent=without_consent)
