"""Takes those who have said no out of a published run."""

from dataclasses import replace
from functools import partial

import pandas as pd

from conv_assets.audiences import withdrawal
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.people.contacts import build_contacts
from conv_assets.project import Project, Scope
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Artifact
from conv_assets.publishing.history import Run, amended


def screened(project: Project, run: Run, today: Scope) -> Run:
    """Return the run without anyone whom the `opt_outs` in the store of `today` leaves out.

    A list with contacts is rewritten whenever `opt_outs` or `users` has changed since it was built, because it may
    reach such a user through a shared contact without naming them.
    """
    sources = {
        artifact.name: artifact.id for artifact in map(today.store.find, ("opt_outs", "users")) if artifact
    }
    version = fingerprint(sources)
    if run.screened == version:
        return run
    refusals = Refusals.read(today)
    lists = list(filter(withdrawal.lists_users, run.artifacts.values()))
    by_contact = {
        artifact.name
        for artifact in lists
        if withdrawal.holds_contacts(artifact) and not sources.items() <= artifact.built_from.items()
    }
    if refusals.cover_nobody and not by_contact:
        return replace(run, screened=version, file=None)
    if by_contact and "users" in sources:
        build_contacts(today)  # Build it once, before the workers each need it.

    def screen(artifact: Artifact) -> Artifact:
        listed = withdrawal.listed_users(artifact)
        refused = listed[refusals.cover(listed)]
        if refused.empty and artifact.name not in by_contact:
            return artifact
        leaving = pd.concat([refusals.named, refused])
        copy = amended(
            project, artifact, partial(withdrawal.without_users, today, artifact, user_ids=leaving)
        )
        if copy.digests != artifact.digests:
            return copy
        copy.folder.remove()
        return artifact

    changed = {artifact.name: artifact for artifact in project.engine.local.map_in_processes(screen, lists)}
    return replace(run, artifacts={**run.artifacts, **changed}, screened=version, file=None)
