"""Making a run's results visible, all together or not at all, and keeping the last few runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory

from conv_assets.audiences.refusals import stored as refusals
from conv_assets.audiences.refusals.today import read_today
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder, Substitute
from conv_assets.publishing.backfill import backfilling
from conv_assets.publishing.candidate import GUARDS, Candidate, require_no_own_results
from conv_assets.publishing.contents import Blocked, abridged
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.lock import Busy, exclusive
from conv_assets.publishing.privacy.erasure import Erasure, erase
from conv_assets.publishing.privacy.lookup import look_up
from conv_assets.publishing.privacy.salvage import open_despite_settings
from conv_assets.publishing.repair import damaged_models
from conv_assets.publishing.service import (
    last_weeks_audience,
    opt_in,
    previous_audience,
    publish,
    put_in_service,
    roll_back,
    withdraw_opt_outs,
)

__all__ = [
    "GUARDS",
    "Blocked",
    "Busy",
    "Candidate",
    "Erasure",
    "History",
    "Run",
    "backfilling",
    "erase",
    "exclusive",
    "in_service",
    "last_weeks_audience",
    "look_up",
    "open_despite_settings",
    "opt_in",
    "previous_audience",
    "publish",
    "put_in_service",
    "require_no_own_results",
    "roll_back",
    "withdraw_opt_outs",
]


@contextmanager
def in_service(project: Project) -> Iterator[Project]:
    """Yield the project with the models and profiles in service, and with today's refusals as `opt_outs`.

    It waits for no run. Until the first publish it has the stored models, and raises `Busy` during a run.
    """
    with ExitStack() as stack:
        if (run := History.read(project).in_service) is None:
            stack.enter_context(exclusive(project, wait=False))
        elif lost := damaged_models(project, run):
            raise InputError(f"{abridged(lost)}: damaged in the store. `conv-assets run` builds that again.")
        with read_today(project) as today:
            today.require(*today.faults)
            todays_refusals = refusals.Refusals.read(today.scope)
        scratch = project.store.beside(
            Folder.at(stack.enter_context(TemporaryDirectory(prefix="conv-assets-")))
        )
        base = (run.seen_from(project) if run else project).store
        yield replace(
            project, store=Substitute(base.root, base, scratch.build(refusals.NAME, todays_refusals.write))
        )
