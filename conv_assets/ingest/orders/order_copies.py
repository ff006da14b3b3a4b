"""Which rows are one copy of an order, and which copy of each order is the latest.

An order is known by its `order_id`, `kind` and user, so that two shops may both have an order 1001. Each export that
holds it has a copy of it. One export has several if it is a log of changes, or if exports were pasted together.
"""

import duckdb

from conv_assets.ingest.orders.order_sql import HALF_A_CENT

# A `_listing` is all that one export says of an order at one `_updated_at`, or in one nested record. Negative rows
# at a time of their own are a credit note: it adds to its order instead of replacing it, so it is listed apart.
_LISTINGS = """
CREATE VIEW keyed AS
SELECT *, hash(concat_ws(chr(31), coalesce(kind, ''), order_id, user_id)) AS _order,
    coalesce(item_id, text, category, url) AS _item
FROM exported;

CREATE TABLE credit_notes AS
SELECT _export, _order, timestamp, timestamp AS _credited_at
FROM keyed SEMI JOIN (FROM keyed WHERE value < 0) USING (_order)
GROUP BY ALL HAVING bool_and(coalesce(value < 0, false));

CREATE TABLE listed AS
SELECT *, hash(concat_ws('|', _export, _order, 'u' || _updated_at, 'c' || _credited_at, _file || 'r' || _record))
    AS _listing
FROM keyed LEFT JOIN credit_notes USING (_export, _order, timestamp);
"""

# Only a listing in which an item recurs can hold two copies. `_run` counts the changes of order id down a file.
_HABITS = """
CREATE TABLE recurring AS
SELECT _listing, bool_or(has_versions) AS _has_versions FROM (
    SELECT _listing, min(hash(_status, _state, _refund)) <> max(hash(_status, _state, _refund)) AS has_versions
    FROM listed WHERE _record IS NULL GROUP BY _listing, _item HAVING count(*) > 1
) GROUP BY _listing;

CREATE TABLE listings AS
SELECT _export, _listing, min(_run) < max(_run) AS is_interrupted, bool_or(_continues) AS continues,
    min(_item) <> max(_item) AS has_several_items
FROM listed WHERE _in_sequence AND _export IN (SELECT _export FROM listed SEMI JOIN recurring USING (_listing))
GROUP BY ALL;

CREATE TABLE interrupted AS
SELECT _export, _listing, min(first_item) = max(first_item) AS _resumes_from_start FROM (
    SELECT _export, _listing, arg_min(_item, _position) AS first_item
    FROM listed SEMI JOIN (FROM listings WHERE is_interrupted) USING (_listing) GROUP BY _export, _listing, _run
) GROUP BY ALL;

-- In an export that is shuffled, or sorted by product, most interrupted orders resume with another item.
CREATE TABLE habits AS
FROM (
    SELECT _export, 2 * count_if(continues) > count_if(has_several_items) AS _states_orders_once
    FROM listings GROUP BY _export
) LEFT JOIN (
    SELECT _export, avg(_resumes_from_start::INT) > 0.5 AS _keeps_lines_together FROM interrupted GROUP BY _export
) USING (_export);
"""

# Within a listing, an item that recurs with another status or refund shows that there are several versions. Within a
# version, a new copy starts where the first item comes again, and is not a second line of that item: it follows
# other orders, or it restates the cells of a first line, or it makes up the subtotal by itself, or from there on all
# the lines repeat.
_COPIES = f"""
CREATE TABLE copy_numbers AS
WITH versioned AS (
    SELECT *, if(_has_versions, hash(_status, _state, _refund), 0) AS _version, hash(_item, value, timestamp) AS line
    FROM listed JOIN recurring USING (_listing)
), placed AS (
    SELECT *, row_number() OVER in_order AS place, count(*) OVER (PARTITION BY _listing, _version) // 2 AS half,
        first(_item) OVER in_order AS first_item, _run <> lag(_run) OVER in_order AS follows_other_orders
    FROM versioned WINDOW in_order AS (PARTITION BY _listing, _version ORDER BY _file, _position)
), doubled AS (
    SELECT _listing, _version, true AS is_doubled FROM placed GROUP BY _listing, _version
    HAVING min(_item) <> max(_item)
        AND list(line ORDER BY place) FILTER (place <= half) = list(line ORDER BY place) FILTER (place > half)
), marked AS (
    SELECT *, _in_sequence AND _key IS NULL AND place > 1 AND _item = first_item AND NOT _continues AND (
        (follows_other_orders AND _resumes_from_start AND _keeps_lines_together)
        OR _states_orders_once
        OR (value > 0 AND abs(value - _discount - _subtotal) < {HALF_A_CENT})
        OR (is_doubled AND place = half + 1)
    ) AS starts_copy
    FROM placed LEFT JOIN doubled USING (_listing, _version) LEFT JOIN habits USING (_export)
    LEFT JOIN interrupted USING (_export, _listing)
), numbered AS (
    SELECT *, count(*) FILTER (starts_copy) OVER (PARTITION BY _listing, _version ORDER BY place) AS number
    FROM marked
)
SELECT _file, _position, hash(concat_ws('|', _listing, _version, number)) AS _numbered FROM numbered;

CREATE VIEW copied AS
SELECT * EXCLUDE (_numbered), coalesce(_numbered, _listing) AS _copy
FROM listed LEFT JOIN copy_numbers USING (_file, _position);

CREATE TABLE copies AS
SELECT _copy, _order, _credited_at, _export, _series, _updated_at, kind, order_id, min(timestamp) AS placed_at,
    min(_item) AS item, max(_refund) AS refund, bool_and(_state = 'refunded') AS is_refunded,
    bool_and(_state = 'waiting') AS is_waiting, bool_and(_state = 'cancelled') AS is_cancelled,
    max(if(_in_sequence, _position, 0)) AS last_position, max(hash(_status, _item, value)) AS content
FROM copied GROUP BY ALL;
"""

_CERTAINLY_LATER = "_updated_at DESC NULLS LAST, is_refunded DESC, refund DESC, is_waiting"
"""A refund is never undone, and an order does not go back to waiting for its payment."""
_LATER_IN_SERIES = (
    f"{_CERTAINLY_LATER}, _export DESC, placed_at DESC, is_cancelled DESC, last_position DESC, content"
)
_LATER_ACROSS_SERIES = f"{_CERTAINLY_LATER}, is_cancelled DESC, newest_order DESC, _export DESC"

# The last step finds an order whose customer was changed between two exports, as when a guest opens an account.
_LATEST = f"""
CREATE TABLE contested AS
WITH shared_ids AS (
    SELECT kind, order_id FROM copies GROUP BY ALL HAVING count(*) > 1
), series AS (
    SELECT _series, max(placed_at) AS newest_order FROM copies GROUP BY _series
)
SELECT copies.*, newest_order FROM copies JOIN series USING (_series)
SEMI JOIN shared_ids AS shared ON copies.order_id = shared.order_id AND copies.kind IS NOT DISTINCT FROM shared.kind;

CREATE TABLE replaced AS
WITH latest_in_series AS (
    FROM contested
    QUALIFY row_number() OVER (PARTITION BY _order, _credited_at, _series ORDER BY {_LATER_IN_SERIES}) = 1
), latest_of_user AS (
    FROM latest_in_series
    QUALIFY row_number() OVER (PARTITION BY _order, _credited_at ORDER BY {_LATER_ACROSS_SERIES}) = 1
), reused_ids AS (
    SELECT DISTINCT order_id FROM contested GROUP BY order_id, _export HAVING min(_order) <> max(_order)
), latest AS (
    FROM latest_of_user QUALIFY order_id IN (FROM reused_ids) OR row_number() OVER (
        PARTITION BY kind, order_id, _credited_at, placed_at, item ORDER BY {_LATER_ACROSS_SERIES}) = 1
)
SELECT _copy FROM contested ANTI JOIN latest USING (_copy);
"""

# Lines with one `unique_by` are the same line. So are rows that name no item and are alike in time and value.
_DISTINCT_LINES = """
CREATE TABLE repeated_lines AS
SELECT _file, _position FROM copied SEMI JOIN recurring USING (_listing) WHERE _key NOT NULL OR _item IS NULL
QUALIFY row_number() OVER (
    PARTITION BY _copy, coalesce(_key, concat_ws('|', timestamp, value)) ORDER BY timestamp, _item, value) > 1;

CREATE VIEW latest_lines AS
FROM copied ANTI JOIN replaced USING (_copy) ANTI JOIN repeated_lines USING (_file, _position);
"""


def keep_latest_copies(sql: duckdb.DuckDBPyConnection) -> int:
    """Create the view `latest_lines` from the view `exported`, and return the number of lines that were replaced.

    `exported` has the lines of all files, with the columns of `order_sql.ORDER_NOTES` and of
    `order_files.describe_files`. `latest_lines` adds `_copy`, which is the same for the lines of one order, `_item`,
    and `_credited_at`, which is the time of a credit note.
    """
    for statements in (_LISTINGS, _HABITS, _COPIES, _LATEST, _DISTINCT_LINES):
        sql.execute(statements)
    [(replaced,)] = sql.execute("SELECT count(*) FROM copied SEMI JOIN replaced USING (_copy)").fetchall()
    return replaced
