"""One batch of a file in the table's own columns and types, with the reason for each row that must go."""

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
    """The table's columns and the extra ones, row for row, and then:

    `_key`, the value of `unique_by` if that is set; the `ORDER_NOTES`, if the rows are activity with order ids;
    `_hash`, a digest of all these; `_row`, the row's number;
    `_reason` and `_value`, why it is dropped; and `_blanked`, true when an unreadable `value` became null.
    A column of text with few distinct values is a dictionary.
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
        salted = rows["_hash"].to_numpy() ^ (salt * rows["order_id"].is_valid().to_numpy())
        rows = rows.set_column(rows.column_names.index("_hash"), "_hash", pa.array(salted))
    return rows.drop_columns("_stop")


def _coded(query: BatchSql) -> dict[str, pa.ChunkedArray]:
    """The columns with few distinct values. What depends on one cell alone is worked out once for each of those."""
    by_row = {*["timestamp"] * bool(query.clock), *["event"] * bool(query.layout.flags)}
    return {
        name: column
        for name, (column, *others) in query.given.items()
        if is_coded(column) and not others and name not in by_row
    }


def _by_value(
    query: BatchSql, few: dict[str, pa.ChunkedArray]
) -> tuple[dict[str, str], dict[str, pa.ChunkedArray], np.ndarray]:
    """Clean the distinct values of the coded columns, side by side in one query.

    Returns their cells for the query by row, those of text as they are stored, and these ones' share of each
    row's hash.
    """
    hashes = np.zeros(len(query.cells.rows), np.uint64)
    if not few:
        return {}, {}, hashes
    writer, distinct = CellSql(query.feed, query.raw.sql), {n: values_of(c) for n, c in few.items()}
    most = max(map(len, distinct.values())) + 1  # The last value of each is null.
    cells = {
        name: query.cells_of(writer, name, [each.take(pa.array(at := np.arange(most), mask=at >= len(each)))])
        for name, each in distinct.items()
    }
    texts = [name for name in query.names if name in few and not query.raw.kind(name)]
    stored = [f'{query.parsed(name)} AS "{name}"' for name in texts]
    found = writer.run(f"""
        SELECT {", ".join(["*", *(f'{cell_hash(name)} AS "hash {name}"' for name in texts)])} FROM (
            SELECT {", ".join(["*", *stored])}
            FROM (SELECT _at, {", ".join(map(aliased, cells.values()))} FROM raw))""")

    def spread(name: str, alias: str) -> pa.ChunkedArray:
        return recoded(few[name], found[alias.strip('"')][: len(distinct[name])])

    for name in texts:
        codes = few[name].chunk(0).indices.fill_null(most - 1).to_numpy()
        hashes ^= found[f"hash {name}"].to_numpy()[codes]
    by_row = {alias: query.raw.add(spread(name, alias)) for name in cells for alias in cells[name]}
    return by_row, {name: spread(name, name) for name in texts}, hashes


def _rows(query: BatchSql) -> pa.Table:
    cells, done, hashes = _by_value(query, few := _coded(query))
    for name in dict.fromkeys([*query.names, *query.given]):
        if query.clock and name == "timestamp":
            cells[raw(name)] = "clock"
        elif name not in few:
            cells |= query.cells_of(query.raw, name, list(map(decoded, query.given.get(name, []))))
    cells |= {f'"{name}"': query.raw.add(column) for name, column in done.items()}
    stored = [*query.names, *["_key"] * bool(query.layout.key), *query.orders.notes]
    # Text that SQL would hand back as it is need not be copied out of it.
    same = {
        name: query.raw.columns[cell]
        for name in query.names
        if (cell := cells[raw(name)]) in query.raw.columns
        and name not in done
        and query.parsed(name) == raw(name)
    }
    judging = query.judging(cells, [name for name in stored if name not in done], same)
    query.raw.columns |= {
        "_row": query.cells.rows,
        "_element": query.cells.element,
        "_is_continuation": query.cells.is_continuation,
    }
    found = query.raw.run(judging)
    columns = dict(zip(found.column_names, found.columns, strict=True)) | done | same
    columns["_hash"] = _mixed(hashes ^ found["_hash"].to_numpy())
    return pa.table({name: columns[name] for name in (*stored, *NOTES, "_stop")})


def _mixed(hashes: np.ndarray) -> np.ndarray:
    """Without this, the sum over rows would hardly notice two rows that have swapped a cell."""
    hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> 29
