"""The destinations that exist, built in or plugged in, and how one is opened."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.plugins import Plugin, PluginError, Registry
from conv_assets.project.settings import describe_faults
from conv_assets.publishing import Run
from conv_assets.publishing.destinations.base import DeliveryTask, Destination

_BUILT_IN = {
    "database": "conv_assets.publishing.destinations.database:DatabaseDestination",
    "google": "conv_assets.publishing.destinations.google:Google",
    "meta": "conv_assets.publishing.destinations.meta:Meta",
}
"""By the name of the table under `[destinations]`, which is also that of the extra that it needs."""


def _import_built_in(name: str) -> type[Destination]:
    try:
        return resolve_name(_BUILT_IN[name])
    except ImportError as error:
        raise InputError(f"{error}. Install conv-assets with its `{name}` extra.") from None


def _as_destination(plugin: Plugin, target: Any) -> Callable[[], type[Destination]]:
    is_subclass = isinstance(target, type) and issubclass(target, Destination)
    if not is_subclass or isabstract(target) or not hasattr(target, "Settings"):
        raise plugin.error("must be a subclass of Destination that has `Settings` and `tasks`")
    return lambda: target


DESTINATIONS = Registry[Callable[[], type[Destination]]](
    "destination", {name: partial(_import_built_in, name) for name in _BUILT_IN}, _as_destination
)
"""For each name, a function that imports the destination's class."""


def _contain_failures(plugin: Plugin, destination: Destination) -> None:
    """Make an error in the plug-in's `tasks` a failure of that destination alone, so that the others deliver."""
    tasks = destination.tasks

    def contained(run: Run) -> Iterable[DeliveryTask]:
        try:
            with plugin.reporting():
                return list(tasks(run))
        except PluginError as error:
            raise PluginError(destination.redact(str(error))) from None

    destination.tasks = contained  # type: ignore[method-assign]


def open_destination(project: Project, name: str) -> Destination:
    """Import the destination and check its settings. This neither reads a login nor uses the network."""
    if name not in DESTINATIONS:
        raise InputError(f"There is no such destination. Choose from {', '.join(DESTINATIONS)}.")
    destination_class = DESTINATIONS[name]()
    try:
        settings = destination_class.Settings.model_validate(project.settings.destinations[name])
    except ValidationError as error:
        raise InputError(f"settings.toml, [destinations.{name}]: {describe_faults(error)}") from None
    plugin = DESTINATIONS.plugins.get(name)
    if plugin is None:
        return destination_class(name, project, settings)
    with plugin.reporting("cannot be set up"):
        destination = destination_class(name, project, settings)
    _contain_failures(plugin, destination)
    return destination
