"""The decorator that compiles every numba kernel, and keeps its disk cache in step with the source.

numba discards a cached kernel only when the kernel's own file changes. But the machine code also holds the kernels
that it calls and the constants that it reads, which may come from other files. numba names a cache file after the
function's qualified name, so `kernel` appends a version of all that source to the name. An edit then leads to another
file, and a process that still runs the old code cannot write its kernels under the new version.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted

from conv_assets.project.basics.code import code_version

_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
"""Enough freedom to vectorise sums. Infinities and NaNs keep their meaning."""
_VERSION_IN_FILE_NAME = re.compile(r"__v([0-9a-f]{12})-")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of this package on its first call, to run without the interpreter lock, and cache it.

    The kernel is compiled again after an edit to its module, or to any module of the package that its module
    imports, directly or not. numba chooses the cache's folder: `NUMBA_CACHE_DIR`, else `__pycache__` beside the
    module, else the user's cache folder. If none is writable, every process compiles for itself.
    """
    # Hashed again, because the version of a module from outside the package can be any text.
    version = hashlib.sha256(code_version(function.__module__).encode()).hexdigest()[:12]
    function.__qualname__ += f"__v{version}"
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    try:
        compiled = jit(cache=True)
    except RuntimeError:  # numba found no writable folder
        return jit()
    folder = compiled.stats.cache_path if is_jitted(compiled) else None  # NUMBA_DISABLE_JIT leaves it plain
    if folder is not None:
        _evict_other_versions(Path(folder), Path(inspect.getfile(function)).stem, version)
    return compiled


@cache
def _evict_other_versions(folder: Path, module_name: str, version: str) -> None:
    """Delete the cached kernels of a module's other versions. A process that misses one compiles it again."""
    for path in folder.glob(f"{module_name}.*.nb[ic]"):
        match = _VERSION_IN_FILE_NAME.search(path.name)
        if match and match[1] != version:
            with suppress(OSError):  # another process was quicker, or the file is another user's
                path.unlink()
