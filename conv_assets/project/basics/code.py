"""Code versions: digests of the source that can bear on a result, so that changed code serves no old results."""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGE = "conv_assets"
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rf"^\s*from {_PACKAGE}([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _file(module: str) -> Path | None:
    """`module` is dotted, and relative to the package. The package's own `__init__` holds only its public names."""
    path = _ROOT.joinpath(*module.strip(".").split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py")) if path != _ROOT else ()
    return next((each for each in candidates if each.is_file()), None)


@cache
def _read(file: Path) -> tuple[bytes, frozenset[Path]]:
    """A file's digest, and the files that it uses: the modules that it imports, and its package's data."""
    text, used = file.read_text(encoding="utf-8"), set[Path | None]()
    if file.suffix == ".py":
        for module, names in _IMPORT.findall(text):
            used |= {_file(f"{module}.{name}") or _file(module) for name in re.findall(r"\w+", names)}
        used |= _data_files(file.parent)
    return hashlib.sha256(text.encode()).digest(), frozenset(filter(None, used))


@cache
def _data_files(folder: Path) -> frozenset[Path]:
    return frozenset([*folder.glob("*.toml"), *folder.glob("templates/[!.]*.*")])


@cache
def code_version(module: str) -> str:
    """A digest of the module's source, and of all that it imports from this package, directly or not.

    Nobody has to remember to raise it. A module from elsewhere, such as a notebook, has its name for a version.
    """
    start = _file(module.removeprefix(_PACKAGE)) if module.startswith(f"{_PACKAGE}.") else None
    if start is None:
        return module
    seen, waiting = {start}, [start]
    while waiting:
        waiting += (new := _read(waiting.pop())[1] - seen)
        seen |= new
    return hashlib.sha256(b"".join(sorted(_read(file)[0] for file in seen))).hexdigest()[:12]
