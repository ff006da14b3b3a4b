"""Handing freed memory back to the system."""

import ctypes
import platform

import pyarrow as pa


def give_back_memory() -> None:
    """Arrow and glibc keep what each thread has freed for that thread, so peaks would add up."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
