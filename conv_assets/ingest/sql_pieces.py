"""Runs work on many files or slices in parallel, in batches that each share one SQL connection."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Protocol, TypeVar

import duckdb

from conv_assets.project import Scope
from conv_assets.project.basics.progress import tracked

T = TypeVar("T")
R = TypeVar("R")
PIECE_BYTES = 8_000_000


class Sized(Protocol):
    """A file or a slice to work on."""

    @property
    def size(self) -> int:
        """The approximate size in bytes."""


S = TypeVar("S", bound=Sized)


def map_with_sql(
    scope: Scope,
    work: Callable[[Scope, duckdb.DuckDBPyConnection, S], R],
    items: Sequence[S],
    what: str,
) -> list[R]:
    """Return `work(scope, sql, item)` for each item, in order. `what` labels the progress bar.

    Consecutive small items share a connection, since opening one costs more than their work.
    """
    pieces: list[list[S]] = []
    room = 0
    for item in items:
        size = max(item.size, PIECE_BYTES // 16)
        room -= size
        if room < 0:
            pieces.append([])
            room = PIECE_BYTES - size
        pieces[-1].append(item)
    done = scope.engine.map(partial(_run_piece, scope, work), pieces)
    return list(chain.from_iterable(tracked(done, len(pieces), what)))


def _run_piece(scope: Scope, work: Callable[..., R], items: Sequence[T]) -> list[R]:
    with scope.sql() as sql:
        return [work(scope, sql, item) for item in items]
