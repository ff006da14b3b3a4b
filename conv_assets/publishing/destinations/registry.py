"""The destinations that exist. To add one, write a `Destination` in a file of its own and name it here."""

from pkgutil import resolve_name

from pydantic import ValidationError

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import describe_faults
from conv_assets.publishing.destinations.base import Destination

DESTINATIONS = {
    "database": "conv_assets.publishing.destinations.database:Database",
    "google": "conv_assets.publishing.destinations.google:Google",
    "meta": "conv_assets.publishing.destinations.meta:Meta",
}
"""By the name of the table under `[destinations]`, which is also that of the extra that it needs."""


def open_destination(project: Project, name: str) -> Destination:
    """Import the destination and check its settings. This neither reads a login nor uses the network."""
    if name not in DESTINATIONS:
        raise InputError(f"There is no such destination. Choose from {', '.join(DESTINATIONS)}.")
    try:
        kind = resolve_name(DESTINATIONS[name])
    except ImportError as error:
        raise InputError(f"{error}. Install conv-assets with its `{name}` extra.") from None
    try:
        return kind(name, project, kind.Settings.model_validate(project.settings.destinations[name]))
    except ValidationError as error:
        raise InputError(f"settings.toml, [destinations.{name}]: {describe_faults(error)}") from None
