"""Which stages a refresh builds, and which it leaves as they were trained. Both follow from their declarations.

A stage is *frozen* if it is declared with `in_refresh=False`, or if it reads a frozen asset that a published run does
not keep. The training examples are such assets, so every stage that fits or tests a model is frozen without saying so.
A refresh reads the frozen assets from the run in service.
"""

from conv_assets.stages.graph import STAGES


def _frozen() -> frozenset[str]:
    frozen: set[str] = set()
    for stage in STAGES.values():  # each comes after its inputs
        if not stage.in_refresh or any(name in frozen and not STAGES[name].kept for name in stage.inputs):
            frozen.add(stage.name)
    return frozenset(frozen)


FROZEN = _frozen()


def _refreshed() -> frozenset[str]:
    needed = {name for name, stage in STAGES.items() if stage.kept} - FROZEN
    for stage in reversed(STAGES.values()):
        if stage.name in needed:
            needed |= set(stage.inputs) - FROZEN
    return frozenset(needed)


REFRESHED = _refreshed()
"""The stages that a refresh builds: the other assets that a published run keeps, and what those are built from."""


def is_frozen(artifact_name: str) -> bool:
    """Return whether the artifact of this name, such as `evaluation/KEY`, belongs to a frozen stage."""
    return artifact_name.partition("/")[0] in FROZEN
