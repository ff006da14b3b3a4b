"""The rows of `activity` that have an `order_id`: the paid lines of each order's latest copy, at their net value.

Any file may change an order of any week, so the orders of all files are settled together, from their cleaned rows.
A week's slice is then written anew only if its settled lines have changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from conv_assets.ingest.cleaning.cleaned import with_rows
from conv_assets.ingest.cleaning.drops import REFUNDED, UNPAID
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.orders.order_copies import keep_latest_copies
from conv_assets.ingest.orders.order_files import describe_files
from conv_assets.ingest.orders.order_sql import HALF_A_CENT, borne_discount
from conv_assets.ingest.parquet import write_query
from conv_assets.project import Scope, tables
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Folder
from conv_assets.project.tables.facts import FileFacts
from conv_assets.project.tables.sql import literal

REPLACED = "earlier copy of an order"
SUBTRACTED = "negative line, taken off its order"
REFUND_KINDS = "(order[ _-]?)?(refund(ed)?|return(ed)?|cancell?(ed|ation))"
"""A line of such a `kind` is money paid back, whether or not its value has a minus."""

# A negative line comes off the order's lines of the same item, or else off all of them. It may have a `kind` of its
# own, such as `refund`. One whose order is not in the input stays a row. Sums are decimal, so their order is no matter.
_NET_LINES = f"""
CREATE MACRO total(amount) AS coalesce(sum(try_cast(amount AS DECIMAL(38, 9))), 0)::DOUBLE;
CREATE VIEW sold AS FROM latest_lines WHERE coalesce(value, 0) >= 0;
CREATE TABLE negative AS FROM latest_lines WHERE value < 0;

CREATE TABLE credited_items AS
SELECT _copy, order_id, user_id, _item, total(value) AS worth
FROM sold SEMI JOIN negative USING (order_id, user_id) GROUP BY ALL;

CREATE TABLE credits AS
SELECT orders._copy, negative._item, items.worth, total(-negative.value) AS amount,
    bool_or(negative._credited_at NOT NULL) AS is_refund
FROM negative JOIN (SELECT DISTINCT _copy, order_id, user_id FROM credited_items) AS orders USING (order_id, user_id)
LEFT JOIN credited_items AS items ON items._copy = orders._copy AND items._item IS NOT DISTINCT FROM negative._item
WHERE negative._state IN ('paid', 'refunded') GROUP BY ALL;

CREATE VIEW after_returns AS
SELECT sold.*, coalesce(worth > 0 AND worth - amount < {HALF_A_CENT}, false) AS _is_returned,
    CASE WHEN worth > 0 THEN value * greatest(1 - amount / worth, 0) ELSE value END AS _kept
FROM sold LEFT JOIN credits ON sold._copy = credits._copy AND sold._item IS NOT DISTINCT FROM credits._item;

CREATE TABLE totals AS
WITH stated AS (
    SELECT _copy, min(timestamp) AS _placed_at, total(if(_state = 'paid', value, 0)) AS gross,
        total(if(_state = 'paid', _kept, 0)) AS _worth, max(_discount) AS discount, max(_subtotal) AS subtotal,
        max(_refund) AS refund
    FROM after_returns GROUP BY _copy
), other_credits AS (
    SELECT _copy, total(amount) AS credit, bool_or(is_refund) AS is_refund FROM credits
    WHERE coalesce(worth, 0) = 0 GROUP BY _copy
)
SELECT _copy, _placed_at, _worth,
    {borne_discount("gross", "discount", "subtotal")} + refund + coalesce(credit, 0) AS _deducted,
    (refund > 0 OR coalesce(is_refund, false)) AND gross > 0 AND _worth - _deducted < {HALF_A_CENT} AS _is_paid_back
FROM stated LEFT JOIN other_credits USING (_copy);

CREATE VIEW judged AS
SELECT * REPLACE (
    _placed_at AS timestamp,
    CASE WHEN _deducted > 0 AND _worth > 0 THEN round(_kept * greatest(1 - _deducted / _worth, 0), 9)
        WHEN _kept <> value THEN round(_kept, 9) ELSE value END AS value
), CASE WHEN _state = 'refunded' THEN '{REFUNDED}' WHEN _state <> 'paid' THEN '{UNPAID}'
    WHEN _is_returned OR _is_paid_back THEN '{REFUNDED}' END AS _reason
FROM after_returns JOIN totals USING (_copy)
UNION ALL BY NAME
SELECT *, CASE WHEN _state NOT IN ('paid', 'refunded') THEN '{UNPAID}'
    WHEN (order_id, user_id) IN (SELECT (order_id, user_id) FROM credited_items) THEN '{SUBTRACTED}' END AS _reason
FROM negative;
"""


@dataclass(frozen=True)
class SettledOrders:
    """The lines that go into `activity`, and the count of those that do not."""

    url: str = ""
    """A Parquet file of the lines, sorted by time."""
    weeks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The number of lines and their digest, by the day number of the week's Monday."""
    dropped: dict[str, int] = field(default_factory=dict)


def settle_orders(
    scope: Scope, inputs: Sequence[Input], files: Sequence[FileFacts], folder: Folder
) -> SettledOrders:
    """Settle the orders of a log's files, and write their lines into `folder`."""
    with_orders = [source for source, file in zip(inputs, files, strict=True) if file.order_rows]
    if not with_orders:
        return SettledOrders()
    with scope.sql() as sql:
        columns = _scan_lines(sql, describe_files(with_orders, with_rows(scope, with_orders)))
        replaced = keep_latest_copies(sql)
        sql.execute(_NET_LINES)
        sql.execute(f"CREATE TABLE settled AS SELECT {columns}, _reason, _state, _status FROM judged")
        sql.execute(
            "CREATE VIEW kept AS SELECT * EXCLUDE (_reason, _state, _status) FROM settled WHERE _reason IS NULL"
        )
        _warn_if_mostly_waiting(sql)
        dropped = sql.execute(
            "SELECT _reason, count(*) FROM settled WHERE _reason NOT NULL GROUP BY 1"
        ).fetchall()
        weeks = sql.execute("""
            SELECT date_trunc('week', timestamp)::DATE - DATE '1970-01-01', count(*), sum(hash(hash(*COLUMNS(*))))
            FROM kept GROUP BY 1""").fetchall()
        folder.create()
        write_query(sql, "FROM kept ORDER BY timestamp", folder, tables.ROWS)
    return SettledOrders(
        url=folder.url(tables.ROWS),
        weeks={monday: (rows, digest) for monday, rows, digest in weeks},
        dropped={REPLACED: replaced, **dict(dropped)},
    )


def _scan_lines(sql: duckdb.DuckDBPyConnection, files: pa.Table) -> str:
    """Create the view `exported` of the lines in these files, and return the select list that gives their stored form.

    Extra columns are renamed in the view, so that none can be taken for a column that a query works out.
    """
    sql.register("order_files", files)
    urls = ", ".join(literal(tables.exact(url)) for url in files["_url"].to_pylist())
    lines = f"read_parquet([{urls}], union_by_name = true, hive_partitioning = false, filename = '_url')"
    present = sql.sql(f"FROM {lines}").columns
    standard = tables.SCHEMAS["activity"].names
    extra = sorted(name for name in present if name not in standard and not name.startswith("_"))
    selected = [f'"{name}" AS "extra {name}"' if name in extra else name for name in present]
    if "_key" not in present:
        selected.append("NULL::VARCHAR AS _key")
    sql.execute(f"""
        CREATE VIEW exported AS
        SELECT * EXCLUDE (_url) REPLACE (if(regexp_full_match(kind, '{REFUND_KINDS}'), -abs(value), value) AS value)
        FROM (SELECT {", ".join(selected)} FROM {lines}) JOIN order_files USING (_url)""")
    return ", ".join([*standard, *(f'"extra {name}" AS "{name}"' for name in extra)])


def _warn_if_mostly_waiting(sql: duckdb.DuckDBPyConnection) -> None:
    """A shop that is paid on delivery may never mark its orders as paid."""
    [(waiting, paid, status)] = sql.execute("""
        SELECT count_if(_state = 'waiting'), count_if(_state = 'paid'), mode(_status) FILTER (_state = 'waiting')
        FROM settled""").fetchall()
    if waiting > paid > 0:
        log.warning(
            "activity: most orders have a status such as %r, and convert nobody. If they are paid on delivery, "
            'set ingest.statuses = { "%s" = "paid" }.',
            status,
            status,
        )
