"""The table `users`: each user's values today, their consent, and the history of their dated rows.

`users` may have millions of rows, so they pass through in batches, and SQL merges them within its memory limit.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from functools import partial

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.ingest.cleaning.drops import Drops
from conv_assets.ingest.formats.batches import BATCH_ROWS, Input
from conv_assets.ingest.parquet import write_query
from conv_assets.ingest.users.consent import Answer, Role, consent_roles, read_answers, rule_of
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import ConsentRole
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables import ALL_CONTACTS, CONSENT, ROWS, SCHEMAS
from conv_assets.project.tables.facts import UserFacts
from conv_assets.project.tables.users import CONSENT_AT, CONTACT_COLUMNS, HISTORY, VALID_FROM

_SCHEMA = SCHEMAS["users"]
_VALID_TO = re.compile(r"(dbt_|row_|scd_)?(valid|effective)_?(to|until|through|end)(_date|_at)?")
_DELETED = "dbt_is_deleted"
_BOOKKEEPING = re.compile(
    rf"{_VALID_TO.pattern}|dbt_.*|(is_)?(current|latest)(_(flag|row|record|version|ind))?|scd_.*|fivetran_.*"
)
"""Columns of a snapshot that describe the row and not the user. Some, such as `is_current`, tell what came later."""
_ANSWER = "_answer "
"""In the SQL table `given`, the prefix of the columns that hold an `Answer`."""


def write_no_users(folder: Folder) -> None:
    """Write the files of a table without rows."""
    consent = [pa.field(CONSENT, pa.bool_()), pa.field(CONSENT_AT, pa.timestamp("us"))]
    folder.write_table(ROWS, pa.schema([*_SCHEMA, *consent]).empty_table())
    folder.write_table(ALL_CONTACTS, _SCHEMA.empty_table().select(["user_id", *CONTACT_COLUMNS]))


def present_time(cleaned: Sequence[Artifact]) -> datetime | None:
    """The time up to which dated rows have begun: the end of tomorrow, or None if no row is dated after that.

    A day is allowed for time zones. None keeps the table's cache key from changing with the calendar.
    """
    limit = _end_of_tomorrow()
    for artifact in cleaned:
        for segment in _segments(artifact):
            latest = pc.max(segment.read([VALID_FROM])[0]).cast(pa.int64()).as_py()
            if latest is not None and latest > limit.replace(tzinfo=UTC).timestamp() * 1e6:
                return limit
    return None


def _end_of_tomorrow() -> datetime:
    return datetime.combine(datetime.now(UTC).date() + timedelta(days=2), time())


def write_users(
    sql: duckdb.DuckDBPyConnection,
    cleaned: Sequence[tuple[Input, Artifact]],
    settled: Mapping[str, ConsentRole],
    drops: Drops,
    folder: Folder,
) -> UserFacts:
    """Write the table's files. Returns its number of rows, and those of its facts that are about consent."""
    sql.execute("SET VARIABLE present = ?", [_end_of_tomorrow()])
    sql.from_arrow(_SCHEMA.empty_table()).project("*, true AS _own, NULL::TIMESTAMP AS _valid_to").to_table(
        "given"
    )
    roles: list[Role] = []
    for file, artifact in cleaned:
        roles += _load_file(sql, file, artifact, settled)
    names = sql.table("given").columns
    traits = [f'"{name}"' for name in sorted(names) if name not in _SCHEMA.names and name[0] != "_"]
    [(given, distinct, is_dated)] = sql.sql(
        """SELECT count(*), (SELECT count(*) FROM (SELECT DISTINCT * FROM given)), count(valid_from) > 0
        FROM given"""
    ).fetchall()

    _create_consent(sql, has_answers=any(name.startswith(_ANSWER) for name in names))
    _create_versions(sql, traits)
    today = _todays_values(traits) if is_dated else "FROM versions"
    columns = ", ".join([*_SCHEMA.names, *traits, CONSENT, CONSENT_AT])
    query = f"SELECT {columns} FROM ({today}) LEFT JOIN standing_consent USING (user_id) ORDER BY user_id"
    write_query(sql, query, folder, ROWS)
    contacts = """
        SELECT DISTINCT user_id, email, phone, device_id FROM given
        WHERE coalesce(email, phone, device_id) NOT NULL ORDER BY ALL"""
    write_query(sql, contacts, folder, ALL_CONTACTS)
    if is_dated:
        columns = ", ".join(["user_id", VALID_FROM, *traits])
        write_query(sql, f"SELECT {columns} FROM versions ORDER BY 1, 2 NULLS FIRST", folder, HISTORY)

    answers, rule = folder.read_table(ROWS, [CONSENT])[CONSENT].combine_chunks(), rule_of(roles)
    drops.add("repeated row", given - distinct)
    drops.add("merged with a row of the same id", distinct - len(answers))
    without_consent = len(answers) - answers.true_count if rule == "required" else answers.false_count
    return UserFacts(rows=len(answers), consent=rule, without_consent=without_consent)


def _segments(cleaned: Artifact) -> Iterator[pq.ParquetFile]:
    for name in cleaned.folder.files():
        with cleaned.folder.open(name) as stream:
            yield pq.ParquetFile(stream)


def _distinct_values(cleaned: Artifact, column: str) -> pa.ChunkedArray:
    having = (segment for segment in _segments(cleaned) if column in segment.schema_arrow.names)
    return pa.chunked_array([segment.read([column])[0].unique() for segment in having])


def _load_file(
    sql: duckdb.DuckDBPyConnection, file: Input, cleaned: Artifact, settled: Mapping[str, ConsentRole]
) -> list[Role]:
    """Add a file's rows to the table `given`, and return the roles of its columns of consent.

    In `given`, `_own` is false for a vendor's rows. A blank trait of a dated row is "", because it ends the
    value before it, while a column that the file lacks is null and ends nothing.
    """
    names = dict.fromkeys(name for segment in _segments(cleaned) for name in segment.schema_arrow.names)
    extra = [name for name in names if name not in _SCHEMA.names and name[0] != "_"]
    roles = consent_roles(file.url, extra, partial(_distinct_values, cleaned), settled)
    is_dated = any(
        segment.read([VALID_FROM])[0].null_count < segment.metadata.num_rows for segment in _segments(cleaned)
    )
    traits = [name for name in extra if name not in roles and not (is_dated and _BOOKKEEPING.fullmatch(name))]
    added = dict.fromkeys(traits, "TEXT") | {
        _ANSWER + name: "TINYINT" for name in roles if roles[name] != "ignore"
    }
    for name, kind in added.items():
        sql.execute(f'ALTER TABLE given ADD COLUMN IF NOT EXISTS "{name}" {kind}')
    for segment in _segments(cleaned):
        for rows in map(pa.table, segment.iter_batches(BATCH_ROWS)):
            _refuse_small_numbers(file, rows[VALID_FROM])
            answers = read_answers(rows, roles)
            cells = [*_SCHEMA.names, f"{_valid_to(rows.column_names)} AS _valid_to"]
            cells += [
                f"""coalesce("{name}", CASE WHEN valid_from NOT NULL THEN '' END) AS "{name}\""""
                for name in traits
                if name in rows.column_names
            ]
            for name, column in answers.items():
                rows = rows.append_column(_ANSWER + name, column)
                cells.append(f'"{_ANSWER}{name}"')
            sql.register("batch", rows)
            sql.execute(
                f"INSERT INTO given BY NAME SELECT {', '.join(cells)}, ? AS _own FROM batch",
                [not file.feed.preset],
            )
    return list(roles.values())


def _refuse_small_numbers(file: Input, times: pa.ChunkedArray) -> None:
    """A spreadsheet's serial date, read as seconds, falls on 1 January 1970 and would hold on every day.

    That day's midnight, in any time zone, is a usual way to say just that, and passes.
    """
    seconds = times.drop_null().cast(pa.int64()).to_numpy() / 1e6
    if ((seconds > 1) & (seconds < 86_400) & (seconds % 900 > 1)).any():
        raise InputError(
            f"{file.url}: valid_from holds numbers that are too small for seconds since 1970. Write dates as "
            '2025-01-31, or set ingest.time_unit = "excel" for a spreadsheet\'s serial numbers.'
        )


def _valid_to(columns: Sequence[str]) -> str:
    """SQL for the time at which a snapshot closed a dated row. It is null in a file that records no such times."""
    ends = [f'try_cast("{name}" AS TIMESTAMP)' for name in columns if _VALID_TO.fullmatch(name)]
    if _DELETED in columns:
        ends.insert(0, f"CASE WHEN lower({_DELETED}) = 'true' THEN valid_from END")
    if not ends:
        return "NULL::TIMESTAMP"
    return f"CASE WHEN valid_from NOT NULL THEN coalesce({', '.join(ends)}, 'infinity'::TIMESTAMP) END"


def _create_consent(sql: duckdb.DuckDBPyConnection, has_answers: bool) -> None:
    """Create the view `standing_consent`, with the statement that stands for each user who has made one.

    An undated refusal comes first, then the latest dated statement, then the other undated ones. Of two at one
    time the refusal stands. A yes does not count before its row has begun, nor after the row was closed.
    """
    if not has_answers:
        sql.execute(f"""
            CREATE VIEW standing_consent AS
            SELECT NULL::TEXT AS user_id, NULL::BOOL AS {CONSENT}, NULL::TIMESTAMP AS {CONSENT_AT} LIMIT 0""")
        return
    sql.execute(f"""
        CREATE VIEW standing_consent AS
        WITH statements AS (
            UNPIVOT (SELECT user_id, valid_from, _valid_to, COLUMNS('^{_ANSWER}') FROM given)
            ON COLUMNS('^{_ANSWER}') INTO NAME question VALUE answer
        ), latest AS (
            FROM statements
            WHERE valid_from NOT NULL AND (valid_from <= getvariable('present') OR answer = {Answer.NO})
            QUALIFY row_number() OVER (
                PARTITION BY user_id, question
                ORDER BY valid_from DESC, answer = {Answer.NO} DESC, answer, _valid_to DESC
            ) = 1
        ), in_force AS (
            SELECT user_id, valid_from, answer, 1 AS precedence FROM latest
            WHERE answer <> {Answer.YES} OR coalesce(_valid_to > getvariable('present'), true)
            UNION ALL
            SELECT user_id, valid_from, answer, if(answer = {Answer.NO}, 2, 0) FROM statements
            WHERE valid_from IS NULL
        ), standing AS (
            SELECT user_id, max({{'precedence': precedence, 'time': valid_from, 'answer': answer}}) AS statement
            FROM in_force WHERE answer <> {Answer.NO_OBJECTION} GROUP BY user_id
        )
        SELECT user_id, statement.answer = {Answer.YES} AS {CONSENT}, statement.time AS {CONSENT_AT}
        FROM standing""")


def _create_versions(sql: duckdb.DuckDBPyConnection, traits: list[str]) -> None:
    """Create the view `versions`, with one row for each user and `valid_from`.

    Rows of one time fill each other's blanks, and the user's own files win over a vendor's. Where they still
    disagree, the value that sorts first is taken. A snapshot's last row, if closed, is followed by a blank one.
    """
    blanks = "".join(f", CASE WHEN count({name}) > 0 THEN '' END AS {name}" for name in traits)
    columns = [*CONTACT_COLUMNS, *traits]
    merged = [
        f"coalesce(min({name}) FILTER (_own AND {name} <> ''), min(nullif({name}, '')), min({name}))"
        for name in columns
    ]
    # Most ids have one row, which needs no merging.
    sql.execute(f"""
        CREATE VIEW with_endings AS
            FROM given
            UNION ALL BY NAME
            SELECT user_id, greatest(max(_valid_to), max(valid_from) + INTERVAL 1 MICROSECOND) AS valid_from,
                bool_or(_own) AS _own {blanks}
            FROM given WHERE _valid_to NOT NULL GROUP BY user_id HAVING max(_valid_to) <= getvariable('present');
        CREATE TABLE repeated AS SELECT user_id FROM with_endings GROUP BY user_id HAVING count(*) > 1;
        CREATE VIEW versions AS
            SELECT user_id, valid_from, _own, {", ".join(columns)}
            FROM with_endings ANTI JOIN repeated USING (user_id)
            UNION ALL
            SELECT user_id, valid_from, bool_or(_own), {", ".join(merged)}
            FROM with_endings SEMI JOIN repeated USING (user_id) GROUP BY user_id, valid_from""")


def _todays_values(traits: list[str]) -> str:
    """A query for one row per user: of each column the latest dated value, or else the undated one."""
    has_begun = "valid_from <= getvariable('present')"
    cells = [
        f"""coalesce(
            nullif(arg_max({name}, valid_from) FILTER (_own AND {has_begun}), ''),
            min({name}) FILTER (_own AND valid_from IS NULL),
            nullif(arg_max({name}, valid_from) FILTER ({has_begun}), ''),
            min({name}) FILTER (valid_from IS NULL)) AS {name}"""
        for name in (*CONTACT_COLUMNS, *traits)
    ]
    latest = f"max(valid_from) FILTER ({has_begun}) AS valid_from"
    return f"SELECT user_id, {latest}, {', '.join(cells)} FROM versions GROUP BY user_id"
