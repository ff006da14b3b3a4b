"""Code versions: digests of the source that can bear on a result, so that changed code serves no old results.

A module's version covers its own text and that of every module it imports, directly or not. Imports are found by
reading the source, so nothing is run, and nobody has to remember to raise a number.
"""

import ast
import hashlib
import re
from collections.abc import Collection, Iterable
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PACKAGE = "conv_assets"
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rf"^\s*from {_PACKAGE}([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _package_file(module: str) -> Path | None:
    """Return the file of a module whose dotted name is relative to this package, or None if there is none.

    The package's own `__init__` is left out, since it holds only its public names.
    """
    path = _ROOT.joinpath(*module.strip(".").split("."))
    if path == _ROOT:
        return None
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@cache
def _data_files(folder: Path) -> frozenset[Path]:
    return frozenset([*folder.glob("*.toml"), *folder.glob("templates/[!.]*.*")])


@cache
def _digest_and_dependencies(file: Path) -> tuple[bytes, frozenset[Path]]:
    """Return the digest of one of our files, and the files that it uses: its imports and its package's data."""
    text = file.read_text(encoding="utf-8")
    used: set[Path | None] = set()
    if file.suffix == ".py":
        for module, names in _IMPORT.findall(text):
            for name in re.findall(r"\w+", names):
                used.add(_package_file(f"{module}.{name}") or _package_file(module))
        used |= _data_files(file.parent)
    return hashlib.sha256(text.encode()).digest(), frozenset(filter(None, used))


def _combined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:12]


@cache
def code_version(module: str) -> str:
    """Return a digest of the module's source, and of all that it imports from this package, directly or not.

    A module from elsewhere, such as a notebook, has its name for a version. Plug-ins have `outside_code_version`.
    """
    start = _package_file(module.removeprefix(_PACKAGE)) if module.startswith(f"{_PACKAGE}.") else None
    if start is None:
        return module
    seen = {start}
    waiting = [start]
    while waiting:
        new = _digest_and_dependencies(waiting.pop())[1] - seen
        waiting += new
        seen |= new
    return _combined(_digest_and_dependencies(file)[0] for file in seen)


def locate(module: str) -> Path | None:
    """Return the file of an installed module, without importing the module or the packages above it."""
    top, *below = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not below:
        return Path(spec.origin) if spec.origin and spec.has_location else None
    for folder in spec.submodule_search_locations or ():
        path = Path(folder, *below)
        for file in (path / "__init__.py", *(path.with_suffix(suffix) for suffix in all_suffixes())):
            if file.is_file():
                return file
    return None


def parse_source(file: Path) -> ast.Module:
    """Return the syntax tree of a file. It is empty if the file is compiled or is not valid Python."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return ast.Module([], [])


def _imported_modules(module: str, file: Path, packages: Collection[str]) -> set[str]:
    """Return the modules of these top-level packages that an outside module imports, in any form of `import`."""
    parent = module if file.stem == "__init__" else module.rpartition(".")[0]
    imported = set()
    for node in ast.walk(parse_source(file)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), parent)
            except ImportError:  # Importing the module will report it.
                continue
            if base.partition(".")[0] in packages:
                submodules = [f"{base}.{alias.name}" for alias in node.names]
                imported |= {name if locate(name) else base for name in submodules}
    return {name for name in imported if name.partition(".")[0] in packages}


def outside_code_version(module: str, packages: Collection[str]) -> str:
    """Return a digest of the source of a module of another package. The module is not imported.

    Args:
        module: The full dotted name of the module.
        packages: The top-level packages into which its imports are followed. Those from conv-assets always are.
    """
    digests = []
    seen = {module}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name.partition(".")[0] == _PACKAGE:
            digests.append(code_version(name).encode())
        elif (file := locate(name)) and file.is_file():
            digests.append(hashlib.sha256(file.read_bytes()).digest())
            new = _imported_modules(name, file, {*packages, _PACKAGE}) - seen
            waiting += new
            seen |= new
    return _combined(digests)
