"""Models, checks, sources and destinations that other packages add, through the entry points `conv_assets.plugins`.

An entry point is named `KIND.NAME`, as in `"model.neighbours" = "acme.models:Neighbours"`. So its kind, its name and
its code version are known without importing it, and a plug-in is imported only when it is used. That lets it import
any part of conv-assets, and keeps a broken one from stopping the commands that do not need it.

What each kind must provide is in `docs/contributing.md`.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from conv_assets.project.basics.code import locate, outside_code_version, parse_source
from conv_assets.project.basics.errors import InputError

GROUP = "conv_assets.plugins"
KINDS = ("model", "check", "source", "destination")
_NAME = re.compile(rf"({'|'.join(KINDS)})\.[a-z][a-z0-9_]*")
_TARGET = re.compile(r"\w+(\.\w+)*\s*:\s*\w+(\.\w+)*")
T = TypeVar("T")


class PluginError(InputError):
    """A plug-in is declared wrongly, cannot be imported, or has failed."""


@dataclass(frozen=True)
class Plugin:
    """One entry point of the group. It pickles, so it can be sent to a worker.

    Attributes:
        label: The entry point's name, `KIND.NAME`.
        target: What it points to, as `module:attribute`.
        distribution: The name of the installed package that declares it.
        packages: The top-level modules and packages of that distribution.
    """

    label: str
    target: str
    distribution: str
    packages: frozenset[str]

    @property
    def kind(self) -> str:
        return self.label.partition(".")[0]

    @property
    def name(self) -> str:
        return self.label.partition(".")[2]

    @property
    def module(self) -> str:
        return self.target.partition(":")[0].strip()

    @property
    def is_well_formed(self) -> bool:
        return bool(_NAME.fullmatch(self.label) and _TARGET.fullmatch(self.target))

    @cached_property
    def code_version(self) -> str:
        """A digest of its module, and of all that this imports from its own distribution or from conv-assets."""
        version = outside_code_version(self.module, {*self.packages, self.module.partition(".")[0]})
        return f"{version}:{self.target}"

    @property
    def description(self) -> str:
        """The first paragraph of the target's docstring, read from its module's source, or else a plain sentence."""
        attribute = self.target.partition(":")[2].strip()
        file = locate(self.module)
        definitions = parse_source(file).body if file else []
        for node in definitions:
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == attribute:
                if docstring := ast.get_docstring(node):
                    return " ".join(docstring.partition("\n\n")[0].split())
                break
        return f"A {self.kind} of the package {self.distribution}."

    def error(self, problem: str) -> PluginError:
        """Return an error that names this plug-in. `problem` completes a sentence of which it is the subject."""
        return PluginError(
            f"The plug-in {self.label} ({self.target}, of the package {self.distribution}) {problem.rstrip('.')}. "
            f"Mend or uninstall {self.distribution}."
        )

    @contextmanager
    def reporting(self, problem: str = "failed") -> Iterator[None]:
        """Turn what the block raises into an error that names this plug-in. An `InputError` passes unchanged."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise self.error(f"{problem}: {type(error).__name__}: {error}") from error

    def load(self) -> Any:
        """Import the target and return it."""
        # Reading `code_version` caches it, so that a later edit is not credited to the code that is imported now.
        _ = self.code_version
        with self.reporting("cannot be imported"):
            return EntryPoint(self.label, self.target, GROUP).load()


def _plugin(entry: EntryPoint) -> Plugin:
    if entry.dist is None:
        return Plugin(entry.name, entry.value, "unknown", frozenset())
    sources = [file for file in entry.dist.files or () if file.suffix == ".py"]
    packages = frozenset(file.parts[0].removesuffix(".py") for file in sources)
    return Plugin(entry.name, entry.value, entry.dist.name, packages)


@cache
def installed() -> tuple[Plugin, ...]:
    """Return every entry point of the group, in order of name, without importing any."""
    plugins = map(_plugin, entry_points(group=GROUP))
    return tuple(sorted(plugins, key=lambda plugin: (plugin.label, plugin.distribution)))


def of_kind(kind: str) -> dict[str, Plugin]:
    """Return the well-formed plug-ins of one kind, by name. Of several with one name it gives the first."""
    plugins: dict[str, Plugin] = {}
    for plugin in installed():
        if plugin.kind == kind and plugin.is_well_formed:
            plugins.setdefault(plugin.name, plugin)
    return plugins


_REGISTRIES: dict[str, "Registry[Any]"] = {}


class Registry(MutableMapping[str, T], Generic[T]):
    """All things of one kind, by name: the built-in ones, and then the plug-ins.

    Listing the names imports nothing. Looking a plug-in up imports it, and raises `PluginError` if it is broken.
    A plug-in never takes the place of something built in: `verify_plugins` reports the clash.
    """

    def __init__(
        self,
        kind: str,
        built_in: Mapping[str, T],
        adapt: Callable[[Plugin, Any], T],
        reserved: tuple[str, ...] = (),
    ) -> None:
        """Create the one registry of a kind.

        Args:
            kind: One of `KINDS`.
            built_in: What conv-assets itself provides.
            adapt: Checks a plug-in's imported target, and returns what the registry gives for it.
            reserved: Further names that no plug-in may have.
        """
        self.kind = kind
        self._built_in = dict(built_in)
        self._adapt = adapt
        self._reserved = reserved
        self._loaded: dict[Plugin, T] = {}
        _REGISTRIES[kind] = self

    def is_taken(self, name: str) -> bool:
        """Return whether conv-assets itself uses the name."""
        return name in self._built_in or name in self._reserved

    @property
    def plugins(self) -> dict[str, Plugin]:
        """The plug-ins among its entries, by name."""
        return {name: plugin for name, plugin in of_kind(self.kind).items() if not self.is_taken(name)}

    def code_versions(self) -> dict[str, str]:
        """Return the code version of each plug-in, for the cache key of a stage that runs them all."""
        return {name: plugin.code_version for name, plugin in self.plugins.items()}

    def __getitem__(self, name: str) -> T:
        if name in self._built_in:
            return self._built_in[name]
        plugin = self.plugins[name]
        if plugin not in self._loaded:
            target = plugin.load()
            with plugin.reporting("cannot be set up"):
                self._loaded[plugin] = self._adapt(plugin, target)
        return self._loaded[plugin]

    def __setitem__(self, name: str, value: T) -> None:
        self._built_in[name] = value

    def __delitem__(self, name: str) -> None:
        del self._built_in[name]

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self.plugins

    def __iter__(self) -> Iterator[str]:
        return iter([*self._built_in, *self.plugins])

    def __len__(self) -> int:
        return len(self._built_in) + len(self.plugins)


def _verify(plugin: Plugin) -> None:
    if not plugin.is_well_formed:
        raise plugin.error(
            f'must be declared as "KIND.NAME" = "module:attribute", where KIND is one of {", ".join(KINDS)}, '
            "and NAME has small letters, digits and underscores"
        )
    if (first := of_kind(plugin.kind)[plugin.name]) != plugin:
        raise plugin.error(f"has the same name as a plug-in of the package {first.distribution}")
    registry = _REGISTRIES.get(plugin.kind)
    if registry is None:  # Nothing in this process uses its kind, as with destinations in a notebook.
        return
    if registry.is_taken(plugin.name):
        raise plugin.error("has a name that conv-assets itself uses")
    registry[plugin.name]  # looking it up imports it, and raises if it is broken


def verify_plugins() -> None:
    """Raise `PluginError` for the plug-ins that are malformed, clash by name, or cannot be loaded.

    A run calls this before it trains, so that no plug-in is left out of its results in silence.
    """
    problems = []
    for plugin in installed():
        try:
            _verify(plugin)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise PluginError(" ".join(problems))


_SKIPPED: ContextVar[list[str] | None] = ContextVar("skipped_plugins", default=None)


@contextmanager
def skipping_broken_plugins() -> Iterator[list[str]]:
    """Within the block, `skip_or_raise` adds an error's message to the list that this yields.

    Withdrawing opt-outs uses this, since one broken source must not keep it from honouring the others' opt-outs.
    """
    messages: list[str] = []
    token = _SKIPPED.set(messages)
    try:
        yield messages
    finally:
        _SKIPPED.reset(token)


def skip_or_raise(error: InputError) -> None:
    """Record a plug-in's error inside `skipping_broken_plugins`, and raise it anywhere else."""
    messages = _SKIPPED.get()
    if messages is None:
        raise error
    if str(error) not in messages:
        messages.append(str(error))
