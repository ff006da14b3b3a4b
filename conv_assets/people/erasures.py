"""The record of erased people, by which their rows stay out of the store although they remain in the input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.project import Scope
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger

LEDGER = Ledger(
    "erasures", pa.schema({"user": pa.int64()}), "erased people who are still in the input are read again"
)
"""The digest of each id and each email address of everyone who was erased."""


def _one_case(user_ids: Iterable[str]) -> pd.Series:
    """An email address is the same in any case, and other ids are not."""
    texts = pd.Series(user_ids, dtype="str").fillna("")
    return texts.mask(texts.str.contains("@", regex=False), texts.str.lower())


@dataclass(frozen=True)
class Erasures:
    """Recognises the ids and email addresses of erased people."""

    key: DigestKey
    digests: np.ndarray

    @staticmethod
    def read(scope: Scope) -> "Erasures":
        """Read the data folder's ledger of erasures."""
        return Erasures(DigestKey.read(scope), LEDGER.rows(scope)["user"].to_numpy())

    def __bool__(self) -> bool:
        return len(self.digests) > 0

    def cover(self, user_ids: pd.Series) -> np.ndarray:
        """Return whether each of these ids or addresses is an erased person's."""
        if not self:  # the usual case, which need not lowercase any id
            return np.zeros(len(user_ids), bool)
        return self.key.marks(_one_case(user_ids), self.digests)


def record_erasure(scope: Scope, user_ids: Iterable[str]) -> None:
    """Add these ids and addresses to the ledger. The caller holds the service lock."""
    known = Erasures.read(scope)
    digests = np.union1d(known.digests, known.key.digests(_one_case(user_ids)))
    LEDGER.write(scope, pd.DataFrame({"user": digests}))
