"""Time and memory of one contender, in a process of its own."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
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


def family_gb() -> float:
    """The memory of this process now, and what its worker processes hold beyond that. Linux only."""

    def kilobytes(file: str, *fields: str) -> int:
        with suppress(OSError):  # the worker has ended
            lines = map(str.split, Path("/proc", file).read_text().splitlines())
            return sum(int(line[1]) for line in lines if line[0] in fields)
        return 0

    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    workers = [f"{each}/smaps_rollup" for each in children]
    own = sum(kilobytes(each, "Private_Clean:", "Private_Dirty:") for each in workers)
    return (kilobytes("self/status", "VmRSS:") + own) * 1024 / 1e9


def _with_peak(function: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    return {**function(*args), "peak_gb": round(peak_gb(), 2)}


def alone(function: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """Call a module-level function in a fresh process, and add `peak_gb` to the figures it returns."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()
