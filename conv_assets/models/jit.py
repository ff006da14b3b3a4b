"""How every kernel is compiled: cached on disk, free of the interpreter lock, allowed to vectorise."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    fast = {"reassoc", "contract", "arcp", "nsz"}
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath=fast)
