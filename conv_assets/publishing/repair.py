"""Mending the stored files of a published run, from whichever copy of them is still sound."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from conv_assets.audiences.files import restore_list
from conv_assets.audiences.withdrawal import lists_users
from conv_assets.project import Project
from conv_assets.project.basics.progress import log
from conv_assets.project.store import OUTPUT, Artifact
from conv_assets.publishing.history import Run


def mend(project: Project, artifact: Artifact) -> bool:
    """Restore what can be restored of the artifact, and say whether it is now as it was built.

    A file to publish comes back from the output folder, and a list of users from its other form.
    """
    if not (damaged := artifact.damaged_files()):
        return True
    for name, digest in artifact.digests.items():
        if f"{OUTPUT}/{name}" in damaged and project.output.digest(name) == digest:
            artifact.folder.replace_bytes(f"{OUTPUT}/{name}", project.output.read_bytes(name))
    if lists_users(artifact):
        for file in artifact.damaged_files():
            with suppress(OSError, ValueError):  # the other form is damaged too
                restore_list(artifact, file)
    return not artifact.damaged_files()


def beyond_repair(project: Project, run: Run) -> list[str]:
    """Mend the run's artifacts that have files to publish, and name those that stay damaged."""
    published = [artifact for artifact in run.artifacts.values() if artifact.digests]
    outcomes = project.engine.local.map(partial(mend, project), published)
    return [artifact.name for artifact, is_sound in zip(published, outcomes, strict=True) if not is_sound]


def without_damage(project: Project, run: Run) -> Run:
    """The run, mended. What cannot be leaves it, since opt-outs could not be taken out of that."""
    if not (lost := beyond_repair(project, run)):
        return run
    log.warning("%s: damaged in the store, and out of service until `conv-assets run`.", ", ".join(lost))
    return replace(run, artifacts={n: a for n, a in run.artifacts.items() if n not in lost}, file=None)


def damaged_models(project: Project, run: Run) -> list[str]:
    """The names of the run's models, profiles and tables that are not as they were built."""
    others = [artifact for artifact in run.artifacts.values() if not artifact.digests]
    faults = project.engine.local.map(Artifact.damaged_files, others)
    return [artifact.name for artifact, files in zip(others, faults, strict=True) if files]
