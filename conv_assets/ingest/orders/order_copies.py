"""Deduplicates orders that were exported more than once, keeping the latest copy of each.

The SQL groups the rows of `activity` that have an `order_id` at three levels:

- An **order** (`_order`) is known by its `kind`, `order_id` and user, so two shops may both have an order 1001.
- A **listing** (`_listing`) is all that one export says about an order at one `_updated_at`, or in one nested record.
- A **copy** (`_copy`) is one complete set of the order's lines. A listing is usually one copy. It holds several if the
  export is a log of changes, or if exports were pasted into one file.

The steps below find the listings, learn how each export is laid out, split the listings into copies, choose the latest
copy of each order, and drop the lines that are repeated within it.
"""

import duckdb

from conv_assets.ingest.orders.order_sql import HALF_A_CENT

# Step 1. Negative rows at a time of their own are a credit note. It adds to its order instead of replacing it, so it
# is a listing by itself.
_FIND_LISTINGS = """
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

-- Only a listing in which an item recurs can hold two copies. It has versions if the item's status or refund differs.
CREATE TABLE recurring AS
SELECT _listing, bool_or(has_versions) AS _has_versions FROM (
    SELECT _listing, min(hash(_status, _state, _refund)) <> max(hash(_status, _state, _refund)) AS has_versions
    FROM listed WHERE _record IS NULL GROUP BY _listing, _item HAVING count(*) > 1
) GROUP BY _listing;
"""

# Step 2. `_run` numbers the stretches of adjacent rows with one order id, so a listing with several runs is
# interrupted by other orders.
_LEARN_LAYOUTS = """
CREATE TABLE listings AS
SELECT _export, _listing, min(_run) < max(_run) AS is_interrupted,
    bool_or(_omits_order_cells) AS has_line_without_order_cells, min(_item) <> max(_item) AS has_several_items
FROM listed
WHERE _row_order_is_known AND _export IN (SELECT _export FROM listed SEMI JOIN recurring USING (_listing))
GROUP BY ALL;

CREATE TABLE interrupted AS
SELECT _export, _listing, min(first_item) = max(first_item) AS _resumes_with_first_item FROM (
    SELECT _export, _listing, arg_min(_item, _position) AS first_item
    FROM listed SEMI JOIN (FROM listings WHERE is_interrupted) USING (_listing) GROUP BY _export, _listing, _run
) GROUP BY ALL;

CREATE TABLE export_layouts AS
FROM (
    -- Some exports, such as Shopify's, write the customer, time and status on an order's first line only. Only
    -- orders of several lines can show that, so it is assumed if more than half as many listings do show it as
    -- have several items.
    SELECT _export,
        count_if(has_line_without_order_cells) > 0.5 * count_if(has_several_items) AS _fills_first_lines_only
    FROM listings GROUP BY _export
) LEFT JOIN (
    -- In an export that is shuffled, or sorted by product, most interrupted orders resume with another item.
    SELECT _export, avg(_resumes_with_first_item::INT) > 0.5 AS _keeps_lines_together
    FROM interrupted GROUP BY _export
) USING (_export);
"""

# Step 3. The lines of a listing are first split into versions by their status and refund. Within a version, the items
# A, B, A may be one order with two lines of A, or an order A, B that starts again. A line can start a new copy only if
# it repeats the version's first item, and it does so only if one of the four signs below is present as well.
_STARTS_COPY = f"""
    _row_order_is_known AND line_number > 1 AND _item = first_item
    AND _key IS NULL  -- With `unique_by`, step 5 tells repeated lines by their ids.
    AND NOT _omits_order_cells
    AND (
        -- Other orders came in between, in an export that does not scatter an order's lines.
        (follows_other_orders AND _resumes_with_first_item AND _keeps_lines_together)
        -- It has the order's cells, in an export that writes them on first lines only.
        OR _fills_first_lines_only
        -- It makes up the order's whole subtotal, which leaves no room for another line.
        OR (value > 0 AND abs(value - _discount - _subtotal) < {HALF_A_CENT})
        -- It opens a second half that repeats the first half line by line, as in A, B, A, B.
        OR (halves_are_equal AND line_number = half + 1)
    )
"""
_SPLIT_INTO_COPIES = f"""
CREATE TABLE copy_numbers AS
WITH versioned AS (
    SELECT *, if(_has_versions, hash(_status, _state, _refund), 0) AS _version, hash(_item, value, timestamp) AS line
    FROM listed JOIN recurring USING (_listing)
), ordered AS (
    SELECT *, row_number() OVER in_order AS line_number, count(*) OVER (PARTITION BY _listing, _version) // 2 AS half,
        first(_item) OVER in_order AS first_item, _run <> lag(_run) OVER in_order AS follows_other_orders
    FROM versioned WINDOW in_order AS (PARTITION BY _listing, _version ORDER BY _file, _position)
), doubled AS (
    SELECT _listing, _version, true AS halves_are_equal FROM ordered GROUP BY _listing, _version
    HAVING min(_item) <> max(_item)
        AND list(line ORDER BY line_number) FILTER (line_number <= half)
            = list(line ORDER BY line_number) FILTER (line_number > half)
), marked AS (
    SELECT *, {_STARTS_COPY} AS starts_copy
    FROM ordered LEFT JOIN doubled USING (_listing, _version) LEFT JOIN export_layouts USING (_export)
    LEFT JOIN interrupted USING (_export, _listing)
), numbered AS (
    SELECT *, count(*) FILTER (starts_copy) OVER (PARTITION BY _listing, _version ORDER BY line_number) AS number
    FROM marked
)
SELECT _file, _position, hash(concat_ws('|', _listing, _version, number)) AS _numbered FROM numbered;

CREATE VIEW copied AS
SELECT * EXCLUDE (_numbered), coalesce(_numbered, _listing) AS _copy
FROM listed LEFT JOIN copy_numbers USING (_file, _position);

CREATE TABLE copies AS
SELECT _copy, _order, _credited_at, _export, _name_pattern, _updated_at, kind, order_id, min(timestamp) AS placed_at,
    min(_item) AS item, max(value) AS largest_value, max(_refund) AS refund,
    bool_and(_state = 'refunded') AS is_refunded, bool_and(_state = 'waiting') AS is_waiting,
    bool_and(_state = 'cancelled') AS is_cancelled, max(if(_row_order_is_known, _position, 0)) AS last_position,
    max(hash(_status, _item, value)) AS content
FROM copied GROUP BY ALL;
"""

# Step 4. Of the copies that have an `_updated_at`, only the latest stay in the running. That time says nothing about
# a copy without one, so the remaining copies are ranked by these sort keys, latest first.
_LATER_BY_STATE = "is_refunded DESC, refund DESC, is_waiting"
"""A refund is never undone, and an order does not go back to waiting for its payment."""
_LATER_WITHIN_PATTERN = (
    f"{_LATER_BY_STATE}, _export DESC, _updated_at DESC NULLS LAST, placed_at DESC, is_cancelled DESC, "
    "last_position DESC, content"
)
"""For exports whose names differ only in numbers, where higher numbers are later."""
_LATER_ACROSS_PATTERNS = f"{_LATER_BY_STATE}, is_cancelled DESC, newest_order DESC, _export DESC"
"""For exports with unrelated names. The name pattern that holds the newest order is taken to be the later one."""

# What copies of different users must share, besides their id and time, to be one order. Two shops may well reach one
# number on one day, so a bare date needs the same item or amount. In any time zone, midnight is on a quarter hour.
_FINGERPRINT = """coalesce(
    'item ' || item,
    if(epoch(placed_at) % 900 <> 0, 'has a time of day', NULL),
    'amount ' || largest_value,
    'matches no other user ' || _order
)"""

_CHOOSE_LATEST = f"""
CREATE TABLE contested AS
WITH shared_ids AS (
    SELECT kind, order_id FROM copies GROUP BY ALL HAVING count(*) > 1
), patterns AS (
    SELECT _name_pattern, max(placed_at) AS newest_order FROM copies GROUP BY _name_pattern
)
SELECT copies.*, newest_order FROM copies JOIN patterns USING (_name_pattern)
SEMI JOIN shared_ids AS shared ON copies.order_id = shared.order_id AND copies.kind IS NOT DISTINCT FROM shared.kind;

CREATE TABLE latest_of_user AS
WITH not_outdated AS (
    FROM contested
    QUALIFY _updated_at IS NULL OR _updated_at = max(_updated_at) OVER (PARTITION BY _order, _credited_at)
), latest_within_pattern AS (
    FROM not_outdated
    QUALIFY row_number() OVER (PARTITION BY _order, _credited_at, _name_pattern ORDER BY {_LATER_WITHIN_PATTERN}) = 1
)
FROM latest_within_pattern
QUALIFY row_number() OVER (PARTITION BY _order, _credited_at ORDER BY {_LATER_ACROSS_PATTERNS}) = 1;

-- An order's user may change between two exports, as when a guest opens an account. That is ruled out for an id
-- which a single export gives to several users.
CREATE TABLE replaced AS
WITH reused_ids AS (
    SELECT DISTINCT kind, order_id, true AS is_reused
    FROM contested GROUP BY kind, order_id, _export HAVING min(_order) <> max(_order)
), matched AS (
    SELECT latest.*, if(is_reused, _order::TEXT, {_FINGERPRINT}) AS fingerprint
    FROM latest_of_user AS latest LEFT JOIN reused_ids AS reused
        ON latest.order_id = reused.order_id AND latest.kind IS NOT DISTINCT FROM reused.kind
), not_outdated AS (
    FROM matched QUALIFY _updated_at IS NULL
        OR _updated_at = max(_updated_at) OVER (PARTITION BY kind, order_id, _credited_at, placed_at, fingerprint)
), latest_of_any_user AS (
    FROM not_outdated QUALIFY row_number() OVER (
        PARTITION BY kind, order_id, _credited_at, placed_at, fingerprint ORDER BY {_LATER_ACROSS_PATTERNS}) = 1
)
SELECT _copy FROM contested ANTI JOIN latest_of_any_user USING (_copy);
"""

# Step 5. Lines with one `unique_by` are the same line. So are rows that name no item and are alike in time and value.
_DROP_REPEATED_LINES = """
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
    `order_files.describe_files`, and each line's `_position` and `_run` in its file. `latest_lines` adds `_copy`,
    which is the same for the lines of one order, `_item`, and `_credited_at`, which is the time of a credit note.
    """
    for statements in (
        _FIND_LISTINGS,
        _LEARN_LAYOUTS,
        _SPLIT_INTO_COPIES,
        _CHOOSE_LATEST,
        _DROP_REPEATED_LINES,
    ):
        sql.execute(statements)
    [(replaced,)] = sql.execute("SELECT count(*) FROM copied SEMI JOIN replaced USING (_copy)").fetchall()
    return replaced
