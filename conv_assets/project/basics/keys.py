"""Stable hashes: campaign keys, fingerprints, and reproducible draws for users."""

import hashlib
import json
import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_PLAIN_KEY = re.compile(r"[a-z0-9_-]{1,64}")


def fingerprint(value: object) -> str:
    """Return a digest of 16 hex digits of a JSON value. Other objects count by their `str`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def campaign_key(campaign_id: str) -> str:
    """Return the campaign's partition key and folder name: the id if it is plain, else a slug with a hash."""
    if _PLAIN_KEY.fullmatch(campaign_id):
        return campaign_id
    letters = unicodedata.normalize("NFKD", campaign_id).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", letters))[:40].strip("-") or "campaign"
    return f"{slug}-{fingerprint(campaign_id)[:10]}"


def sip_hashes(texts: ArrayLike, key: str) -> np.ndarray:
    """Hash each text with SipHash-2-4 under a key of 16 ASCII characters, and mix the result.

    Control groups and ledgers rest on these values, so a test pins them against a change in pandas.
    """
    return pd.util.hash_array(np.asarray(texts, dtype=object), hash_key=key, categorize=False)


def uniform(ids: ArrayLike, purpose: str) -> np.ndarray:
    """Return a pseudo-random number in [0, 1) for each id, which depends only on the id and the purpose."""
    return (sip_hashes(ids, fingerprint(purpose)) >> np.uint64(11)) / 2.0**53
