"""Taking opt-outs out of a published run."""

from dataclasses import replace
from functools import partial

import pandas as pd

from conv_assets import tables
from conv_assets.audiences import uploads, without_users
from conv_assets.audiences.contacts import build_contacts
from conv_assets.audiences.files import CHANGES, CONTROL, read_list
from conv_assets.audiences.population import among
from conv_assets.engine import SERIAL, Threads
from conv_assets.keys import fingerprint
from conv_assets.project import Project
from conv_assets.publishing.delivery import checksums
from conv_assets.publishing.history import Run
from conv_assets.store import Artifact


def _by_contact(audience: Artifact) -> bool:
    return bool(uploads.HEADERS.keys() & audience.meta["uploads"].keys())


def _amend(project: Project, gone: pd.Series, audience: Artifact) -> Artifact | None:
    """None if it reaches none of them. An upload file may reach them through a member's shared address."""
    lists = (read_list(audience.folder, name) for name in (tables.ROWS, CONTROL, CHANGES))
    if not _by_contact(audience) and not any(
        among(rows["user_id"], gone).any() for rows in lists if rows is not None
    ):
        return None
    folder = project.store.new_version(audience.name)
    return replace(audience, folder=folder, meta=without_users(project, audience, folder, gone))


def screened(project: Project, run: Run, leaving: Run | None = None) -> Run:
    """The run without anyone who has opted out: now, earlier in its service, or under the run it replaces.

    So a list that arrives cut short brings nobody back. The work stays here, lest it wait on a cluster.
    """
    own, latest, users = run.artifacts["opt_outs"], project.store.get("opt_outs"), project.store.get("users")
    lists = [own, latest, *([leaving.artifacts["opt_outs"]] if leaving else [])]
    if run.screened == (mark := fingerprint([latest.id, users.id])) and not leaving:
        return run
    known, *others = (each.folder.read_frame(tables.ROWS, ["user_id"]) for each in lists)
    gone = pd.concat([known, *others]).drop_duplicates(ignore_index=True)
    artifacts, sums, is_longer = dict(run.artifacts), dict(run.checksums), len(gone) > len(known)
    if is_longer:
        artifacts[own.name] = replace(
            own, folder=project.store.new_version(own.name), meta={"rows": len(gone)}
        )
        artifacts[own.name].folder.write_table(tables.ROWS, gone)
    built_on = {"opt_outs": latest.id, "users": users.id}
    due = [each for each in run.audiences if is_longer or not built_on.items() <= each.built_from.items()]
    local = replace(project, engine=SERIAL)
    if any(map(_by_contact, due)):
        build_contacts(local)
    for amended in filter(None, Threads().map(partial(_amend, local, gone["user_id"]), due)):
        artifacts[amended.name], sums[amended.name] = amended, checksums(amended)
    return replace(run, artifacts=artifacts, checksums=sums, screened=mark, file=None)
