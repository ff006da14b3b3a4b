"""SQL for what one row of `activity` says about its order: its status, its discounts and its refund.

A row without an `order_id` is an order by itself, and is settled here. A row with one carries these facts in the
columns `ORDER_NOTES` until `orders` has seen all the lines and copies of its order.
"""

from collections.abc import Collection

from conv_assets.ingest.cleaning import values
from conv_assets.ingest.cleaning.drops import REFUNDED, UNPAID
from conv_assets.ingest.cleaning.rules import plain, raw
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.orders import statuses
from conv_assets.project.tables.sql import sql_in

ORDER_NOTES = (
    "_state",  # a `statuses.State`
    "_status",  # as the export spells it
    "_discount",
    "_refund",
    "_subtotal",
    "_updated_at",
    "_omits_order_cells",  # whether the customer, time or status is blank, and taken from the order's first line
    "_record",  # the number of the record, where one record holds a whole order
)
HALF_A_CENT = 0.005
_NOT_CANCELLED = ("0", "false", "no", "0000-00-00", "0000-00-00 00:00:00")


def spell_status(layout: Layout, text: str) -> str:
    """Return the `statuses.State` of a status cell, or `?status` if it is unknown.

    A source whose `only` filters the status column has said which statuses count, so none of them is unknown.
    """
    if text.lower() in values.NO_VALUE:
        return "paid"
    state = statuses.order_state(text, layout.feed.statuses)
    patterns = [pattern for name in layout.status_filters for pattern in layout.feed.only[name]]
    if not patterns:
        return state or "?status"
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    is_wanted = any(statuses.matches(text, pattern) for pattern in wanted)
    is_excluded = any(statuses.matches(text, pattern[1:]) for pattern in patterns if pattern.startswith("!"))
    if is_excluded or (wanted and not is_wanted):
        return state if state and state != "paid" else "unpaid"
    return "paid" if is_wanted else state or "paid"


class OrderSql:
    """Writes expressions over the cells of a batch. `given` has the names of the columns that the batch has."""

    def __init__(self, layout: Layout, given: Collection[str]) -> None:
        self.feed = layout.feed
        self.given = set(given) if self.feed.table == "activity" else set()

    @property
    def notes(self) -> dict[str, str]:
        """The expression for each of the `ORDER_NOTES`, or none if the batch has no order ids."""
        if "order_id" not in self.given:
            return {}
        has_update_time = "order_updated_at" in self.given
        expressions = (
            self._state,
            f"lower({raw('status')})" if "status" in self.given else "NULL::VARCHAR",
            self._amount("order_discount"),
            self._amount("order_refund"),
            self._number("order_subtotal"),
            values.time(plain("order_updated_at"), self.feed) if has_update_time else "NULL::TIMESTAMP",
            "_is_continuation",
            "_row" if self.feed.has_nested_lines else "NULL::BIGINT",
        )
        return {
            name: f"CASE WHEN order_id NOT NULL THEN {expression} END"
            for name, expression in zip(ORDER_NOTES, expressions, strict=True)
        }

    def less_line_discount(self, value: str) -> str:
        """Return SQL for a line's value after its own discount. A returned line gets back only what was paid."""
        if "line_discount" not in self.given:
            return value
        return _reduced(value, self._amount("line_discount"))

    @property
    def net_value(self) -> str:
        """The `value` of a row that is an order by itself, after the order's discount and refund."""
        if not self.given & {"order_discount", "order_refund"}:
            return "value"
        discount = borne_discount("value", self._amount("order_discount"), self._number("order_subtotal"))
        net = _reduced("value", f"{discount} + {self._amount('order_refund')}")
        return f"CASE WHEN order_id IS NULL AND value > 0 THEN {net} ELSE value END"

    @property
    def reasons(self) -> list[tuple[str, str, str]]:
        """Why a row is dropped at once, in the form of `rules.reasons`.

        An unpaid line that has an order id, a user and a time is kept for now, as it may replace a paid one.
        """
        if not self.given & {"status", "cancelled_at", "order_refund"}:
            return []
        is_alone = "(order_id IS NULL OR user_id IS NULL OR timestamp IS NULL)"
        is_paid_back = (
            f"{self._amount('order_refund')} > 0 AND value > 0 AND {self.net_value} < {HALF_A_CENT}"
        )
        # The negative row that records a refund often has that status too, and it must still be subtracted.
        is_refunded = f"{self._state} = 'refunded' AND coalesce(value, 0) >= 0"
        return [
            (REFUNDED, f"({is_alone} AND {is_refunded}) OR (order_id IS NULL AND {is_paid_back})", "NULL"),
            (UNPAID, f"{is_alone} AND {self._state} IN ('waiting', 'unpaid', 'cancelled')", "NULL"),
        ]

    @property
    def _state(self) -> str:
        state = f"coalesce({plain('status')}, 'paid')" if "status" in self.given else "'paid'"
        if "cancelled_at" not in self.given:
            return state
        is_blank = sql_in(f"lower({raw('cancelled_at')})", (*values.NO_VALUE, *_NOT_CANCELLED))
        return f"CASE WHEN NOT {is_blank} AND {state} <> 'refunded' THEN 'cancelled' ELSE {state} END"

    def _number(self, name: str) -> str:
        return f"try_cast({plain(name) if name in self.given else 'NULL'} AS DOUBLE)"

    def _amount(self, name: str) -> str:
        """Some systems write a discount or a refund with a minus, and some without."""
        number = self._number(name)
        return f"CASE WHEN isfinite({number}) THEN abs({number}) ELSE 0 END"


def borne_discount(lines: str, discount: str, subtotal: str) -> str:
    """Return SQL for the part of an order's discount that comes off its lines, which are worth `lines` together.

    A stated discount may include free shipping, or the lines' own discounts. The subtotal, if any, shows how much.
    """
    return f"if({subtotal} IS NULL, {discount}, least({discount}, greatest({lines} - {subtotal}, 0)))"


def _reduced(value: str, amount: str) -> str:
    """Move a value towards zero by an amount, but not past it."""
    return f"sign({value}) * round(greatest(abs({value}) - ({amount}), 0), 9)"
