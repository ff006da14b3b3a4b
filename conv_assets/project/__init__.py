"""The data folder and what every step works with: settings, the store, stored tables and parallel work.

`Project` is a whole data folder, opened. It is imported when it is first used, so that the command line can import
`basics` and still start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conv_assets.project.data_folder import Project
    from conv_assets.project.scope import Scope
    from conv_assets.project.stage import Stage, StageScope

__all__ = ["Project", "Scope", "Stage", "StageScope"]
_MODULES = {"Project": "data_folder", "Scope": "scope", "Stage": "stage", "StageScope": "stage"}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
