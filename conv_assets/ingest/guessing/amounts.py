"""Finds the column that says what a row is worth."""

import re
from dataclasses import dataclass

import pandas as pd

from conv_assets.ingest.columns import ORDER_AMOUNTS, squashed
from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.order_groups import OrderGroups, exceeds, share_alike
from conv_assets.ingest.guessing.roles import Role
from conv_assets.ingest.guessing.sample import FileSample


@dataclass(frozen=True)
class Value:
    """The column that a row is worth, and the quantity that multiplies it if it is a unit price."""

    column: Column
    quantity: Column | None = None
    is_gross: bool = False
    """Whether it is before discounts, as far as can be told without the order's total."""

    @property
    def amounts(self) -> pd.Series:
        """What each row is worth."""
        return self.column.numbers * self.quantity.numbers.fillna(1) if self.quantity else self.column.numbers


def amount_columns(sample: FileSample, *wanted: Role) -> list[Column]:
    """Return the columns that are named for these amounts and hold numbers or nothing, the likeliest first."""
    return [
        column for role in wanted for column in sample.candidates(role, lambda column: column.holds_numbers)
    ]


def filled_amounts(sample: FileSample, *wanted: Role) -> list[Column]:
    """Return those of the `amount_columns` that have a value. In a file without rows, any will do."""
    return [column for column in amount_columns(sample, *wanted) if not column.is_empty or sample.rows.empty]


def has_value(sample: FileSample) -> bool:
    """Tell whether some column holds a price, a total or other money."""
    return bool(filled_amounts(sample, roles.TOTAL, roles.PRICE, roles.SUBTOTAL) or _unnamed_money(sample))


def _unnamed_money(sample: FileSample) -> list[Column]:
    """Return the columns of no known name whose cells have cents, where a sign or the file says that it is money."""
    is_likely = sample.is_named(roles.ORDER_FILES) or "header" in sample.reading or sample.filled(roles.ORDER)
    pattern = r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[$€£]" + (r"|-?[\d.,]*\d[.,]\d\d" if is_likely else "")
    return [
        column
        for column in sample.columns
        if column.mostly(re.compile(pattern).fullmatch)
        and not column.holds_dates
        and not roles.TOTAL.rules_out(column)
        and all(role.rank(column) is None for role in roles.ALL)
    ]


def map_value(guess: Guess, sample: FileSample, orders: OrderGroups) -> Value | None:
    """Map `value`, and `quantity` if the value is a unit price."""
    value = _named_value(sample, orders)
    if not value and (totals := filled_amounts(sample, roles.TOTAL)):
        guess.doubts.append(
            f"{totals[0]} repeats the whole order's amount on each line, and no column has a line's own. "
            "So no value is read. Export the lines' prices too."
        )
    elif not value and (unnamed := _unnamed_money(sample)):
        value = Value(unnamed[0])
        guess.doubts.append(f"No column is named for an amount. {value.column} holds money, and is used.")
    if value:
        guess.map(value=value.column, quantity=value.quantity)
        guess.set("decimal", value.column.decimal_mark)
    if value and value.quantity:
        guess.note("columns", "A line is worth its value times its quantity. A negative one is a refund.")
    return value


def _named_value(sample: FileSample, orders: OrderGroups) -> Value | None:
    totals, subtotals = filled_amounts(sample, roles.TOTAL), filled_amounts(sample, roles.SUBTOTAL)
    prices = [column for column in filled_amounts(sample, roles.PRICE) if column not in totals + subtotals]
    line_totals = [column for column in totals if not orders.is_of_whole_order(column)]
    if prices and (quantities := filled_amounts(sample, roles.QUANTITY)):
        by_price = _by_price(sample, prices[0], quantities[0])
        for total in line_totals[:1]:
            # A total that is sometimes lower and never higher is net of discounts. A higher one includes tax.
            gross, net = by_price.amounts.abs(), total.numbers.abs()
            if exceeds(gross, net).any() and exceeds(net, gross).mean() <= 0.01:
                return Value(total)
        return by_price
    if not orders.have_several_lines:
        line_totals = totals
    if line_totals:
        return Value(line_totals[0], is_gross=line_totals[0].is_named("gross"))
    if of_lines := prices + [column for column in subtotals if not orders.is_of_whole_order(column)]:
        return Value(of_lines[0], is_gross=True)
    for column in totals + subtotals:
        if not orders.is_repeated(column):
            return Value(column, is_gross=column in subtotals)
    return None


def _by_price(sample: FileSample, price: Column, quantity: Column) -> Value:
    """Multiply the price by the quantity, unless it grows with the quantity and so is the whole line's already."""
    if item := sample.filled(roles.ITEM):
        price_of_one = price.numbers.where(quantity.numbers == 1).groupby(item.cells).transform("median")
        has_several = (quantity.numbers > 1) & (price_of_one > 0)
        if share_alike(price.numbers, price_of_one * quantity.numbers, has_several) > 0.5:
            return Value(price, is_gross=True)
    return Value(price, quantity, is_gross=True)


def use_one_currency(guess: Guess, sample: FileSample) -> None:
    """Where the mapped amounts are in several currencies, read the columns that give them in the shop's own."""
    currency = sample.filled(roles.CURRENCY, lambda column: column.distinct_ids > 1)
    if not currency:
        return
    by_name = {squashed(column.name): column for column in sample.columns if not column.is_empty}
    converted = {}
    for ours in ("value", *ORDER_AMOUNTS):
        if theirs := squashed(str(guess.columns.get(ours, ""))):
            converted[ours] = by_name.get(f"converted{theirs}") or by_name.get(f"base{theirs}")
    if all(converted.values()):
        guess.map(**converted)
        guess.note("columns", f"{currency} has several currencies, so the converted amounts are read.")
    else:
        guess.doubts.append(
            f"{currency} has several currencies, and their amounts are added up as if they were one."
        )
