"""Finds the discounts and refunds that are still to be taken off an order's value.

Names do not say whether an amount is before or after its discount. So the sums decide: the mapping is the one under
which the lines add up to the order's total.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import pandas as pd

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.amounts import Value, amount_columns, filled_amounts
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.order_groups import OF_AN_ORDER, OrderGroups, exceeds, share_alike
from conv_assets.ingest.guessing.sample import FileSample

_MOST = 0.8
"""The share of orders that must add up. Gift cards, tips and fees spoil the sums of some."""
_FLAG = {"0", "1"}


@dataclass(frozen=True)
class Deductions:
    """Adds the columns of discounts and refunds to a guessed source of orders."""

    guess: Guess
    sample: FileSample
    orders: OrderGroups
    value: Value

    def map(self) -> None:
        """Map the discounts and the refund that the value does not yet reflect."""
        discounts = self._discounts()
        for discount in discounts:
            is_of_order = self.orders.is_of_whole_order(discount)
            self.guess.map(**{"order_discount" if is_of_order else "line_discount": discount})
        if "order_discount" in self.guess.columns:
            self.guess.map(order_subtotal=self._net_subtotal())
        if refund := self._refund():
            self._map_refund(refund)
        if self.value.is_gross and not amount_columns(self.sample, roles.DISCOUNT):
            self._doubt_lines_above_total()

    @cached_property
    def _worth(self) -> pd.Series:
        """The value of each order's lines."""
        return self.orders.sum(self.value.amounts).abs()

    def _sum(self, columns: Sequence[Column]) -> pd.Series:
        return sum(map(self.orders.amount, columns), start=self._worth * 0)

    def _other_amounts(self, *wanted: roles.Role) -> list[Column]:
        return [column for column in filled_amounts(self.sample, *wanted) if column is not self.value.column]

    @cached_property
    def _charges(self) -> list[pd.Series]:
        """What a total may hold for each order besides its goods: nothing, shipping, tax, or both."""
        columns = [
            *filled_amounts(self.sample, roles.SHIPPING)[:1],
            *filled_amounts(self.sample, roles.TAX)[:1],
        ]
        return list(map(self._sum, _subsets(columns)))

    def _one_of_each_level(self, columns: Sequence[Column]) -> list[Column]:
        """Return the likeliest column of a line's amounts and then that of a whole order's, where there are any."""
        in_use_first = sorted(columns, key=lambda column: not column.numbers.abs().sum())
        of_orders = list(filter(self.orders.is_of_whole_order, in_use_first))
        of_lines = [column for column in in_use_first if column not in of_orders]
        return of_lines[:1] + of_orders[:1]

    def _discounts(self) -> list[Column]:
        value, columns = self.value, amount_columns(self.sample, roles.DISCOUNT)
        discounts = self._one_of_each_level([column for column in columns if not self._is_a_rate(column)])
        if not discounts:
            if columns and value.is_gross:
                self.guess.doubts.append(
                    f"{columns[0]} looks like a rate, so it is not taken off {value.column}."
                )
            return []
        chosen = self._discounts_that_add_up(discounts)
        if chosen is None:
            chosen = (
                discounts[-1:] if value.is_gross else []
            )  # An order's discount usually includes its lines'.
            if self._sum(discounts).any() and not self._is_shown_to_be_net(discounts):
                self.guess.doubts.append(
                    f"{value.column} is taken to be {'before' if chosen else 'after'} the discount in "
                    f"{discounts[-1]}. No total confirms that."
                )
        if not chosen:
            self._note_net_of(discounts[-1])
        return chosen

    def _note_net_of(self, column: Column) -> None:
        self.guess.note(
            "columns", f"{self.value.column} is already net of {column}, which is not taken off again."
        )

    def _is_a_rate(self, discount: Column) -> bool:
        if "%" in discount.name or discount.is_named("percent|percentage|pct|rate"):
            return True
        is_fraction = 0 < discount.numbers.abs().max() < 1 and self.value.amounts.median() > 5
        return is_fraction or any("%" in cell for cell in discount.values)

    def _discounts_that_add_up(self, discounts: list[Column]) -> list[Column] | None:
        """Return the discounts with which the value comes to a total that was paid, or None if no choice does.

        Only discounted orders can tell. A line's total that only restates the value tells nothing.
        """
        is_discounted = self._sum(discounts) > 0
        totals = [
            self.orders.amount(total)
            for total in self._other_amounts(roles.TOTAL)
            if not total.is_named("gross")
            and (total.is_named(f"{OF_AN_ORDER}|net|paid") or not self._restates_value(total))
        ]
        best, best_share = None, _MOST
        for choice in _subsets(discounts):
            net = self._worth - self._sum(choice)
            for charges, total in product(self._charges, totals):
                if (share := share_alike(net + charges, total, is_discounted)) > best_share:
                    best, best_share = choice, share
        return best

    def _restates_value(self, total: Column) -> bool:
        return share_alike(total.numbers, self.value.amounts, self.value.amounts.notna()) == 1

    def _is_shown_to_be_net(self, discounts: list[Column]) -> bool:
        """Tell whether the file also has the value before its discount."""
        if self.value.is_gross:
            return False
        if self._other_amounts(roles.PRICE) and filled_amounts(self.sample, roles.QUANTITY):
            return True  # The value was preferred to their product because it is lower.
        return self._is_another_amount_less(self._sum(discounts[-1:]), self._sum(discounts) > 0)

    def _is_another_amount_less(self, deducted: pd.Series, among: pd.Series) -> bool:
        amounts = map(self.orders.amount, self._other_amounts(roles.TOTAL, roles.SUBTOTAL))
        return any(
            share_alike(amount + charges - deducted, self._worth, among) > _MOST
            for amount, charges in product(amounts, self._charges)
        )

    def _net_subtotal(self) -> Column | None:
        """Return the order's subtotal if it is after discounts. It shows how much of a discount was on shipping."""
        for column in filter(self.orders.is_of_whole_order, self._other_amounts(roles.SUBTOTAL)):
            subtotals = self.orders.amount(column)
            if exceeds(self._worth, subtotals).any() and not exceeds(subtotals, self._worth).any():
                return column
        return None

    def _refund(self) -> Column | None:
        """Return the refund that is still to be taken off. An order's includes those of its lines."""
        columns = [
            column for column in amount_columns(self.sample, roles.REFUND) if set(column.values) != _FLAG
        ]
        if not columns:
            return None
        refund = self._one_of_each_level(columns)[-1]
        refunded = self.orders.amount(refund)
        for discounts in _subsets(amount_columns(self.sample, roles.DISCOUNT)[:1]):
            if self._is_another_amount_less(refunded + self._sum(discounts), refunded > 0):
                self._note_net_of(refund)
                return None
        return refund

    def _map_refund(self, refund: Column) -> None:
        if self.orders.is_of_whole_order(refund) or not self.orders.have_several_lines:
            self.guess.map(order_refund=refund)
        elif "line_discount" not in self.guess.columns:
            self.guess.map(line_discount=refund)
        else:
            self.guess.doubts.append(
                f"{refund} is not taken off, since a line can lose only one amount of its own."
            )

    def _doubt_lines_above_total(self) -> None:
        for total in list(filter(self.orders.is_of_whole_order, self._other_amounts(roles.TOTAL)))[:1]:
            if exceeds(self._worth, self.orders.amount(total)).mean() > 0.02:
                self.guess.doubts.append(
                    f"The lines of some orders come to more than {total}, and no column has their discount. "
                    "Their value is too high."
                )


def _subsets(columns: Sequence[Column]) -> Iterator[list[Column]]:
    for size in range(len(columns) + 1):
        yield from map(list, combinations(columns, size))
