"""Returns freed memory to the operating system."""

import ctypes
import platform

import pyarrow as pa


def release_memory() -> None:
    """Release the memory that Arrow and glibc cache for each thread. Otherwise the threads' peaks would add up."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
