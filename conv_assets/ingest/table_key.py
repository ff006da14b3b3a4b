"""Storing an input table under the cache key that its stage declares."""

from collections.abc import Iterable

from conv_assets.project import Scope
from conv_assets.project.basics.code import code_version
from conv_assets.project.store import Artifact
from conv_assets.project.store.artifacts import Writer

_STAGES = "conv_assets.stages.input_tables"


def store_table(
    scope: Scope, name: str, write: Writer, content: object, inputs: Iterable[Artifact] = ()
) -> Artifact:
    """Return the table for this `content`, which stands for all that `write` reads, and build it if it is not stored.

    The tables' stages are `keyed_by_content`. A withdrawal or an erasure reads tables outside of any stage, and arrives
    at the same key, so neither repeats the other's work.
    """
    return scope.store.build(name, write, inputs=inputs, params=content, code=code_version(_STAGES))
