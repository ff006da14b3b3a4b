"""Taking those who have said no out of a published run."""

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
    """The run without anyone whom the `opt_outs` in the store of `today` leaves out."""
    sources = {each.name: each.id for each in map(today.store.find, ("opt_outs", "users")) if each}
    if run.screened == (mark := fingerprint(sources)):
        return run
    refusals, lists = Refusals.read(today), list(filter(withdrawal.lists_users, run.artifacts.values()))
    by_contact = {
        each.name
        for each in lists
        if withdrawal.holds_contacts(each) and not sources.items() <= each.built_from.items()
    }
    if by_contact and "users" in sources:
        build_contacts(today)

    def screen(artifact: Artifact) -> Artifact:
        listed = withdrawal.listed_users(artifact)
        refused = listed[refusals.cover(listed)]
        if refused.empty and artifact.name not in by_contact:
            return artifact
        gone = pd.concat([refusals.named, refused])
        copy = amended(project, artifact, partial(withdrawal.without_users, today, artifact, user_ids=gone))
        if copy.digests != artifact.digests:
            return copy
        copy.folder.remove()
        return artifact

    changed = {each.name: each for each in project.engine.local.map_in_processes(screen, lists)}
    return replace(run, artifacts={**run.artifacts, **changed}, screened=mark, file=None)
