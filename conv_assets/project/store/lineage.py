"""The check that two artifacts belong together."""

from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.artifacts import Artifact


def require_built_from(artifact: Artifact, source: Artifact) -> None:
    """Raise `InputError` unless `artifact` was built from this very version of `source`."""
    if artifact.built_from[source.name] != source.id:
        raise InputError(
            f"{artifact.name} was built on an earlier {source.name} than the stored one, and the two must not be "
            f"mixed. Materialize {artifact.name} again, or do everything with `conv-assets run`."
        )
