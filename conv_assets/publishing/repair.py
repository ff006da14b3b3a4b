"""Repairs the stored files of a published run, from whichever copy of them is still intact."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from conv_assets.audiences.files import restore_list
from conv_assets.audiences.withdrawal import lists_users
from conv_assets.project import Project
from conv_assets.project.basics.progress import log
from conv_assets.project.store import OUTPUT, Artifact
from conv_assets.publishing.history import Run


def repair_artifact(project: Project, artifact: Artifact) -> bool:
    """Restore what can be restored of the artifact, and return whether it is now as it was built.

    A file to publish is restored from the output folder, and a list of users from its other form, CSV or Parquet.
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


def repair_outputs(project: Project, run: Run) -> list[str]:
    """Repair the run's artifacts that have files to publish, and return the names of those that stay damaged."""
    published = [artifact for artifact in run.artifacts.values() if artifact.digests]
    outcomes = project.engine.local.map(partial(repair_artifact, project), published)
    return [artifact.name for artifact, is_intact in zip(published, outcomes, strict=True) if not is_intact]


def without_damage(project: Project, run: Run) -> Run:
    """Return the run with its outputs repaired.

    An artifact that stays damaged is dropped from the run, because opt-outs could not be taken out of it.
    """
    if not (lost := repair_outputs(project, run)):
        return run
    log.warning("%s: damaged in the store, and out of service until `conv-assets run`.", ", ".join(lost))
    intact = {name: artifact for name, artifact in run.artifacts.items() if name not in lost}
    return replace(run, artifacts=intact, file=None)


def damaged_models(project: Project, run: Run) -> list[str]:
    """Return the names of the run's models, profiles and tables that are not as they were built."""
    others = [artifact for artifact in run.artifacts.values() if not artifact.digests]
    faults = project.engine.local.map(Artifact.damaged_files, others)
    return [artifact.name for artifact, files in zip(others, faults, strict=True) if files]
