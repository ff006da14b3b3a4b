"""Recognises values that identify a person, and so must never be features."""

import numpy as np
import pyarrow as pa

from conv_assets.features.text import matches

_STREETS = (
    "st|street|rd|road|ave?|avenue|ln|lane|dr|drive|blvd|boulevard|way|ct|court|pl|place|close|terrace|hwy"
)
_SHAPES = (
    r"(?i)[^\s/@]+(@|%40)[^\s/@]+\.[a-z]{2,}"
    r"|^(::ffff:)?\d{1,3}(\.\d{1,3}){3}(:\d+)?$|^[0-9a-f]{0,4}(:[0-9a-f]{0,4}){3,7}$|^[0-9a-f:]{4,}::[0-9a-f:]*$"
    rf"|^\+\d[\d ().-]{{7,}}$|^\d+[a-z]?,? (\S+ ){{1,4}}({_STREETS})\b|(stra(ss|ß)e|str\.|weg|gasse|straat|laan) ?\d"
    r"|^(\d+\w*,? (rue|avenue|boulevard|chemin) |(calle|avenida|rua|via) \D+ \d)"
)


def look_personal(values: pa.Array) -> np.ndarray:
    """Return a mask of the texts that look like an email, IP or street address, or an international phone number."""
    return matches(values, _SHAPES)
