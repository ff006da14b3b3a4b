"""Temporary folders for the working files of one build."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from conv_assets.project.store.artifacts import Store
from conv_assets.project.store.folder import Folder


@contextmanager
def scratch_folder(store: Store) -> Iterator[Folder]:
    """Yield a temporary folder in the store, where a cluster's workers can reach it, and delete it afterwards.

    Folders that killed runs left behind are deleted once they are from before yesterday.
    """
    home = store.root / "scratch"
    today = int(time.time() // 86_400)
    for name in home.children():
        if not name.startswith((f"{today}-", f"{today - 1}-")):
            (home / name).remove()
    folder = home / f"{today}-{uuid.uuid4().hex[:12]}"
    try:
        yield folder
    finally:
        folder.remove()
