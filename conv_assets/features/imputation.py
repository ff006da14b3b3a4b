"""Hot-deck imputation of the demographics whose mere presence would give converters away.

When `users` lists mostly customers, having a country says that a user bought, or will. A user without a value
is therefore given a donor's, chosen by a hash of their id. Everyone then has a value, and only a difference
between the real values of converters and of others is left to learn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from conv_assets.features.snapshot import Snapshot

_DRAW_BITS = 32


@dataclass(frozen=True)
class Imputation:
    """The imputed columns of `users`, numbered from 0, and their donors' values as numbers of features."""

    column_of_feature: np.ndarray
    """For each feature, the imputed column of which it is a value, or -1."""
    donors: Sequence[np.ndarray]
    """For each column, its value in every donor who has one. Donors come in one order in all columns, so that
    a user's imputed city and country fit together."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the imputation as plain arrays by name, for `Folder.write_arrays`."""
        donors = {f"donors {column}": values for column, values in enumerate(self.donors)}
        return {"column_of_feature": self.column_of_feature, **donors}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Imputation":
        """Rebuild an imputation from the result of `to_arrays`."""
        donors = [arrays[f"donors {column}"] for column in range(len(arrays) - 1)]
        return Imputation(arrays["column_of_feature"], donors)

    def labelled(self, features: pa.Table) -> pa.Table:
        """Return the table of features, with labels that say where a user's value may not be their own."""
        labels = [
            f"{label} (known or imputed)" if column >= 0 else label
            for label, column in zip(features["label"].to_pylist(), self.column_of_feature, strict=True)
        ]
        return features.set_column(
            features.column_names.index("label"), "label", pa.array(labels, pa.string())
        )

    def fill(self, snapshot: Snapshot, users: np.ndarray) -> Snapshot:
        """Return the snapshot with a value of every imputed column in every row. `users` has the rows' hashes."""
        if not self.donors:
            return snapshot
        counts, width = snapshot.counts, snapshot.counts.shape[1]
        rows = np.repeat(np.arange(len(users)), np.diff(counts.indptr))
        columns = self.column_of_feature[counts.indices]
        is_missing = np.ones((len(users), len(self.donors)), bool)
        is_missing[rows[columns >= 0], columns[columns >= 0]] = False

        # The hash's low bits are used, since its high ones decide the shard.
        draws = (users % 2**_DRAW_BITS) / 2**_DRAW_BITS
        drawn = np.column_stack([values[(draws * len(values)).astype(int)] for values in self.donors])
        new_cells = np.sort((np.arange(len(users))[:, None] * width + drawn)[is_missing])
        places = np.searchsorted(rows * width + counts.indices, new_cells)
        offsets = counts.indptr + np.concatenate([[0], is_missing.sum(axis=1).cumsum()])
        filled = sparse.csr_array(
            (
                np.insert(counts.data, places, 1),
                np.insert(counts.indices, places, new_cells % width),
                offsets.astype(counts.indptr.dtype),
            ),
            shape=counts.shape,
        )
        return Snapshot(filled, np.insert(snapshot.ages, places, 1), snapshot.summary)
