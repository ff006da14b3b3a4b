"""The rows of a sample grouped into orders, to tell a line's amounts from a whole order's and to add them up."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from conv_assets.ingest.guessing.column import Column

OF_AN_ORDER = "order|grand|cart|basket|invoice"
_OF_A_LINE = "line|lines|item|items|lineitem|row|product|products|unit"
_USUALLY_OF_AN_ORDER = f"{OF_AN_ORDER}|(sub)?total|refund[a-z]*|shipping|tax|taxes"
_ROUNDING = 0.035
"""How far two sums of money may differ and still be the same, since each line is rounded to cents."""
_NEARLY_ALL = 0.9
_FEWEST_TELLING_ORDERS = 3


def exceeds(amounts: pd.Series, others: pd.Series) -> pd.Series:
    """Return where the amounts are larger than the others by more than rounding."""
    return amounts - others > _ROUNDING


def share_alike(amounts: pd.Series, others: pd.Series, among: pd.Series) -> float:
    """Return the share of the selected amounts that equal the others but for rounding, or 0 if none is selected."""
    return ((amounts - others).abs() <= _ROUNDING)[among].mean() if among.any() else 0


@dataclass(frozen=True)
class OrderGroups:
    """The rows of a sample, grouped into orders."""

    keys: pd.Series
    """The order of each row."""

    @classmethod
    def of(cls, row_count: int, order: Column | None) -> "OrderGroups":
        """Group the rows by an order id. A blank one continues the order above; without any, each row is an order."""
        row_numbers = pd.Series(range(row_count), dtype="str").radd("row ")
        return cls(order.ids.ffill().fillna(row_numbers) if order else row_numbers)

    @cached_property
    def have_several_lines(self) -> bool:
        """Whether some order has more than one row."""
        return self.keys.duplicated().any()

    def is_of_whole_order(self, column: Column) -> bool:
        """Tell whether a column's amount stands on an order's first line alone, or is repeated on each of its lines."""
        if column.is_named(_OF_A_LINE):
            return False
        if not self.have_several_lines:
            return column.is_named(OF_AN_ORDER)
        amounts = column.numbers.groupby(self.keys)
        is_telling = (amounts.size() > 1) & (self.sum(column.numbers.abs()) > 0)
        if not is_telling.any():
            return column.is_named(_USUALLY_OF_AN_ORDER)
        is_chance = is_telling.sum() < _FEWEST_TELLING_ORDERS  # Two lines may cost the same.
        if is_chance and not column.is_named(f"{_USUALLY_OF_AN_ORDER}|discounts?"):
            return False
        is_stated_once = amounts.nunique() == 1
        if not is_chance:  # Some exports write 0 on the later lines.
            is_stated_once |= self.sum(column.numbers.abs()) == amounts.first().abs()
        return is_stated_once[is_telling].mean() >= _NEARLY_ALL

    def is_repeated(self, column: Column) -> bool:
        """Tell whether some order has the column's amount on more than one line."""
        return (self.sum(column.numbers.abs() > 0) > 1).any()

    def sum(self, amounts: pd.Series) -> pd.Series:
        """Return the sum of the rows' amounts for each order."""
        return amounts.groupby(self.keys).sum()

    def amount(self, column: Column) -> pd.Series:
        """Return the size of a column's amount for each order."""
        if self.is_of_whole_order(column):
            return column.numbers.abs().groupby(self.keys).max().fillna(0)
        return self.sum(column.numbers).abs()
