"""Searching a data folder for a person, as an auditor would: every file is opened, whatever its format."""

import gzip
import hashlib
import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.features.sorted_files import user_hashes
from conv_assets.project.store.encoding import read_arrays


@lru_cache(maxsize=4096)
def _content(path, stamp):
    """The file's bytes, or its values if it is compressed. `stamp` only keys the cache."""
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return repr(pq.read_table(path).to_pydict()).encode()
    if content.startswith(b"ARROW1"):
        with path.open("rb") as file:
            return b"".join(array.tobytes() for array in read_arrays(file).values())
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def files_naming(folder, names, hashed=True):
    """The files below the folder, but for its `input/`, that hold one of these ids or emails.

    With `hashed`, the digest that is uploaded and the hash by which profiles are sorted count too.
    """
    spellings = {name.lower() for name in names}
    if hashed:
        spellings |= {hashlib.sha256(name.lower().encode()).hexdigest() for name in names}
        spellings |= set(map(str, user_hashes(pa.array(list(names), pa.large_string()))))
    pattern = re.compile(rf"(?i)(?<![\w.])({'|'.join(map(re.escape, spellings))})(?!\w)".encode())
    paths = (
        path for path in folder.rglob("*") if path.is_file() and path.relative_to(folder).parts[0] != "input"
    )
    return sorted(
        str(path.relative_to(folder))
        for path in paths
        if pattern.search(_content(path, path.stat().st_mtime_ns))
    )
