"""Keyed digests, which stand for ids and contacts in the ledgers.

Without the data folder's secret key, nobody can tell whose a digest is, or match it with an upload or another folder.
"""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from conv_assets.project.basics.keys import fingerprint, sip_hashes

if TYPE_CHECKING:
    from conv_assets.project.scope import Scope
    from conv_assets.project.store import Folder

_COPIES = ("key.json", "key.spare.json")
_PROVISIONAL = "no ledger exists"
"""Serves a folder that has no key yet. Nothing is written to a ledger under it."""


def coarse_draws(draws: np.ndarray) -> np.ndarray:
    """Round users' random draws for a ledger. In full, a draw is a digest of the id that needs no key.

    A draw stays on its side of every share that has at most four decimals.
    """
    return (np.floor(draws * 10_000) + 0.5) / 10_000


@dataclass(frozen=True)
class DigestKey:
    """The secret in `store/ledgers/key.json`: 16 ASCII characters."""

    secret: str

    @staticmethod
    def read(scope: "Scope") -> "DigestKey":
        """Return the data folder's key, or a provisional one if it has none yet."""
        return DigestKey.from_folder(scope.store.ledger_root)

    @staticmethod
    def from_folder(ledgers: "Folder") -> "DigestKey":
        """Return the key that is stored in this folder of ledgers, or a provisional one."""
        for copy in _COPIES:
            if record := ledgers.read_record(copy):
                return DigestKey(record["secret"])
        return DigestKey(_PROVISIONAL)

    @staticmethod
    def create() -> "DigestKey":
        """Return a new random key, which is not stored yet."""
        return DigestKey(secrets.token_urlsafe(12))

    def write(self, scope: "Scope") -> None:
        """Store each copy that is missing or damaged. The caller holds the service lock."""
        for copy in _COPIES:
            if scope.store.ledger_root.read_record(copy) is None:
                scope.store.ledger_root.replace_record(copy, {"secret": self.secret})

    @property
    def is_provisional(self) -> bool:
        """Whether this is the placeholder for a folder that has no key yet."""
        return self.secret == _PROVISIONAL

    @property
    def name(self) -> str:
        """A fingerprint that tells keys apart without revealing them."""
        return fingerprint(self.secret)

    def digests(self, texts: ArrayLike) -> np.ndarray:
        """Return a non-negative 64-bit integer for each text."""
        return (sip_hashes(texts, self.secret) >> np.uint64(1)).astype(np.int64)

    def marks(self, texts: pd.Series, digests: ArrayLike) -> np.ndarray:
        """Return whether each text has one of these digests."""
        if not len(np.asarray(digests)):
            return np.zeros(len(texts), bool)
        return pd.Series(self.digests(texts)).isin(np.asarray(digests)).to_numpy()

    def look_up(self, digests: ArrayLike, candidates: Iterable[pd.Series]) -> pd.Series:
        """Return those of the candidate texts that have one of these digests, indexed by digest."""
        wanted = pd.Index(np.unique(np.asarray(digests)))
        matches = [pd.Series([], pd.Index([], dtype=np.int64), dtype="str", name="user_id")]
        if wanted.empty:
            return matches[0]
        for texts in candidates:
            by_digest = texts.astype("str").set_axis(self.digests(texts))
            matches.append(by_digest[wanted.get_indexer(by_digest.index) >= 0])
        return pd.concat(matches).drop_duplicates().rename("user_id")
