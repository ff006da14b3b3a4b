"""The graph, with one file for each step, and the runner that builds it.

Start at `graph`, which lists every stage in order. `project.stage` explains how one is declared.

The names below are imported on first use, because the runner needs `publishing`, which itself reads the graph.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conv_assets.stages.options import RunOptions
    from conv_assets.stages.runner import Runner, scratch_store
    from conv_assets.stages.shortcuts import build, check_settings, prepare, read_input, train

__all__ = [
    "RunOptions",
    "Runner",
    "build",
    "check_settings",
    "prepare",
    "read_input",
    "scratch_store",
    "train",
]
_MODULES = {"RunOptions": "options", "Runner": "runner", "scratch_store": "runner"}


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'shortcuts')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
