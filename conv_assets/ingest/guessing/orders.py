"""Finds what identifies an order, and which orders were paid."""

import re
from typing import Literal

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.amounts import has_value
from conv_assets.ingest.guessing.column import Column, determines, words_of
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.ledgers import entry_type_column
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.orders.statuses import known_status

_CALLED_OFF = re.compile(
    r"cancel|void|fail|^(wc_)?refunded|storn|declin|denied|reject|fraud|trash|revers|annul"
)
_NOT_YET_PAID = re.compile(
    r"(^|_)(un|not_)paid|draft|abandon|incomplete|expired|(await|pending)[a-z]*_pay|pay[a-z]*_pending"
)
_PAID = re.compile(
    r"(^|_)(paid|complete|shipped|delivered|fulfilled|dispatched|succe|settled)|partial[a-z]*_refund"
    r"|^(bezahlt|versandt|versendet|abgeschlossen|pagado|enviado|payé|payée|livré|livrée)$"
)
_MOST_STATUSES = 40


def find_order(sample: FileSample, times: Column, person: Column | None) -> Column | None:
    """Return the column whose rows with one value are the lines of one order: one buyer, one time, one status."""
    status = status_column(sample)
    has_other_events = sample.filled(roles.KIND) is not None and not entry_type_column(sample)

    def is_order(column: Column) -> bool:
        if column.filled_share < 0.9 * times.filled_share and not (
            has_other_events and roles.ORDER.knows(column)
        ):
            return False
        # A cart, its payment and its refund are events of one order at different times, and not its lines.
        is_one_event = determines(column, times, 0.9) and (not status or determines(column, status, 1))
        return is_one_event and (not person or determines(column, person))

    if named := sample.filled(roles.ORDER, is_order):
        return named
    if has_other_events or not has_value(sample):
        return None
    unnamed = [
        column
        for column in sample.columns
        if column is not person
        and column.repeats
        and column.holds_codes
        and column.filled_share == 1
        and all(role.rank(column) is None for role in roles.ALL)
        and determines(column, times, 1)
        and column.distinct_ids >= 0.9 * times.distinct_ids > 1
    ]
    return next(filter(is_order, [*unnamed, *sample.candidates(roles.ROW_ID)]), None)


def status_column(sample: FileSample) -> Column | None:
    """Return the column that says whether an order was paid."""
    return next(iter(_status_columns(sample)), None)


def _status_columns(sample: FileSample) -> list[Column]:
    def holds_statuses(column: Column) -> bool:
        if len(column.values) > _MOST_STATUSES:
            return False
        # A bare `state` is more often a part of an address.
        return column.words != "state" or column.mostly(known_status)

    return [column for column in sample.candidates(roles.STATUS, holds_statuses) if not column.is_empty]


def map_statuses(guess: Guess, sample: FileSample) -> None:
    """Map the status, and leave out the orders that another column says were called off."""
    columns = _status_columns(sample)
    if columns:
        guess.map(status=columns[0])
        _explain_statuses(guess, columns[0])
    for column in columns[1:]:
        called_off = [f"!{value}" for value in sorted(column.values) if _CALLED_OFF.search(words_of(value))]
        guess.set("only", {column.name: called_off} if called_off else {}, "Leaves out cancelled orders.")
    guess.map(cancelled_at=sample.best(roles.CANCELLED_AT, lambda column: column.holds_dates))


def _explain_statuses(guess: Guess, status: Column) -> None:
    unknown = [value for value in sorted(status.values) if not known_status(value)]
    guessed = {value: meaning for value in unknown if (meaning := _likely_status(value))}
    guess.set("statuses", guessed, "Guessed from the words. An unpaid order converts nobody.")
    if unpaid := [value for value in sorted(status.values) if known_status(value) == "unpaid"]:
        guess.note("statuses", f"These count as unpaid, and convert nobody: {', '.join(unpaid)}.")
    if unsettled := [value for value in unknown if value not in guessed]:
        guess.doubts.append(
            f"Were the orders paid whose {status} is {', '.join(unsettled)}? The run stops until you say so for each, "
            f'as in statuses = {{ "{unsettled[0]}" = "paid" }} or "unpaid".'
        )


def _likely_status(value: str) -> Literal["paid", "unpaid"] | None:
    words = words_of(value)
    if _CALLED_OFF.search(words) or _NOT_YET_PAID.search(words):
        return "unpaid"
    return "paid" if _PAID.search(words) and not re.search("(^|_)not?_", words) else None


def leave_out_returns(guess: Guess, order: Column, quantity: Column) -> None:
    """Leave out the orders whose ids start with a letter that marks returns, as `C` does in many ledgers."""
    letters = order.cells.str.extract(r"^([A-Za-z]+)", expand=False)
    returned_share = (quantity.numbers < 0).groupby(letters).mean()
    if prefixes := [f"!{prefix}*" for prefix in returned_share.index[returned_share > 0.9]]:
        guess.set("only", {order.name: prefixes}, "Leaves out returns.")
