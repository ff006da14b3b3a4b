"""The message for a run that has filled a disk."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError

_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|disk is full|disk I/O error")


@contextmanager
def naming_a_full_disk(project: Project) -> Iterator[None]:
    """Turn the different errors with which Arrow, DuckDB and SQLite report a full disk into one `InputError`."""
    try:
        yield
    except Exception as error:
        match = _DISK_FULL.search(str(error))
        if match is None:
            raise
        raise InputError(
            f"A disk is full or failing ({match[0]}): that of {project.data} or of {tempfile.gettempdir()}. "
            "The audiences in service are whole. Make room and run again."
        ) from None
