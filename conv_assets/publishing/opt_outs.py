"""Taking those who have said no out of a published run."""

from dataclasses import replace
from functools import partial

import pandas as pd

from conv_assets import tables
from conv_assets.audiences import uploads, without_users
from conv_assets.audiences.contacts import build_contacts
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import CHANGES, CONTROL, read_list
from conv_assets.audiences.refusals import Refusals
from conv_assets.basics.keys import fingerprint
from conv_assets.engine import Threads
from conv_assets.project import Project, Scope
from conv_assets.publishing.history import Run, amended
from conv_assets.store import Artifact


def screened(project: Project, run: Run, today: Scope) -> Run:
    """The run without anyone whom the `opt_outs` in the store of `today` leaves out.

    The work stays in this process, lest it wait on a cluster.
    """
    sources = {each.name: each.id for each in map(today.store.find, ("opt_outs", "users")) if each}
    if run.screened == (mark := fingerprint(sources)):
        return run
    refusals = Refusals.read(today)
    # An upload file may reach someone through a member's shared address, which no list of ids shows.
    by_contact = {
        each.name
        for each in run.audiences
        if uploads.HEADERS.keys() & AudienceFacts.of(each).uploads.keys()
        and not sources.items() <= each.built_from.items()
    }
    if by_contact and "users" in sources:
        build_contacts(today)

    def screen(audience: Artifact) -> Artifact:
        lists = (read_list(audience.folder, name) for name in (tables.ROWS, CONTROL, CHANGES))
        listed = pd.concat(rows["user_id"] for rows in lists if rows is not None)
        refused = listed[refusals.cover(listed)]
        if refused.empty and audience.name not in by_contact:
            return audience
        gone = pd.concat([refusals.named, refused])
        copy = amended(project, audience, partial(without_users, today, audience, user_ids=gone))
        if copy.digests != audience.digests:
            return copy
        copy.folder.remove()
        return audience

    audiences = {each.name: each for each in Threads().map(screen, run.audiences)}
    return replace(run, artifacts={**run.artifacts, **audiences}, screened=mark, file=None)
