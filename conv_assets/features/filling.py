"""Tests whether merely having an undated value in `users` tells who converts.

An export of customers has a row for everyone who bought, even if they did so after a cut-off day. So the share of
users who have each undated column filled is compared between converters and the others, and so is having a row at
all.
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
"""The significance level for one column, with a Bonferroni correction over all its tests."""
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
    """Maps terms to the columns of `users` that have undated values."""

    columns: Sequence[str]
    column_of_term: np.ndarray
    """For each term, a position in `columns`, or -1."""
    is_placeholder: np.ndarray
    """For each term, whether it stands for a blank, as "unknown" does."""

    @staticmethod
    def of(columns: Sequence[str], term_names: pa.Array) -> "UndatedTerms":
        """Find the terms of these columns by their names, which have the form `demographic::COLUMN=VALUE`."""
        parts = pd.Series(term_names, dtype="str").str.extract(r"(?s)^demographic::([^=]*)=(.*)")
        positions = pd.Index(columns, dtype="str").get_indexer(parts[0])
        return UndatedTerms(columns, positions, parts[1].isin(_PLACEHOLDERS).to_numpy())


@dataclass(frozen=True)
class FillingCounts:
    """Counts of who has which columns filled, which add up over shards. `_cross_table` gives the tables' layout."""

    by_column: np.ndarray
    """Outcomes against each undated column, among the users who can be examples."""
    by_row: np.ndarray
    """Outcomes against having a row, among the users who were shown an ad before any activity."""
    donors: np.ndarray
    """A sample of the users with a value × the undated columns: the term that each has, or -1."""

    def __add__(self, other: "FillingCounts") -> "FillingCounts":
        donors = np.concatenate([self.donors, other.donors])[:_MOST_DONORS]
        return FillingCounts(self.by_column + other.by_column, self.by_row + other.by_row, donors)

    def rows_reveal_converters(self) -> bool:
        """Whether it would give the outcome away to take users for examples because they have a row."""
        return bool(_differs(self.by_row)[0])


def count_filling(
    days: Days, ads: Ads, campaigns: int, terms: UndatedTerms, uncounted: np.ndarray, as_of: int
) -> FillingCounts:
    """Count who has which undated columns filled in one shard.

    Args:
        days: The shard's activity and demographics.
        ads: The shard's ad events.
        campaigns: The number of campaigns that `ads` refer to.
        terms: Which terms are values of the undated columns.
        uncounted: The hashes of the users to leave out.
        as_of: The as-of day.
    """
    users = np.union1d(days.user, ads.user)
    day_users, ad_users = np.searchsorted(users, days.user), np.searchsorted(users, ads.user)
    is_demographic, is_shown = days.day == ALWAYS, ads.event != CONVERSION
    first_active, first_shown = np.full((2, len(users)), NEVER, np.int32)
    np.minimum.at(first_active, day_users[~is_demographic], days.day[~is_demographic])
    np.minimum.at(first_shown, ad_users[is_shown], ads.day[is_shown])
    has_row = np.zeros(len(users), bool)
    has_row[day_users[is_demographic]] = True

    rows_in_force = np.flatnonzero(is_demographic & (days.counts_from <= as_of) & (as_of < days.counts_until))
    row_terms = Packed(days.offsets, days.terms).take(rows_in_force).lists()
    user_of_term = np.repeat(day_users[rows_in_force], np.diff(row_terms.offsets))
    columns = terms.column_of_term[row_terms.values]
    is_value = (columns >= 0) & ~terms.is_placeholder[row_terms.values]
    values = np.full((len(users), len(terms.columns)), -1, np.int32)
    values[user_of_term[is_value], columns[is_value]] = row_terms.values[is_value]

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
        """Test each column, and decide whether it is read as it is, imputed or dropped."""
        is_uneven = _differs(counts.by_column)
        never_converted = counts.by_column[-1] - counts.by_column[_CONVERTED]
        is_sparse = never_converted[:-1] < _LEAST_COVERAGE * never_converted[-1]
        imputed, dropped = np.flatnonzero(is_uneven & ~is_sparse), np.flatnonzero(is_uneven & is_sparse)
        return UnevenColumns(terms, imputed, dropped, counts.donors)

    @property
    def excluded_terms(self) -> np.ndarray:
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
    """Return a matrix of outcomes × users, with 1 where the user had the outcome.

    The rows are the `_OUTCOMES` on any campaign, and then the same on each campaign.
    """
    is_conversion = ads.event == CONVERSION
    by_campaign = pd.DataFrame({"campaign": ads.campaign + 1, "user": ad_users, "day": ads.day}, copy=False)[
        is_conversion
    ]
    conversions = by_campaign.assign(campaign=0)
    if campaigns > 1:
        conversions = pd.concat([conversions, by_campaign])
    converters = conversions.groupby(["campaign", "user"])["day"].agg(["min", "max"]).reset_index()
    by_outcome = {
        _CONVERTED: converters,
        _CONVERTED_AGAIN: converters[converters["min"] < converters["max"]],
        _CONVERTED_RECENTLY: converters[converters["max"] >= as_of - _RECENT_DAYS],
    }
    rows = np.concatenate(
        [len(_OUTCOMES) * outcome_rows["campaign"] + outcome for outcome, outcome_rows in by_outcome.items()]
    )
    columns = np.concatenate([outcome_rows["user"] for outcome_rows in by_outcome.values()])
    shape = len(_OUTCOMES) * (campaigns + 1), users
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape=shape)


def _cross_table(outcomes: sparse.csr_array, is_filled: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return outcomes × columns: how many counted users have both. A last row and a last column hold the totals."""
    filled = np.column_stack([is_filled & is_counted[:, None], is_counted])
    return np.vstack([outcomes @ filled, filled.sum(axis=0)])


def _differs(table: np.ndarray) -> np.ndarray:
    """Return, for each column of a cross table, whether its filling goes with some outcome by Fisher's exact test."""
    users, filled = table[-1, -1], table[-1, :-1]
    if not ((filled > 0) & (filled < users)).any():
        return np.zeros(len(filled), bool)

    from scipy.stats import hypergeom  # slow to import

    tested = np.unique(table[:-1][(table[:-1, -1] > 0) & (table[:-1, -1] < users)], axis=0)
    converters, both = tested[:, -1:], tested[:, :-1]
    null_distribution = hypergeom(users, filled, converters)
    p_values = 2 * np.minimum(null_distribution.cdf(both), null_distribution.sf(both - 1))
    concordant = both.astype(float) * (users - filled - converters + both)
    discordant = (converters - both).astype(float) * (filled - both)
    is_large = np.maximum(concordant, discordant) > _LEAST_ODDS_RATIO * np.minimum(concordant, discordant)
    return (is_large & (p_values * len(tested) < _SIGNIFICANCE)).any(axis=0)
