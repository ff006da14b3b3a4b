"""Time and memory of one contender, in a process of its own."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def timed(function: Callable[..., T], *args: Any, **options: Any) -> tuple[T, float]:
    start = time.perf_counter()
    result = function(*args, **options)
    return result, time.perf_counter() - start


def peak_gb() -> float:
    """This process's peak resident memory. Linux's `getrusage` would carry over the parent's peak."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _with_peak(function: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    return {**function(*args), "peak_gb": round(peak_gb(), 2)}


def alone(function: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """Call a module-level function in a fresh process, and add `peak_gb` to the figures it returns."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()
