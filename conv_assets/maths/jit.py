"""How every kernel is compiled: cached on disk, free of the interpreter lock, allowed to vectorise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    fast = {"reassoc", "contract", "arcp", "nsz"}
    compiled = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=fast)
    try:
        return compiled(cache=True)
    except RuntimeError:  # neither the package nor the home folder is writable: compile in each process
        return compiled()
