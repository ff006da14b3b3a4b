"""Reads a payment account's ledger, in which sales stand among refunds, fees, payouts and the shop's own spending."""

import re
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.amounts import amount_columns
from conv_assets.ingest.guessing.column import Column, words_of
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.sample import FileSample

_BEHAVIOUR = re.compile(r"view|visit|page|click|cart|search|open|sign|log_?in|wish|receiv|brows|^pv$")
_MONEY_BACK = re.compile(r"refund|return|revers|chargeback|cancel|void|credit_(note|memo)")
_NO_SALE = re.compile(
    r"(^|_)(payout|withdraw[a-z]*|transfer|fee|adjustment|deposit|hold|release|conversion|authori[sz]ation|cart_item)"
    r"(_|$)"
)


def entry_type_column(sample: FileSample) -> Column | None:
    """In a file of sales, return a `type` that is an entry's or a product's, and so is no `kind` of activity."""
    column = sample.filled(roles.KIND)
    if not column or not column.is_named("type"):
        return None
    names = [words_of(name) for name in column.values]
    always_has_amount = any(amount.cells.notna().all() for amount in amount_columns(sample, roles.TOTAL))
    if always_has_amount and any("payment" in name for name in names):
        return column
    if column.is_named("event|activity"):
        return None
    return None if any(map(_BEHAVIOUR.search, names)) else column


@dataclass(frozen=True)
class Ledger:
    """A sample of a payment provider's ledger, in which `entry_type` tells sales from refunds and other entries."""

    sample: FileSample
    entry_type: Column
    value: Column | None

    @cached_property
    def _is_negative(self) -> pd.Series:
        if not self.value:
            return pd.Series(False, self.sample.rows.index)
        return self.value.numbers < 0

    @cached_property
    def _refund_types(self) -> list[str]:
        """The types of the refunds that have a minus sign. Any other could not be told from a sale."""
        return [
            name
            for name in sorted(self.entry_type.values)
            if _MONEY_BACK.search(words_of(name)) and self._is_negative[self.entry_type.cells == name].all()
        ]

    def sources(self, sales: Guess, buyer: Column | None, order: Column | None) -> list[Guess]:
        """Narrow a source for all the entries to the sales, and add one for the refunds if they need their own.

        They do if they name their buyer as the payee, or the refunded order as a reference.
        """
        is_refund = self.entry_type.cells.isin(self._refund_types)
        payee = self._column_with(buyer, is_refund)
        reference = self._column_with(order, is_refund)
        has_own_source = bool(payee or reference)
        refunds = self._refund_source(sales, payee, reference) if has_own_source else None
        left_out = [
            name
            for name in sorted(self.entry_type.values)
            if (_MONEY_BACK.search(words_of(name)) or _NO_SALE.search(words_of(name)))
            and (has_own_source or name not in self._refund_types)
        ]
        if left_out:
            excluded = [f"!{name}" for name in left_out]
            sales.set("only", {self.entry_type.name: excluded}, "Leaves out the entries that are no sales.")
        is_spending = self._is_negative & ~is_refund & ~self.entry_type.cells.isin(left_out)
        if self.value and (has_own_source or (is_spending.any() and not is_refund.any() and left_out)):
            sales.set("only", {self.value.name: "!-*"}, "A negative entry is money that the shop paid.")
        return [sales, refunds] if refunds else [sales]

    def _column_with(self, of_sales: Column | None, is_refund: pd.Series) -> Column | None:
        """Return another column that holds, on the refunds' rows, what this one holds on the rows of sales."""
        if not of_sales or not is_refund.any():
            return None
        known = set(of_sales.ids[~self._is_negative].dropna())
        shares = {
            column: sum(cell in known for cell in column.ids[is_refund]) / is_refund.sum()
            for column in self.sample.columns
        }
        best = max(shares, key=shares.__getitem__)
        return best if shares[best] > max(shares[of_sales], 0.3) else None

    def _refund_source(self, sales: Guess, payee: Column | None, reference: Column | None) -> Guess:
        refunds = deepcopy(sales)
        refunds.notes, refunds.doubts = {"table": ["The refunds, which are taken off their sales."]}, []
        refunds.map(user_id=payee, order_id=reference)
        refunds.set("only", {self.entry_type.name: [*self._refund_types, "*refund*"]})
        return refunds
