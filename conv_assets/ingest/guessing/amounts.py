"""Finds what a row is worth, and which discounts and refunds are still to be taken off it.

Names do not say whether a total is before or after its discount, or whether it is a line's or the whole order's.
So the sums decide: the mapping is the one under which the lines add up to the order's total.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import pandas as pd

from conv_assets.ingest.columns import squashed
from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.roles import Role
from conv_assets.ingest.guessing.sample import Sample

_OF_A_LINE = "line|lines|item|items|lineitem|row|product|products|unit"
_OF_AN_ORDER = "order|grand|cart|basket|invoice"
_USUALLY_OF_AN_ORDER = f"{_OF_AN_ORDER}|(sub)?total|refund[a-z]*|shipping|tax|taxes"
_ROUNDING = 0.035
"""How far two sums of money may differ and still be the same, since each line is rounded to cents."""
_NEARLY_ALL = 0.9
_FLAG = {"0", "1"}


def amount_columns(sample: Sample, role: Role) -> list[Column]:
    """Return the columns that are named for an amount and hold numbers, the likeliest first."""
    return sample.candidates(role, lambda column: column.holds_numbers)


def _filled_amounts(sample: Sample, role: Role) -> list[Column]:
    return [column for column in amount_columns(sample, role) if not column.is_empty or sample.rows.empty]


def has_value(sample: Sample) -> bool:
    return any(_filled_amounts(sample, role) for role in (roles.TOTAL, roles.PRICE, roles.SUBTOTAL))


@dataclass(frozen=True)
class _Orders:
    """The rows of a sample, grouped into orders. Without an order id, each row is an order."""

    keys: pd.Series

    @cached_property
    def have_several_lines(self) -> bool:
        return self.keys.duplicated().any()

    def is_of_whole_order(self, column: Column) -> bool:
        """Tell whether a column is filled on an order's first line alone or repeated on each of its lines."""
        if not self.have_several_lines:
            return column.is_named(_OF_AN_ORDER) and not column.is_named(_OF_A_LINE)
        if column.is_named(_OF_A_LINE):
            return False
        amounts = column.numbers.groupby(self.keys)
        is_telling = (amounts.size() > 1) & (column.numbers.abs().groupby(self.keys).max() > 0)
        if not is_telling.any():
            return column.is_named(_USUALLY_OF_AN_ORDER)
        if is_telling.sum() < 3 and not column.is_named(f"{_USUALLY_OF_AN_ORDER}|discounts?"):
            return False  # Two lines may cost the same by chance.
        return (amounts.nunique() == 1)[is_telling].mean() >= _NEARLY_ALL

    def is_repeated(self, column: Column) -> bool:
        return (column.numbers.groupby(self.keys).count() > 1).any()

    def sum(self, amounts: pd.Series) -> pd.Series:
        return amounts.groupby(self.keys).sum()

    def amount(self, column: Column) -> pd.Series:
        """Return the size of a column's amount for each order."""
        if self.is_of_whole_order(column):
            return column.numbers.groupby(self.keys).first().fillna(0).abs()
        return self.sum(column.numbers).abs()


@dataclass(frozen=True)
class Value:
    """The column that a row is worth, and the quantity that multiplies it if it is a unit price."""

    column: Column
    quantity: Column | None = None
    is_gross: bool = False
    """Whether it is before discounts, as far as can be told without the order's total."""

    @property
    def amounts(self) -> pd.Series:
        return self.column.numbers * self.quantity.numbers.fillna(1) if self.quantity else self.column.numbers


def map_value(guess: Guess, sample: Sample, order: Column | None, *, is_orders: bool) -> Value | None:
    """Map `value` and `quantity` and, in a file of orders, the discounts and refunds that they do not yet reflect."""
    row_numbers = pd.Series(range(len(sample.rows)), dtype="str").radd("row ")
    orders = _Orders(order.ids.ffill().fillna(row_numbers) if order and is_orders else row_numbers)
    value = _find_value(guess, sample, orders)
    if not value:
        return None
    guess.map(value=value.column, quantity=value.quantity)
    guess.set("decimal", value.column.decimal_mark)
    if value.quantity:
        guess.note("columns", "A line is worth its value times its quantity. A negative one is a refund.")
    if is_orders:
        deductions = [*_discounts(guess, sample, orders, value), *_refunds(guess, sample, orders, value)]
        _map_deductions(guess, orders, deductions, has_order_id=order is not None)
        if "order_discount" in guess.columns:
            guess.map(order_subtotal=_net_subtotal(sample, orders, value))
    _use_one_currency(guess, sample)
    return value


def _find_value(guess: Guess, sample: Sample, orders: _Orders) -> Value | None:
    totals, subtotals = _filled_amounts(sample, roles.TOTAL), _filled_amounts(sample, roles.SUBTOTAL)
    line_total = next((column for column in totals if not orders.is_of_whole_order(column)), None)
    prices = [
        column for column in _filled_amounts(sample, roles.PRICE) if column not in (*totals, *subtotals)
    ]
    quantity = next(iter(_filled_amounts(sample, roles.QUANTITY)), None)
    if prices and quantity:
        by_price = Value(prices[0], quantity, is_gross=True)
        if line_total:
            # A total that is sometimes lower and never higher is net of discounts. A higher one includes tax.
            excess = (line_total.numbers.abs() - by_price.amounts.abs()).dropna()
            if (excess < -_ROUNDING).any() and (excess <= _ROUNDING).mean() >= 0.99:
                return Value(line_total)
        return by_price
    if line_total:
        return Value(line_total, is_gross=line_total.is_named("gross"))
    of_lines = prices + [column for column in subtotals if not orders.is_of_whole_order(column)]
    if of_lines and (orders.have_several_lines or not totals):
        return Value(of_lines[0], is_gross=True)
    for column in (*totals, *subtotals):
        if not orders.is_repeated(column):
            return Value(column, is_gross=column in subtotals)
    if totals:
        guess.doubts.append(
            f"{totals[0]} repeats the whole order's amount on each line, and no column has a line's own. "
            "So no value is read. Export the lines' prices too."
        )
    return None


def _discounts(guess: Guess, sample: Sample, orders: _Orders, value: Value) -> list[Column]:
    """Return the discounts that are still to be taken off the value."""
    columns = amount_columns(sample, roles.DISCOUNT)
    rates = [column for column in columns if _is_a_rate(column, value)]
    if rates and value.is_gross and len(rates) == len(columns):
        guess.doubts.append(
            f"{rates[0]} looks like a rate and not an amount, so it is not taken off {value.column}."
        )
    discounts = _one_of_each_level(orders, [column for column in columns if column not in rates])
    if not discounts:
        return []
    choices = list(_subsets(discounts))
    chosen = _choice_that_adds_up(sample, orders, value, choices)
    if chosen is None:
        # An order's discount usually includes those of its lines.
        chosen = discounts[-1:] if value.is_gross else []
        if any(orders.amount(column).any() for column in discounts) and not _is_below_list_price(
            sample, value
        ):
            state = "before" if chosen else "after"
            guess.doubts.append(
                f"{value.column} is taken to be {state} the discount in {discounts[-1]}. No total confirms that."
            )
    if not chosen:
        guess.note(
            "columns", f"{value.column} is already net of {discounts[-1]}, which is not taken off again."
        )
    return chosen


def _is_a_rate(column: Column, value: Value) -> bool:
    if (
        "%" in column.name
        or column.is_named("percent|percentage|pct|rate")
        or column.cells.str.contains("%").any()
    ):
        return True
    return 0 < column.numbers.abs().max() < 1 and value.amounts.median() > 5


def _is_below_list_price(sample: Sample, value: Value) -> bool:
    """Tell whether another amount shows the value before its discount, which proves that the value is net."""
    if value.is_gross:
        return False
    gross = [*_filled_amounts(sample, roles.SUBTOTAL), *_filled_amounts(sample, roles.TOTAL)]
    has_prices = _filled_amounts(sample, roles.QUANTITY) and len(_filled_amounts(sample, roles.PRICE)) > 0
    return bool(has_prices) or any(
        ((column.numbers - discount.numbers.abs().fillna(0) - value.amounts).abs() <= _ROUNDING).mean()
        >= _NEARLY_ALL
        for column in gross
        for discount in amount_columns(sample, roles.DISCOUNT)
        if column is not value.column
    )


def _one_of_each_level(orders: _Orders, columns: Sequence[Column]) -> list[Column]:
    """Return the likeliest column of a line's amounts and then the likeliest of a whole order's, if there are any."""
    in_use = sorted(columns, key=lambda column: not column.numbers.abs().sum())
    of_lines = [column for column in in_use if not orders.is_of_whole_order(column)]
    of_orders = [column for column in in_use if column not in of_lines]
    return of_lines[:1] + of_orders[:1]


def _subsets(columns: Sequence[Column]) -> Iterator[list[Column]]:
    for size in range(len(columns) + 1):
        yield from map(list, combinations(columns, size))


def _choice_that_adds_up(
    sample: Sample, orders: _Orders, value: Value, choices: Sequence[list[Column]]
) -> list[Column] | None:
    """Return the discounts with which the value comes to another total of the file, apart from shipping and tax.

    Only discounted orders can tell. The result is None if there are none, or if no choice fits them.
    """
    is_discounted = pd.concat(map(orders.amount, choices[-1]), axis="columns").any(axis="columns")
    if not is_discounted.any():
        return None
    charges = [*_filled_amounts(sample, roles.SHIPPING)[:1], *_filled_amounts(sample, roles.TAX)[:1]]
    totals = [
        column
        for column in _filled_amounts(sample, roles.TOTAL)
        if column is not value.column and not column.is_named("gross") and _is_what_was_paid(column, value)
    ]
    worth = orders.sum(value.amounts).abs()
    best, best_share = None, 0.8
    for choice in choices:
        net = worth - sum(orders.amount(column) for column in choice)
        for added in _subsets(charges):
            charged = net + sum(orders.amount(column) for column in added)
            for total in totals:
                share = ((charged - orders.amount(total)).abs() <= _ROUNDING)[is_discounted].mean()
                if share > best_share:
                    best, best_share = choice, share
    return best


def _is_what_was_paid(total: Column, value: Value) -> bool:
    """A line's total that only restates the value, such as price times quantity, says nothing about discounts."""
    restates = ((total.numbers - value.amounts).abs() <= _ROUNDING).all()
    return not restates or total.is_named(f"{_OF_AN_ORDER}|net|paid")


def _net_subtotal(sample: Sample, orders: _Orders, value: Value) -> Column | None:
    """Return the order's subtotal if it is after discounts. It then shows how much of a discount was on shipping."""
    worth = orders.sum(value.amounts)
    for column in _filled_amounts(sample, roles.SUBTOTAL):
        if column is not value.column and orders.is_of_whole_order(column):
            taken_off = worth - orders.amount(column)
            if (taken_off > _ROUNDING).any() and (taken_off >= -_ROUNDING).all():
                return column
    return None


def _refunds(guess: Guess, sample: Sample, orders: _Orders, value: Value) -> list[Column]:
    """Return the refund that is still to be taken off the value. An order's includes those of its lines."""
    columns = [column for column in amount_columns(sample, roles.REFUND) if set(column.values) != _FLAG]
    refunds = _one_of_each_level(orders, columns)[-1:]
    if not refunds:
        return []
    if _is_net_of_refund(sample, orders, value, refunds[0]):
        guess.note("columns", f"{value.column} is already net of {refunds[0]}, which is not taken off again.")
        return []
    return refunds


def _is_net_of_refund(sample: Sample, orders: _Orders, value: Value, refund: Column) -> bool:
    """Tell whether the value is another amount of the file less the refund, and perhaps less a discount too."""
    worth, refunded = orders.sum(value.amounts), orders.amount(refund)
    discounts = [0, *map(orders.amount, amount_columns(sample, roles.DISCOUNT))]
    for before in (*_filled_amounts(sample, roles.TOTAL), *_filled_amounts(sample, roles.SUBTOTAL)):
        for discount in discounts:
            fits = (orders.amount(before) - discount - refunded - worth).abs() <= _ROUNDING
            if before is not value.column and refunded.any() and fits[refunded > 0].mean() >= _NEARLY_ALL:
                return True
    return False


def _map_deductions(
    guess: Guess, orders: _Orders, deductions: Sequence[Column], *, has_order_id: bool
) -> None:
    for column in deductions:
        is_refund = roles.REFUND.rank(column) is not None
        of_order = "order_refund" if is_refund else "order_discount"
        if orders.is_of_whole_order(column) or (not orders.have_several_lines and is_refund):
            names = [of_order] if has_order_id else [of_order, "line_discount"]
        else:
            names = ["line_discount"] if orders.have_several_lines else ["line_discount", of_order]
        if name := next((name for name in names if name not in guess.columns), None):
            guess.map(**{name: column})
        else:
            guess.doubts.append(
                f"{column} is not taken off, since a line can have only one amount taken off it."
            )


def _use_one_currency(guess: Guess, sample: Sample) -> None:
    """Where the amounts are in several currencies, read the columns that give them in the shop's own."""
    currency = sample.filled(roles.CURRENCY, lambda column: column.distinct_ids > 1)
    if not currency:
        return
    by_name = {squashed(column.name): column for column in sample.columns if not column.is_empty}
    converted = {}
    for ours in ("value", "line_discount", "order_discount", "order_subtotal", "order_refund"):
        if theirs := squashed(str(guess.columns.get(ours, ""))):
            converted[ours] = by_name.get(f"converted{theirs}") or by_name.get(f"base{theirs}")
    if all(converted.values()):
        guess.map(**converted)
        guess.note("columns", f"{currency} has several currencies, so the converted amounts are read.")
    else:
        guess.doubts.append(
            f"{currency} has several currencies, and their amounts are added up as if they were one."
        )
