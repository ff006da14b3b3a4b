"""Find the users most likely to convert on each advertising campaign."""

from importlib import import_module
from typing import TYPE_CHECKING

from conv_assets.project.basics.errors import InputError

if TYPE_CHECKING:
    from conv_assets.stages.frames import Result, fit

__all__ = ["InputError", "Result", "__version__", "fit"]
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    """`fit` is imported when it is first used, so that the command line starts quickly."""
    if name in __all__:
        return getattr(import_module("conv_assets.stages.frames"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
