"""Whether merely having an undated value in `users` tells who converts.

An export of customers has a row for those who bought, also after a cut-off day. So each undated column is
compared between converters and the others, and so is having a row at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from conv_assets.features.imputation import Imputation
from conv_assets.features.packed import Packed
from conv_assets.features.windows import CONVERSION, Ads, Days
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER

_SIGNIFICANCE = 0.05
"""For one column, over all its tests."""
_LEAST_ODDS_RATIO = 1.15
"""A smaller difference in filling adds under 0.02 to an AUC."""
_LEAST_COVERAGE = 0.1
"""If fewer of those who never converted have a value, there is nothing to compare the converters' values with."""
_RECENT_DAYS = 28
_MOST_DONORS = 20_000
_OUTCOMES = _CONVERTED, _CONVERTED_AGAIN, _CONVERTED_RECENTLY = range(3)
_PLACEHOLDERS = (
    *("unknown", "n/a", "#n/a", "null", r"\n", "nan", "-", "?", "(not set)", "not set", "undefined"),
    *("unspecified", "not specified", "not provided", "missing"),
)


@dataclass(frozen=True)
class UndatedTerms:
    """Which terms are values of the columns that have undated values."""

    columns: Sequence[str]
    column_of_term: np.ndarray
    """For each term, a position in `columns`, or -1."""
    is_placeholder: np.ndarray
    """For each term, whether it stands for a blank, as "unknown" does."""

    @staticmethod
    def of(columns: Sequence[str], term_names: pa.Array) -> "UndatedTerms":
        parts = pd.Series(term_names, dtype="str").str.extract(r"(?s)^demographic::([^=]*)=(.*)")
        positions = pd.Index(columns, dtype="str").get_indexer(parts[0])
        return UndatedTerms(columns, positions, parts[1].isin(_PLACEHOLDERS).to_numpy())


@dataclass(frozen=True)
class FillingCounts:
    """What the users of some shards have filled in. The two tables are as `_cross_table` makes them."""

    by_column: np.ndarray
    """Of the users who can be examples, against each undated column."""
    by_row: np.ndarray
    """Of the users who were shown an ad before any activity, against having a row."""
    donors: np.ndarray
    """Some users with a value × the undated columns: the term that each has, or -1."""

    def __add__(self, other: "FillingCounts") -> "FillingCounts":
        donors = np.concatenate([self.donors, other.donors])[:_MOST_DONORS]
        return FillingCounts(self.by_column + other.by_column, self.by_row + other.by_row, donors)

    def rows_reveal_converters(self) -> bool:
        """Whether it would give the outcome away to take users for examples because they have a row."""
        return bool(_differs(self.by_row)[0])


def count_filling(
    days: Days, ads: Ads, campaigns: int, terms: UndatedTerms, uncounted: np.ndarray, as_of: int
) -> FillingCounts:
    """Count one shard's users, but for those whose hash is in `uncounted`. `ads` are of so many `campaigns`."""
    users = np.union1d(days.user, ads.user)
    day_users, ad_users = np.searchsorted(users, days.user), np.searchsorted(users, ads.user)
    is_demographic, is_shown = days.day == ALWAYS, ads.event != CONVERSION
    first_active, first_shown = np.full((2, len(users)), NEVER, np.int32)
    np.minimum.at(first_active, day_users[~is_demographic], days.day[~is_demographic])
    np.minimum.at(first_shown, ad_users[is_shown], ads.day[is_shown])
    has_row = np.zeros(len(users), bool)
    has_row[day_users[is_demographic]] = True

    rows_in_force = np.flatnonzero(is_demographic & (days.counts_from <= as_of) & (as_of < days.counts_until))
    held = Packed(days.offsets, days.terms).take(rows_in_force).lists()
    holders = np.repeat(day_users[rows_in_force], np.diff(held.offsets))
    columns = terms.column_of_term[held.values]
    is_value = (columns >= 0) & ~terms.is_placeholder[held.values]
    values = np.full((len(users), len(terms.columns)), -1, np.int32)
    values[holders[is_value], columns[is_value]] = held.values[is_value]

    outcomes = _outcomes(ads, ad_users, campaigns, len(users), as_of)
    is_counted = ~np.isin(users, uncounted)
    is_candidate = is_counted & ((first_active < NEVER) | (has_row & (first_shown < NEVER)))
    is_shown_first = is_counted & (first_shown < NEVER) & (first_shown <= first_active)
    return FillingCounts(
        by_column=_cross_table(outcomes, values >= 0, is_candidate),
        by_row=_cross_table(outcomes, has_row[:, None], is_shown_first),
        donors=values[is_candidate & (values >= 0).any(axis=1)][:_MOST_DONORS],
    )


@dataclass(frozen=True)
class UnevenColumns:
    """The undated columns that converters and others have filled in different shares.

    Their blanks are imputed. One that hardly anyone but converters has filled gives no feature.
    """

    terms: UndatedTerms
    imputed: np.ndarray
    dropped: np.ndarray
    """Both are positions in `terms.columns`."""
    donors: np.ndarray

    @staticmethod
    def of(terms: UndatedTerms, counts: FillingCounts) -> "UnevenColumns":
        is_uneven = _differs(counts.by_column)
        never_converted = counts.by_column[-1] - counts.by_column[_CONVERTED]
        is_sparse = never_converted[:-1] < _LEAST_COVERAGE * never_converted[-1]
        imputed, dropped = np.flatnonzero(is_uneven & ~is_sparse), np.flatnonzero(is_uneven & is_sparse)
        return UnevenColumns(terms, imputed, dropped, counts.donors)

    @property
    def barred_terms(self) -> np.ndarray:
        """For each term, whether it must not become a feature."""
        columns = self.terms.column_of_term
        return np.isin(columns, self.dropped) | (np.isin(columns, self.imputed) & self.terms.is_placeholder)

    def imputation(self, chosen: np.ndarray, keys: np.ndarray) -> Imputation:
        """Prepare to fill the blanks of the columns that have features.

        Args:
            chosen: The term that each feature is.
            keys: Each term's key. Donors are put in the order of their keys, so that next week most users draw
                the same value again.
        """
        feature_of_term = np.full(len(keys) + 1, -1, np.int32)
        feature_of_term[chosen] = np.arange(len(chosen))
        donors = self.donors[:, self.imputed]
        if donors.size:
            donors = donors[np.lexsort(np.append(keys, 0)[donors].T[::-1])]
        column_of_feature, pools = np.full(len(chosen), -1, np.int32), list[np.ndarray]()
        for column, features in zip(self.imputed, feature_of_term[donors].T, strict=True):
            if (features >= 0).any():
                column_of_feature[self.terms.column_of_term[chosen] == column] = len(pools)
                pools.append(features[features >= 0])
        return Imputation(column_of_feature, pools)


def _outcomes(ads: Ads, ad_users: np.ndarray, campaigns: int, users: int, as_of: int) -> sparse.csr_array:
    """Outcomes × users, with 1 where the user had the outcome: `_OUTCOMES` on any campaign, and then on each."""
    is_conversion = ads.event == CONVERSION
    own = pd.DataFrame({"campaign": ads.campaign + 1, "user": ad_users, "day": ads.day}, copy=False)[
        is_conversion
    ]
    conversions = pd.concat([own.assign(campaign=0), own] if campaigns > 1 else [own.assign(campaign=0)])
    converters = conversions.groupby(["campaign", "user"])["day"].agg(["min", "max"]).reset_index()
    had = {
        _CONVERTED: converters,
        _CONVERTED_AGAIN: converters[converters["min"] < converters["max"]],
        _CONVERTED_RECENTLY: converters[converters["max"] >= as_of - _RECENT_DAYS],
    }
    rows = np.concatenate([len(_OUTCOMES) * found["campaign"] + outcome for outcome, found in had.items()])
    columns = np.concatenate([found["user"] for found in had.values()])
    shape = len(_OUTCOMES) * (campaigns + 1), users
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape=shape)


def _cross_table(outcomes: sparse.csr_array, is_filled: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Outcomes × columns: the counted users who have both. A last row and a last column hold the totals."""
    filled = np.column_stack([is_filled & is_counted[:, None], is_counted])
    return np.vstack([outcomes @ filled, filled.sum(axis=0)])


def _differs(table: np.ndarray) -> np.ndarray:
    """For each column of a cross table, whether some outcome goes with its filling, by Fisher's exact test."""
    from scipy.stats import hypergeom

    users, filled = table[-1, -1], table[-1, :-1]
    tested = np.unique(table[:-1][(table[:-1, -1] > 0) & (table[:-1, -1] < users)], axis=0)
    converters, both = tested[:, -1:], tested[:, :-1]
    alike = hypergeom(users, filled, converters)
    p_values = 2 * np.minimum(alike.cdf(both), alike.sf(both - 1))
    concordant = both.astype(float) * (users - filled - converters + both)
    discordant = (converters - both).astype(float) * (filled - both)
    is_large = np.maximum(concordant, discordant) > _LEAST_ODDS_RATIO * np.minimum(concordant, discordant)
    return (is_large & (p_values * len(tested) < _SIGNIFICANCE)).any(axis=0)
