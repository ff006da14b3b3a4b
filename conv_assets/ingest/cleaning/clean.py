"""Cleans one batch: gives it the table's columns and types, and marks the rows to drop."""

import zlib

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.ingest.cleaning import rules
from conv_assets.ingest.cleaning.batch_sql import BatchSql, aliased, cell_hash
from conv_assets.ingest.cleaning.cell_sql import CellSql
from conv_assets.ingest.cleaning.cells import Cells
from conv_assets.ingest.cleaning.coding import decoded, is_coded, recoded, values_of
from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.cleaning.rules import raw
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.formats.batches import Input
from conv_assets.project.basics.errors import InputError

NOTES = ["_hash", "_row", "_reason", "_value", "_blanked"]


def clean(cells: Cells, layout: Layout, source: Input, sql: duckdb.DuckDBPyConnection) -> pa.Table:
    """Return a batch's rows, typed and in their order. Raises `InputError` for a cell that must stop the run.

    No row is dropped here. Text columns with few distinct values are dictionary-encoded.

    Returns:
        The table's columns and the extra ones, followed by:
        _key: The value of `unique_by`, if that is set.
        ORDER_NOTES: Those columns, if the rows are activity with order ids.
        _hash: A digest of all the above.
        _row: The row's number in its input.
        _reason, _value: Why the row is to be dropped, and the cell at fault. They are null for a good row.
        _blanked: Whether an unreadable `value` became null.
    """
    try:
        rows = _rows(BatchSql(cells, layout, sql))
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source.url} cannot be read with its ingest settings: {cause}") from None
    if rows["_stop"].null_count < len(rows):
        first = rows.filter(rows["_stop"].is_valid())[:1].to_pylist()[0]
        kind, name, value = first["_stop"].split(":", 2)
        shown = (
            "the value" if source.feed.table in ("users", "identities", "opt_outs") else repr(masked(value))
        )
        where = f"{source.url}, row {first['_row']}, column {layout.title(name)}"
        raise InputError(f"{where}: {shown} {rules.STOPS[kind]}.")
    if "_state" in rows.column_names:
        # The name of a file bears on which copy of an order is the latest, so renaming it must change its digest.
        salt = np.uint64(zlib.crc32(source.name.encode(errors="replace")))
        hashes = rows["_hash"].to_numpy()
        salted = np.where(rows["order_id"].is_valid().to_numpy(), hashes ^ salt, hashes)
        rows = rows.set_column(rows.column_names.index("_hash"), "_hash", pa.array(salted))
    return rows.drop_columns("_stop")


def _coded(query: BatchSql) -> dict[str, pa.ChunkedArray]:
    """Return the dictionary-encoded columns that can be cleaned once per distinct value instead of once per row."""
    by_row = set()
    if query.clock:
        by_row.add("timestamp")
    if query.layout.flags:
        by_row.add("event")
    return {
        name: column
        for name, (column, *others) in query.given.items()
        if is_coded(column) and not others and name not in by_row
    }


def _by_value(
    query: BatchSql, coded_columns: dict[str, pa.ChunkedArray]
) -> tuple[dict[str, str], dict[str, pa.ChunkedArray], np.ndarray]:
    """Clean the distinct values of the dictionary-encoded columns, side by side in one query.

    Returns:
        The expressions for their cells in the query by row, the stored form of those that are text, and each
        row's hash over these text columns.
    """
    hashes = np.zeros(len(query.cells.rows), np.uint64)
    if not coded_columns:
        return {}, {}, hashes
    writer = CellSql(query.feed, query.raw.sql)
    distinct = {name: values_of(column) for name, column in coded_columns.items()}
    # All are padded with nulls to one length, which leaves at least one null to stand for the null cells.
    length = max(map(len, distinct.values())) + 1
    positions = np.arange(length)
    cells = {
        name: query.cells_of(writer, name, [values.take(pa.array(positions, mask=positions >= len(values)))])
        for name, values in distinct.items()
    }
    texts = [name for name in query.names if name in coded_columns and not query.raw.kind(name)]
    stored = [f'{query.parsed(name)} AS "{name}"' for name in texts]
    cleaned = writer.run(f"""
        SELECT {", ".join(["*", *(f'{cell_hash(name)} AS "hash {name}"' for name in texts)])} FROM (
            SELECT {", ".join(["*", *stored])}
            FROM (SELECT _at, {", ".join(map(aliased, cells.values()))} FROM raw))""")

    def spread(name: str, alias: str) -> pa.ChunkedArray:
        return recoded(coded_columns[name], cleaned[alias.strip('"')][: len(distinct[name])])

    for name in texts:
        codes = coded_columns[name].chunk(0).indices.fill_null(length - 1).to_numpy()
        hashes ^= cleaned[f"hash {name}"].to_numpy()[codes]
    by_row = {alias: query.raw.add(spread(name, alias)) for name in cells for alias in cells[name]}
    return by_row, {name: spread(name, name) for name in texts}, hashes


def _rows(query: BatchSql) -> pa.Table:
    """Clean the dictionary-encoded columns by value and the others by row, and join the results."""
    coded_columns = _coded(query)
    cells, cleaned_by_value, hashes = _by_value(query, coded_columns)
    for name in dict.fromkeys([*query.names, *query.given]):
        if query.clock and name == "timestamp":
            cells[raw(name)] = "clock"
        elif name not in coded_columns:
            cells |= query.cells_of(query.raw, name, list(map(decoded, query.given.get(name, []))))
    cells |= {f'"{name}"': query.raw.add(column) for name, column in cleaned_by_value.items()}
    key = ["_key"] if query.layout.key else []
    stored = [*query.names, *key, *query.orders.notes]
    # Text that SQL would hand back as it is need not be copied out of it.
    unchanged = {
        name: query.raw.columns[cell]
        for name in query.names
        if (cell := cells[raw(name)]) in query.raw.columns
        and name not in cleaned_by_value
        and query.parsed(name) == raw(name)
    }
    row_query = query.row_query(cells, [name for name in stored if name not in cleaned_by_value], unchanged)
    query.raw.columns |= {
        "_row": query.cells.rows,
        "_element": query.cells.element,
        "_is_continuation": query.cells.is_continuation,
    }
    result = query.raw.run(row_query)
    columns = dict(zip(result.column_names, result.columns, strict=True)) | cleaned_by_value | unchanged
    columns["_hash"] = _mixed(hashes ^ result["_hash"].to_numpy())
    return pa.table({name: columns[name] for name in (*stored, *NOTES, "_stop")})


def _mixed(hashes: np.ndarray) -> np.ndarray:
    """Scramble the hashes. Otherwise their sum would hardly change when two rows swap a cell."""
    hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> 29
